"""Loading a model, and all that it does but extraction."""

import asyncio
import json
import os
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack

from . import _images, _learning, _native, _progress, _threads
from ._errors import InputError, warn
from ._options import BatchOptions, ChatOptions, EngineSettings, Options, Path
from ._plan import Plan, to_json
from ._results import Event, Result, Summary

T = TypeVar("T")
Messages = Sequence[Mapping[str, Any]]

# For each request that the engine runs, this many are kept ready.
_AHEAD = 4


class Generation:
    def __init__(
        self, model: Path = "qwen3:1.7b", *, progress: bool = True, **settings: Unpack[EngineSettings]
    ) -> None:
        """Loads a model, downloading it if need be.

        `model` is a GGUF file, a Hugging Face folder, `owner/repo[:QUANT]`, a short name, or a name in Ollama's store.
        """
        text = to_json(settings)
        self._native = _threads.wait(lambda _: _native.Engine(os.fspath(model), text, _progress.Downloads(progress)))
        self.info: dict[str, Any] = json.loads(self._native.info())
        """What was loaded, and where: `name`, `file`, `context`, `device`, `can_think` and more."""
        self._lessons = _learning.Lessons(self._native, progress)
        self._at_once: int = _AHEAD * self.info["parallel"]
        self._turns: weakref.WeakValueDictionary[int, asyncio.Semaphore] = weakref.WeakValueDictionary()

    def __repr__(self) -> str:
        return f"<qwen_run.Engine {self.info['name']} on {self.info['device']}>"

    def __reduce__(self) -> str:
        raise TypeError("an Engine cannot be pickled; share it among threads, or load one in each process")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the model once its running requests have ended. Dropping the engine does the same."""
        self._native.close()

    def _work(self, prompt: Mapping[str, Any], plan: Plan, source: str | None = None) -> _threads.Work[Result[Any]]:
        (options, reader), text = plan.begin(source), to_json(prompt)
        # A prompt that has no source is the text itself, and no instruction.
        instruction = prompt.get("prompt", "") if source is not None or plan.has_source else ""

        def work(switch: _native.Cancel) -> Result[Any]:
            taught = self._taught(options, plan, instruction, switch)
            return reader.result(json.loads(self._native.run(text, taught, switch)))

        return work

    def _taught(
        self, options: _native.Options, plan: Plan, instruction: str, switch: _native.Cancel
    ) -> _native.Options:
        """`options` with what the plan's labels teach."""
        learned = plan.labels
        if isinstance(learned, str):
            learned = self._lessons.get(learned, instruction, plan.without_source, switch)
        return options.with_learned(learned._native) if learned else options

    async def _await(self, work: _threads.Work[T]) -> T:
        # Thousands of tasks must not become thousands of threads.
        turns = self._turns.setdefault(id(asyncio.get_running_loop()), asyncio.Semaphore(self._at_once))
        async with turns:
            return await _threads.await_(work)

    def generate(self, prompt: str, *, raw: bool = False, **options: Unpack[ChatOptions]) -> Result[Any]:
        """Answers one message. `raw` skips the chat template and reads control tokens, so use it only on trusted text."""
        return _threads.wait(self._work({"raw" if raw else "prompt": prompt}, Plan(options)))

    async def agenerate(self, prompt: str, *, raw: bool = False, **options: Unpack[ChatOptions]) -> Result[Any]:
        """The same as `generate`, for a task."""
        return await self._await(self._work({"raw" if raw else "prompt": prompt}, Plan(options)))

    def chat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Result[Any]:
        """Writes the next turn. A message has a `role` (system, user, assistant or tool), a `content` and any `images`."""
        return _threads.wait(self._work({"messages": _images.encoded(messages)}, Plan(options)))

    async def achat(self, messages: Messages, **options: Unpack[ChatOptions]) -> Result[Any]:
        """The same as `chat`, for a task."""
        return await self._await(self._work({"messages": _images.encoded(messages)}, Plan(options)))

    def choose(self, prompt: str, choices: Iterable[str], **options: Unpack[Options]) -> str:
        """Gives one of `choices`, or raises an `UnusableError`. The prompt should name them."""
        labels = choices if isinstance(choices, str) else list(choices)
        return str(_threads.wait(self._work({"prompt": prompt}, Plan({**options, "choices": labels}))).unwrap())

    def _producer(self, prompt: str | Messages, plan: Plan) -> _threads.Producer[Event]:
        asked = {"prompt": prompt} if isinstance(prompt, str) else {"messages": _images.encoded(prompt)}
        (options, reader), text = plan.begin(), to_json(asked)

        def produce(switch: _native.Cancel, give: Callable[[Event], object]) -> None:
            taught = self._taught(options, plan, prompt if isinstance(prompt, str) and plan.has_source else "", switch)
            self._native.stream(text, taught, switch, lambda event: give(reader.event(event)))

        return produce

    def stream(self, prompt: str | Messages, **options: Unpack[ChatOptions]) -> Generator[Event, None, None]:
        """Gives the reply in pieces as it is written. Closing or dropping the iterator cancels the request."""
        return _threads.iterate(self._producer(prompt, Plan(options)))

    def astream(self, prompt: str | Messages, **options: Unpack[ChatOptions]) -> AsyncGenerator[Event, None]:
        """The same as `stream`, for `async for`."""
        return _threads.aiterate(self._producer(prompt, Plan(options)))

    def embed(
        self,
        texts: Iterable[str],
        *,
        instruction: str | None = None,
        dimensions: int | None = None,
        truncate: bool = False,
    ) -> list[list[float]]:
        """Gives a vector of length 1 for each text, from an embedding model. A query should have an `instruction`."""
        if isinstance(texts, str):
            raise InputError("the texts are one string; put it in a list")
        request = to_json(
            {"texts": list(texts), "instruction": instruction, "dimensions": dimensions, "truncate": truncate}
        )
        vectors, truncated = _threads.wait(lambda switch: self._native.embed(request, switch))
        warn([f"{len(truncated)} texts were cut to fit the context"] if truncated else [])
        return vectors

    def rerank(
        self, query: str, texts: Iterable[str], *, instruction: str | None = None, truncate: bool = False
    ) -> list[float]:
        """Gives a score from 0 to 1 for each text, in their order, from a reranker."""
        if isinstance(texts, str):
            raise InputError("the texts are one string; put it in a list")
        request = to_json({"query": query, "texts": list(texts), "instruction": instruction, "truncate": truncate})
        scores, truncated, warnings = _threads.wait(lambda switch: self._native.rerank(request, switch))
        warn(warnings + ([f"{len(truncated)} texts were cut to fit the context"] if truncated else []))
        return scores

    def batch(self, input: Path, journal: Path, *, progress: bool = True, **options: Unpack[BatchOptions]) -> Summary:
        """Answers every record of a file or a folder into `journal`, as `qwen-run batch` does.

        If it is interrupted, the same call goes on where it left off. `write_table` and `write_review` read the journal.
        """
        rest: dict[str, Any] = dict(options)
        names = [it for it in _native.declared_names()[2] if it != "learn" or _learning.files_of(rest.get(it))]
        settings = {name: rest.pop(name) for name in names if name in rest}
        plan, asked = (input, journal, to_json(settings)), Plan(rest)
        with _progress.bar(progress, unit="record") as bar:

            def show(done: int, total: int | None) -> None:
                bar.total = total
                bar.update(done - bar.n)

            def work(switch: _native.Cancel) -> tuple[str, list[str]]:
                # A rule that raises would fail every record alike, so it ends the batch.
                raised: list[Exception] = []

                def stop(error: Exception) -> None:
                    raised.append(error)
                    switch.cancel()

                taught = self._taught(asked.begin(on_error=stop)[0], asked, "", switch)
                done = _native.run_batch(self._native, plan, taught, switch, show)
                if raised:
                    raise raised.pop(0)
                return done

            summary, warnings = _threads.wait(work, linger=True)
        result = Summary(**json.loads(summary))
        warn(warnings + (result.lesson["warnings"] if result.lesson and "learn" in settings else []))
        return result
