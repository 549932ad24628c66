"""Extracts typed, grounded data from text with a local model.

engine = qwen_run.Engine("qwen3:1.7b")
receipt = engine.extract(text, Receipt, ground=True)
"""

from ._engine import Engine
from ._errors import (
    DeviceError,
    Error,
    ForkError,
    IncompleteError,
    InputError,
    ModelError,
    ModelNotFoundError,
    NeedsReviewError,
    OutOfMemoryError,
    QwenRunWarning,
    RefusedError,
    RejectedError,
    RuleError,
    SchemaError,
    StorageError,
    TooLongError,
    UnusableError,
)
from ._files import audit, check, merge, read_document, write_review, write_table
from ._learning import Labels, Learned
from ._native import VERSION as __version__
from ._options import BatchOptions, ChatOptions, EngineSettings, FormatOptions, Options, Review, Rule
from ._results import DocumentText, Doubt, Event, Result, Span, Summary, ToolCall

__all__ = [
    "BatchOptions",
    "ChatOptions",
    "DeviceError",
    "DocumentText",
    "Doubt",
    "Engine",
    "EngineSettings",
    "Error",
    "Event",
    "ForkError",
    "FormatOptions",
    "IncompleteError",
    "InputError",
    "Labels",
    "Learned",
    "ModelError",
    "ModelNotFoundError",
    "NeedsReviewError",
    "Options",
    "OutOfMemoryError",
    "QwenRunWarning",
    "RefusedError",
    "RejectedError",
    "Result",
    "Review",
    "Rule",
    "RuleError",
    "SchemaError",
    "Span",
    "StorageError",
    "Summary",
    "TooLongError",
    "ToolCall",
    "UnusableError",
    "__version__",
    "audit",
    "check",
    "merge",
    "read_document",
    "write_review",
    "write_table",
]
