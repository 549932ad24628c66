"""What calls give back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from . import _errors
from ._options import DoubtKind

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Span:
    """Where a value stands in its source: `source[start:end] == text`."""

    start: int
    end: int
    text: str
    ambiguous: bool = False
    """Whether the text could be read as another value too, as 04/05/18 can."""
    page: int | None = None
    """The page on which it begins, from 1, if the source is a PDF or has pictures."""
    boxes: list[list[float]] = field(default_factory=list, hash=False)
    """For each of its lines there: the left, top, right and bottom, as shares of the page's width and height."""


@dataclass(frozen=True)
class Doubt:
    """A reason not to trust an answer. It holds the answer for review, unless `accept` has its kind."""

    kind: DoubtKind
    pointer: str
    """The JSON pointer of the value, which is empty for the whole answer."""
    reason: str


@dataclass(frozen=True)
class ToolCall:
    """A call that the model made. Its arguments satisfy the tool's schema."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Result(Generic[T_co]):
    """An answer, and how it came about."""

    value: T_co | None
    """The answer as the type that was asked for, or its text. It is None unless the answer is usable."""
    status: str
    """The report's status, such as `valid`. It is `answered` for free text, and `error` if there is no answer."""
    error: str | None = None
    """Why the answer is not usable."""
    held: T_co | None = None
    """The value of an answer that is held for review, unless it lacks a value that its type needs."""
    report: dict[str, Any] = field(default_factory=dict, repr=False)
    """All that `qwen-run --report` prints."""

    @property
    def usable(self) -> bool:
        """Whether the answer passed every check."""
        return self.error is None

    @property
    def content(self) -> str:
        """The answer's text, usable or not."""
        return str(self.report.get("content", ""))

    @property
    def thinking(self) -> str:
        """What the model thought first."""
        return str(self.report.get("thinking", ""))

    @property
    def spans(self) -> dict[str, Span]:
        """Where each grounded value stands in the text, by JSON pointer."""
        return {
            at: Span(
                it["start"], it["end"], it["text"], it.get("ambiguous", False), it.get("page"), it.get("boxes", [])
            )
            for at, it in self.report.get("sources", {}).items()
        }

    @property
    def doubts(self) -> list[Doubt]:
        """What the engine knows to be suspect in the answer."""
        return [Doubt(it["kind"], it["pointer"], it["reason"]) for it in self.report.get("doubts", [])]

    @property
    def confidence(self) -> dict[str, float]:
        """From 0 to 1 for each value by JSON pointer, with `confidence=True`."""
        return dict(self.report.get("confidence", {}))

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that the model called."""
        return [ToolCall(call["name"], call["arguments"]) for call in self.report.get("tool_calls", [])]

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the assistant's message, to go on with the conversation."""
        calls = self.report.get("tool_calls")
        return {"role": "assistant", "content": self.content, "thinking": self.thinking or None, "tool_calls": calls}

    @property
    def warnings(self) -> list[str]:
        """Pitfalls of the schema, and options that had no effect."""
        return list(self.report.get("warnings", []))

    def unwrap(self) -> T_co:
        """Gives `value`, or raises an `UnusableError`."""
        if not self.usable:
            raise _UNUSABLE.get(self.status, _errors.RejectedError)(self)
        return self.value  # type: ignore[return-value]  # None is a value only where the type allows it


_UNUSABLE: dict[str, type[_errors.UnusableError]] = {
    "incomplete": _errors.IncompleteError,
    "refusal": _errors.RefusedError,
    "needs_human_review": _errors.NeedsReviewError,
    "error": _errors.UnusableError,
}


@dataclass(frozen=True)
class Event:
    """A piece of a reply. Only the last, `done`, says whether the answer is usable."""

    type: Literal["thinking", "content", "logprob", "retry", "done"]
    text: str = ""
    """More of the thought or of the answer."""
    data: dict[str, Any] | None = None
    """A token's log probability, or the fault that led to a retry."""
    result: Result[Any] | None = None
    """The whole reply, with `done`."""


@dataclass(frozen=True)
class Summary:
    """How a batch came out, over this run and all earlier ones."""

    done: int
    usable: int
    text: str
    """Such as `8 records: 7 valid, 1 error`."""
    score: dict[str, Any] | None
    """With `expect`: how many `records` were `right`, and the same for each of the `fields`."""
    lesson: dict[str, Any] | None = None
    """With `learn`: as `Learned.lesson`."""

    def __str__(self) -> str:
        return self.text


class DocumentText(str):
    """The text of a file. `unread` says what of the file it lacks, which is a doubt about any answer from it.

    `pages` and `items` have the pages and each word's box, as `qwen-run read --json` prints them.
    """

    unread: tuple[str, ...] = ()
    pages: tuple[dict[str, Any], ...] = ()
    items: tuple[dict[str, Any], ...] = ()


def as_document(text: str) -> dict[str, Any]:
    """A text as the engine takes a document."""
    if isinstance(text, DocumentText):
        return {"text": text, "warnings": text.unread, "pages": text.pages, "items": text.items}
    return {"text": text, "warnings": [], "pages": [], "items": []}
