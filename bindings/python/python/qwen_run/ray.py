"""A stage for Ray Data, with one engine in each actor. It needs the extra `qwen-run[ray]`."""

import datetime
import json
from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import pyarrow
import ray.data

from . import _columns
from ._engine import Engine
from ._errors import InputError
from ._learning import Learned
from ._options import Options
from ._plan import Plan
from ._results import Result

_SCALARS: dict[str, pyarrow.DataType] = {
    "string": pyarrow.string(),
    "integer": pyarrow.int64(),
    "number": pyarrow.float64(),
    "boolean": pyarrow.bool_(),
}
# What has no Arrow type, such as a union, is stored as JSON text. Its type tells it from a plain string.
_JSON = pyarrow.large_string()
_MAX_DEPTH = 8


def _arrow_type(schema: Any, root: Any, depth: int = 0) -> pyarrow.DataType:
    """It comes from the schema, so that every block has the same one, whatever its answers are."""
    schema = _columns.resolved(schema, root)
    branches = [it for it in schema.get("anyOf", []) if it != {"type": "null"}]
    named = schema.get("type", [])
    kinds = [kind for kind in ([named] if isinstance(named, str) else named) if kind != "null"]
    match kinds:
        case _ if depth > _MAX_DEPTH:
            return _JSON
        case [] if len(branches) == 1:
            return _arrow_type(branches[0], root, depth + 1)
        case [] if schema.get("enum") and all(isinstance(it, str | None) for it in schema["enum"]):
            return pyarrow.string()
        case ["string"] if schema.get("format") == "date":
            return pyarrow.date32()
        case ["array"] if "prefixItems" not in schema:
            return pyarrow.list_(_arrow_type(schema.get("items"), root, depth + 1))
        case ["object"] if schema.get("properties"):
            return pyarrow.struct(
                [(name, _arrow_type(it, root, depth + 1)) for name, it in schema["properties"].items()]
            )
        case [kind] if kind in _SCALARS:
            return _SCALARS[kind]
    return _JSON


def _fitted(value: Any, kind: pyarrow.DataType) -> Any:
    """A plain value as Arrow takes it for `kind`."""
    if value is None:
        return None
    if kind == _JSON:
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(kind, pyarrow.StructType):
        return {field.name: _fitted(value.get(field.name), field.type) for field in kind}
    if isinstance(kind, pyarrow.ListType):
        return [_fitted(item, kind.value_type) for item in value]
    if kind == pyarrow.date32() and isinstance(value, str):
        return datetime.date.fromisoformat(value)
    if kind == pyarrow.string():
        return value.isoformat() if hasattr(value, "isoformat") else str(value)
    return float(value) if kind == pyarrow.float64() else value


def _layout(column: str, given: list[str], root: Any) -> tuple[dict[str, str | None], pyarrow.StructType]:
    """The field of each column that is added to those `given`, and the types of all such columns but `report`."""
    if column not in given or {*_columns.OWN, "report"} & {*given}:
        rule = f"must have {column!r}, and none named status, error or report"
        raise InputError(f"the columns {given} {rule}; rename them")
    names, declared = _columns.fields(root, [*given, "report"]), _columns.resolved(root, root).get("properties", {})
    types = {name: _arrow_type(root if field is None else declared[field], root) for name, field in names.items()}
    return names, pyarrow.struct([*types.items(), *((name, pyarrow.string()) for name in _columns.OWN)])


def _extended(batch: pyarrow.Table, rows: list[dict[str, Any]], kind: pyarrow.StructType) -> pyarrow.Table:
    added = pyarrow.Table.from_pylist(rows, pyarrow.schema([*kind, ("report", pyarrow.string())]))
    return pyarrow.table([*batch.columns, *added.columns], names=[*batch.column_names, *added.column_names])


def _no_rows(dataset: ray.data.Dataset, column: str) -> pyarrow.Table:
    """A table with the dataset's columns. An empty dataset may have lost them."""
    known = dataset.schema()
    columns = zip(known.names, known.types, strict=True) if known and known.names else [(column, pyarrow.string())]
    fields = [pyarrow.field(name, it if isinstance(it, pyarrow.DataType) else pyarrow.null()) for name, it in columns]
    return pyarrow.schema(fields).empty_table()


class Extractor:
    """For `Dataset.map_batches` with `batch_format="pyarrow"`. `extract` sets that up.

    It adds a column for each field of the schema, and `status`, `error` and `report`, which is JSON text.
    """

    def __init__(
        self, column: str, schema: object, model: str, engine: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        self._column, self._schema, self._options = column, schema, options
        self._json_schema = Plan({"schema": schema}).schema
        self._engine = Engine(model, progress=False, **engine)

    def __call__(self, batch: pyarrow.Table) -> pyarrow.Table:
        names, kind = _layout(self._column, batch.column_names, self._json_schema)

        def row(result: Result[Any]) -> dict[str, Any]:
            values = {name: cells[0] for name, cells in _columns.collect([result], names).items()}
            try:
                fitted: dict[str, Any] = _fitted(values, kind)
                pyarrow.scalar(fitted, kind)
            except (ValueError, TypeError, OverflowError) as error:
                fitted = {"status": "error", "error": f"the answer does not fit its columns: {error}"}
            return fitted | {"report": json.dumps(result.report, ensure_ascii=False)}

        results = self._engine.extract_many(batch[self._column].to_pylist(), self._schema, **self._options)
        return _extended(batch, [row(it) for it in results], kind)


def extract(
    dataset: ray.data.Dataset,
    column: str,
    schema: object,
    *,
    model: str = "qwen3:1.7b",
    instruction: str = "",
    workers: int = 1,
    cpus: int = 1,
    gpus: float = 0,
    batch_size: int = 64,
    engine: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> ray.data.Dataset:
    """Extracts from each text of `column`, on `workers` actors that each have `cpus` threads and `gpus` GPUs.

    `engine` has further arguments of `Engine`. A bad record becomes a row whose `status` is `error`.
    """
    if isinstance(labels := options.get("learn"), Learned):
        raise InputError("each actor learns for itself; give learn the labels, or files that every machine can read")
    if isinstance(labels, Iterator):
        options["learn"] = list(labels)
    # A mistake is raised here, and not in every actor.
    Plan({**options, "schema": schema})
    empty = _no_rows(dataset, column)
    _, kind = _layout(column, empty.column_names, Plan({"schema": schema}).schema)
    settings = {"threads": cpus, "device": "cuda" if gpus else "cpu", **(engine or {})}
    answers = dataset.map_batches(
        Extractor,
        fn_constructor_args=(column, schema, model, settings, {**options, "instruction": instruction}),
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_format="pyarrow",
        batch_size=batch_size,
        num_cpus=cpus,
        num_gpus=gpus,
    )
    # Ray calls no stage for a block without rows, so a dataset that has none would come out without columns.
    return answers.union(ray.data.from_arrow(_extended(empty, [], kind)))
