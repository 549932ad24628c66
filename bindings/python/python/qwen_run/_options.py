"""The keyword arguments of a request, of an engine and of a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

if TYPE_CHECKING:
    from ._learning import Labels, Learned

Path: TypeAlias = str | PathLike[str]
Ocr = Literal["auto", "on", "off"]


@dataclass(frozen=True)
class Review:
    """What a rule returns to hold an answer for a person."""

    reason: str


Rule = Callable[[Any], str | Review | None]
"""Takes an answer's value. Returns None to accept it, a reason to reject it, or a `Review`."""

DoubtKind = Literal[
    "forced", "missing", "ungrounded", "ambiguous", "time_zone", "guessed", "loop", "conflict", "unread", "illegible"
]


class Options(TypedDict, total=False):
    """The options of every request. They are those of the command, with underscores for dashes."""

    rules: Sequence[Rule]
    rule: str | Sequence[str]
    """In jq's language."""
    learn: "Learned | Labels"
    likely_parts: bool
    retries: int
    ground: bool
    source: str
    images: Sequence[Any]
    """Paths, bytes or Pillow's images, which the model sees."""
    image_tokens: int
    date_order: Literal["dmy", "mdy", "ymd"]
    time_zone: str
    accept: Sequence[DoubtKind]
    extra_keys: bool
    split: bool
    confidence: bool
    review_below: float
    require_all: bool
    strict: bool
    schema_prompt: bool
    key_order: Literal["schema", "any"]
    on_limit: Literal["fail", "close"]
    allow_refusal: bool
    mask: bool
    system: str
    think: bool | Literal["auto", "on", "off", "when-unsure"]
    think_below: float
    reasoning_effort: Literal["low", "medium", "high", "xhigh"]
    think_budget: int
    max_tokens: int
    context: int
    stop: str | Sequence[str]
    loop_check: bool
    logprobs: int
    shortcuts: bool
    cache_salt: str
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    presence_penalty: float
    repeat_penalty: float
    frequency_penalty: float
    penalty_window: int
    logit_bias: Mapping[int, float]
    seed: int
    labels: Mapping[str, str]


class FormatOptions(Options, total=False):
    """The options, with at most one format."""

    schema: Any
    """A pydantic model, a dataclass, another type that pydantic knows, or a JSON Schema."""
    regex: str
    choices: Sequence[str]
    grammar: str
    format: Literal["json"]


class ChatOptions(FormatOptions, total=False):
    """The options, with any format and any tools."""

    tools: Sequence[Callable[..., object] | Mapping[str, Any]]
    """Annotated functions, or mappings with a `name`, a `description` and `parameters`."""
    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any]
    parallel_tool_calls: bool
    continue_final_message: bool


class BatchOptions(FormatOptions, total=False):
    """The options of each record's request, and the settings of the batch."""

    template: str | None
    examples: Path | None
    input_format: Literal["jsonl", "json", "csv", "xlsx", "parquet", "lines", "documents"] | None
    raw: bool
    encoding: str | None
    ocr: Ocr
    ocr_model: Path | None
    sheet: str | None
    id_field: str | None
    keep: Sequence[str]
    expect: Sequence[str]
    expect_corrections: Path | None
    shard: str
    redo_failed: bool
    store_texts: bool


class EngineSettings(TypedDict, total=False):
    """How a model is loaded."""

    device: str
    gpu_layers: int | None
    cpu_experts: int | None
    gpu_memory: int | str | None
    """`auto`, `cpu`, `vulkan[:N]` or `cuda[:N]`."""
    threads: int | None
    context: int | None
    parallel: int | None
    """How many requests share each step, 8 by default."""
    kv: Literal["f16", "q8"]
    max_cache_bytes: int | None
    draft: Path | None
    mmproj: Path | None
    offline: bool
