"""Results as the columns of a frame."""

import dataclasses
import enum
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic

from ._errors import InputError
from ._results import Result

OWN = ("status", "error")


def fields(schema: Any, taken: Iterable[str] = ()) -> dict[str, str | None]:
    """Each column's name, and the field that it holds. None stands for the whole answer."""
    declared: list[str | None] = [*resolved(schema, schema).get("properties", {})] or [None]
    columns: dict[str, str | None] = {}
    for field in declared:
        name = field or "answer"
        while name in (*OWN, *taken, *columns):
            name = f"answer.{name}"
        columns[name] = field
    return columns


def resolved(schema: Any, root: Any) -> Mapping[str, Any]:
    """The schema that a reference into `$defs` names, or the schema itself."""
    if not isinstance(schema, Mapping):
        return {}
    found: Mapping[str, Any] = root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"), schema)
    return found if isinstance(found, Mapping) else {}


def _key(value: Any, name: str) -> str:
    """What the schema calls a field: its first alias that is a plain name."""
    kind = type(value)
    declared = kind.model_fields if issubclass(kind, pydantic.BaseModel) else getattr(kind, "__pydantic_fields__", {})
    alias = getattr(declared.get(name), "validation_alias", None)
    paths = [getattr(choice, "path", [choice]) for choice in getattr(alias, "choices", [alias])]
    return next((path[0] for path in paths if len(path) == 1 and isinstance(path[0], str)), name)


def plain(value: Any) -> Any:
    """A value in dicts and lists, under the names that its schema has. Dates and decimals stay what they are."""
    if isinstance(value, pydantic.RootModel):
        return plain(value.root)
    if isinstance(value, pydantic.BaseModel):
        return {_key(value, name): plain(it) for name, it in value}
    if dataclasses.is_dataclass(value):
        return {_key(value, it.name): plain(getattr(value, it.name)) for it in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(it) for key, it in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(it) for it in value]
    return value.value if isinstance(value, enum.Enum) else value


def collect(results: Iterable[Result[Any]], names: Mapping[str, str | None]) -> dict[str, list[Any]]:
    """An answer that is held for review has its values, beside its status."""
    columns: dict[str, list[Any]] = {name: [] for name in (*names, *OWN)}
    for result in results:
        value = plain(result.value if result.usable else result.held)
        for name, field in names.items():
            columns[name].append(value if field is None else value.get(field) if isinstance(value, dict) else None)
        columns["status"].append(result.status)
        columns["error"].append(result.error)
    return columns


def library(column: object) -> str:
    """`pandas` or `polars`, found without importing either."""
    for kind in type(column).__mro__:
        name = kind.__module__.partition(".")[0]
        if kind.__name__ == "Series" and name in ("pandas", "polars"):
            return name
    raise InputError(f"a {type(column).__name__} is no pandas or Polars column; give frame[name], or use extract_many")


def frame(columns: dict[str, list[Any]], like: Any) -> Any:
    if library(like) == "polars":
        import polars

        return polars.DataFrame(columns, schema_overrides=dict.fromkeys(OWN, polars.String), strict=False)
    import pandas

    # Objects first, or a column of integers with a gap would become floats.
    return pandas.DataFrame(columns, index=like.index, dtype=object).convert_dtypes()
