"""The engine, and its ways of extracting."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from typing import Any, TypeVar, Unpack, overload

from . import _columns, _native, _progress, _threads
from ._errors import InputError, OutOfMemoryError, warn
from ._generation import Generation
from ._learning import Labels, Learned, describe
from ._options import Options
from ._plan import Plan, to_json
from ._results import Result

T = TypeVar("T")


class Engine(Generation):
    """A loaded model. Calls from any number of threads and tasks share its steps.

    A `schema` is a pydantic model, a dataclass, another type that pydantic knows such as `list[Payment]`, or a JSON
    Schema as a dict. The model reads the `instruction` and then the text, and values are grounded in the text alone.
    With `images`, the text may be empty, and values are also grounded in what OCR reads in them.
    """

    def _extraction(self, text: object, plan: Plan, instruction: str) -> _threads.Work[Result[Any]]:
        if not isinstance(text, str):
            raise InputError(f"the text is {text!r:.40}, and not a string")
        if not text.strip() and not plan.has_images:
            raise InputError("the text is empty")
        return self._work({"prompt": instruction}, plan, text if text.strip() else None)

    def learn(self, labels: Labels, /, schema: object, *, instruction: str = "", **options: Unpack[Options]) -> Learned:
        """Learns from labels where each value stands. Pass the result as `learn=`, with the same schema.

        The model answers up to 60 of the labels, which takes nearly all the time.
        """
        described, native = describe(labels), _plan(schema, options).without_source
        return _threads.wait(lambda switch: self._lessons.get(described, instruction, native, switch))

    @overload
    def extract(self, text: str, schema: type[T], *, instruction: str = "", **options: Unpack[Options]) -> T: ...
    @overload
    def extract(self, text: str, schema: object, *, instruction: str = "", **options: Unpack[Options]) -> Any: ...
    def extract(self, text: str, schema: object, *, instruction: str = "", **options: Unpack[Options]) -> Any:
        """Gives a value that has passed every check, or raises an `UnusableError`.

        With `retries`, a validator's complaint is told to the model, which tries again.
        """
        result = _threads.wait(self._extraction(text, _plan(schema, options), instruction))
        warn(result.warnings)
        return result.unwrap()

    @overload
    async def aextract(self, text: str, schema: type[T], *, instruction: str = "", **options: Unpack[Options]) -> T: ...
    @overload
    async def aextract(
        self, text: str, schema: object, *, instruction: str = "", **options: Unpack[Options]
    ) -> Any: ...
    async def aextract(self, text: str, schema: object, *, instruction: str = "", **options: Unpack[Options]) -> Any:
        """The same as `extract`, for a task. Cancelling the task cancels the request."""
        result = await self._await(self._extraction(text, _plan(schema, options), instruction))
        warn(result.warnings)
        return result.unwrap()

    @overload
    def decide(self, text: str, schema: type[T], *, instruction: str = "", **options: Unpack[Options]) -> Result[T]: ...
    @overload
    def decide(
        self, text: str, schema: object, *, instruction: str = "", **options: Unpack[Options]
    ) -> Result[Any]: ...
    def decide(self, text: str, schema: object, *, instruction: str = "", **options: Unpack[Options]) -> Result[Any]:
        """The same as `extract`, but gives any outcome as a `Result`, with its spans, confidence and thought."""
        return _threads.wait(self._extraction(text, _plan(schema, options), instruction))

    @overload
    async def adecide(
        self, text: str, schema: type[T], *, instruction: str = "", **options: Unpack[Options]
    ) -> Result[T]: ...
    @overload
    async def adecide(
        self, text: str, schema: object, *, instruction: str = "", **options: Unpack[Options]
    ) -> Result[Any]: ...
    async def adecide(
        self, text: str, schema: object, *, instruction: str = "", **options: Unpack[Options]
    ) -> Result[Any]:
        """The same as `decide`, for a task."""
        return await self._await(self._extraction(text, _plan(schema, options), instruction))

    @overload
    def extract_many(
        self, texts: Iterable[str | None], schema: type[T], *, instruction: str = "", **options: Unpack[Options]
    ) -> Generator[Result[T], None, None]: ...
    @overload
    def extract_many(
        self, texts: Iterable[str | None], schema: object, *, instruction: str = "", **options: Unpack[Options]
    ) -> Generator[Result[Any], None, None]: ...
    def extract_many(
        self, texts: Iterable[str | None], schema: object, *, instruction: str = "", **options: Unpack[Options]
    ) -> Generator[Result[Any], None, None]:
        """Gives a `Result` for each text, in order. It reads the texts as there is room for them, and answers them together.

        A text that is missing, empty or too long gets the status `error`. Closing or dropping the iterator stops the work.
        """
        return self._extract_many(texts, _plan(schema, options), instruction)

    def _extract_many(
        self, texts: Iterable[object], plan: Plan, instruction: str
    ) -> Generator[Result[Any], None, None]:
        if isinstance(texts, str) or hasattr(texts, "columns"):
            raise InputError("the texts are one string or a whole frame; give a list or a column")
        # What would fail every text is raised at once.
        self._native.render(to_json({"prompt": instruction}), plan.begin("?")[0])
        if plan.labels:
            _threads.wait(lambda switch: self._taught(plan.native, plan, instruction, switch))

        def work(text: object) -> _threads.Work[Result[Any]]:
            def run(switch: _native.Cancel) -> Result[Any]:
                try:
                    return self._extraction(text, plan, instruction)(switch)
                except (InputError, OutOfMemoryError) as error:
                    return Result(None, "error", str(error))

            return run

        return _threads.in_order(self._native, map(work, texts), self._at_once)

    def extract_frame(
        self, column: Any, schema: object, *, instruction: str = "", progress: bool = True, **options: Unpack[Options]
    ) -> Any:
        """Takes a pandas or Polars column, and gives a frame of the same kind with a row for each text.

        Its columns are the schema's fields, `status` and `error`. A pandas frame has the index of `column`.
        """
        _columns.library(column)
        plan = _plan(schema, options)
        results = self._extract_many(column, plan, instruction)
        with closing(results), _progress.bar(progress, iterable=results, total=len(column), unit="text") as counted:
            return _columns.frame(_columns.collect(counted, _columns.fields(plan.schema)), column)


def _plan(schema: object, options: Mapping[str, Any]) -> Plan:
    if schema is None or "source" in options:
        raise InputError("extraction needs a schema, and its text is the source; put other words in instruction")
    return Plan({"seed": 0, **options, "schema": schema})
