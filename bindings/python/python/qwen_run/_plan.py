"""Turns Python's types, functions and options into what the engine takes, and its reports into results."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from collections.abc import Set as AbstractSet
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from . import _images, _native
from ._errors import InputError, SchemaError
from ._learning import Learned, describe
from ._options import Review, Rule
from ._results import DocumentText, Event, Result, as_document


def to_json(value: object) -> str:
    def plain(other: object) -> object:
        # NumPy's scalars and arrays have `tolist`.
        if hasattr(other, "tolist"):
            return other.tolist()
        if isinstance(other, Mapping):
            return dict(other)
        if isinstance(other, AbstractSet):
            return list(other)
        if hasattr(other, "__fspath__"):
            return other.__fspath__()
        raise TypeError(f"a {type(other).__name__} is not text, a number, a list or a dict")

    try:
        return json.dumps(value, default=plain, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"an argument is wrong: {error}") from error


_CLOCK = r"\d\d:\d\d:\d\d"


class _LocalTimes(GenerateJsonSchema):
    """JSON Schema's formats demand a time zone, and Python's types need none."""

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return _with_local(super().datetime_schema(schema), rf"\d{{4}}-\d\d-\d\dT{_CLOCK}", schema.get("tz_constraint"))

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return _with_local(super().time_schema(schema), _CLOCK, schema.get("tz_constraint"))


def _with_local(zoned: JsonSchemaValue, pattern: str, constraint: object) -> JsonSchemaValue:
    local = {"type": "string", "pattern": f"^{pattern}$"}
    if constraint is None:
        return {"anyOf": [zoned, local]}
    return local if constraint == "naive" else zoned


def _describe(kind: Any) -> tuple[pydantic.TypeAdapter[Any], dict[str, Any]]:
    try:
        adapter = pydantic.TypeAdapter[Any](kind)
        return adapter, adapter.json_schema(schema_generator=_LocalTimes)
    except pydantic.PydanticUserError as error:
        raise SchemaError(f"{kind!r} has no JSON Schema; give a pydantic model, a dataclass or a dict") from error


def _tool(tool: Callable[..., object] | Mapping[str, Any]) -> Mapping[str, Any]:
    if not callable(tool):
        return tool
    return {"name": tool.__name__, "description": inspect.getdoc(tool) or "", "parameters": _describe(tool)[1]}


_compile = functools.lru_cache(maxsize=64)(_native.Options)


def _with_source(options: _native.Options, source: object) -> _native.Options:
    if isinstance(source, DocumentText):
        return options.with_document(to_json(as_document(source)))
    return options if source is None else options.with_source(to_json(source))


class Plan:
    """The options of a call, checked and compiled. Many requests may share it."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        options = dict(options)
        self._rules: list[Rule] = list(options.pop("rules", None) or [])
        self._adapter = None
        self.schema = options.get("schema")
        if isinstance(self.schema, str):
            raise SchemaError("the schema is a string; give a type, or a dict such as json.loads gives")
        if not isinstance(self.schema, Mapping | bool | None):
            self._adapter, self.schema = _describe(self.schema)
        self._is_json = self.schema is not None or options.get("format") is not None
        source, labels = options.pop("source", None), options.pop("learn", None)
        images = options.pop("images", None)
        files = [] if images is None else _images.all_contents(images)
        self.has_source, self.has_images = source is not None or bool(files), bool(files)
        self.labels = labels if isinstance(labels, Learned | None) else describe(labels)
        options |= {"schema": self.schema, "tools": [_tool(tool) for tool in options.get("tools") or []]}
        self.without_source = _compile(to_json(options))
        self.native = _with_source(self.without_source, source).with_images(files)

    def _read(self, text: str) -> Any:
        if self._adapter:
            return self._adapter.validate_json(text)
        return json.loads(text) if self._is_json else text

    def begin(
        self, source: str | None = None, on_error: Callable[[Exception], None] = lambda _: None
    ) -> tuple[_native.Options, "Reader"]:
        """The options of one request, with its rules, and what reads its report."""
        # Validators may be slow or have effects, so they see each answer once.
        read = functools.lru_cache(maxsize=128)(self._read)
        native = _with_source(self.native, source)
        if self._adapter:
            native = native.with_rule("type", _watched(functools.partial(_fits, read), on_error))
        for rule in self._rules:
            native = native.with_rule(
                getattr(rule, "__name__", "rule"), _watched(functools.partial(_ruling, read, rule), on_error)
            )
        return native, Reader(read)


_Check = Callable[[str], tuple[str, bool] | None]


def _watched(check: _Check, on_error: Callable[[Exception], None]) -> _Check:
    def watched(text: str) -> tuple[str, bool] | None:
        try:
            return check(text)
        except Exception as error:
            on_error(error)
            raise

    return watched


def _fits(read: Callable[[str], Any], text: str) -> tuple[str, bool] | None:
    try:
        read(text)
    except pydantic.ValidationError as error:
        faults = (f"at /{'/'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        return "; ".join(faults), False
    return None


def _ruling(read: Callable[[str], Any], rule: Rule, text: str) -> tuple[str, bool] | None:
    match rule(read(text)):
        case None:
            return None
        case Review(reason):
            return reason, True
        case str(reason):
            return reason, False
        case other:
            raise TypeError(f"a rule returned {other!r}; return None to accept, a reason to reject, or a Review")


class Reader:
    """Reads the reports and the events of one request."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        self._read = read

    def result(self, report: dict[str, Any]) -> Result[Any]:
        status = report.get("status", "answered")
        attempts = report.get("attempts") or [{"failure": "incomplete", "reason": "the request was cancelled"}]
        has_value = (report["usable"] or status == "needs_human_review") and not report.get("tool_calls")
        # An answer is also held when it lacks a required value, which its type may refuse.
        if has_value and attempts[-1]["failure"] == "source" and not report["usable"]:
            has_value = _fits(self._read, report["content"]) is None
        value = self._read(report["content"]) if has_value else None
        if report["usable"]:
            return Result(value, status, report=report)
        return Result(None, status, attempts[-1]["reason"], value, report)

    def event(self, text: str) -> Event:
        event = json.loads(text)
        match event["type"], event["value"]:
            case "done", report:
                return Event("done", result=self.result(report))
            case kind, str(piece):
                return Event(kind, text=piece)
        return Event(event["type"], data=event["value"])
