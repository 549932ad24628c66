"""Runs the engine's blocking calls on threads, so that a caller who stops waiting also stops the work."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from concurrent import futures
from contextlib import closing, suppress
from functools import partial
from typing import Generic, TypeVar

from ._native import Cancel, Engine

T = TypeVar("T")
Work = Callable[[Cancel], T]
Producer = Callable[[Cancel, Callable[[T], object]], None]

# On Windows, Ctrl-C does not end a wait that has no timeout.
_PATIENCE = 0.1


class Job(Generic[T]):
    """Work on a thread of its own."""

    def __init__(self, work: Work[T]) -> None:
        self.switch = Cancel()
        self.future: futures.Future[T] = futures.Future()
        self.future.set_running_or_notify_cancel()
        self._work = work

    def _run(self) -> None:
        try:
            self.future.set_result(self._work(self.switch))
        except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
            self.future.set_exception(error)

    def start(self) -> "Job[T]":
        threading.Thread(target=contextvars.copy_context().run, args=[self._run], name="qwen-run", daemon=True).start()
        return self

    def end(self) -> None:
        """Cancels the work. An exception's frames lead back to this job, so it lets go of any, or the model would stay."""
        self.switch.cancel()
        if self.future.done():
            self.future = futures.Future()

    def result(self) -> T:
        while not futures.wait([self.future], _PATIENCE).done:
            pass
        return self.future.result()


def wait(work: Work[T], *, linger: bool = False) -> T:
    """With `linger`, an interrupted caller waits until the work has let go of its files."""
    job = Job(work)
    try:
        return job.start().result()
    finally:
        job.switch.cancel()
        futures.wait([job.future], 10 if linger else 0)
        job.end()


async def await_(work: Work[T]) -> T:
    job = Job(work)
    try:
        return await asyncio.wrap_future(job.start().future)
    finally:
        job.end()


def _attempt(work: Work[T], switch: Cancel) -> T | BaseException:
    try:
        return work(switch)
    except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
        return error


def in_order(engine: Engine, works: Iterable[Work[T]], ahead: int) -> Generator[T, None, None]:
    """Has the engine run `works`, which are taken on this thread, and only as there is room.

    If `works` raises, the results before that are still given.
    """
    supply: queue.SimpleQueue[Callable[[], T | BaseException] | None] = queue.SimpleQueue()
    switch, remaining, supplied = Cancel(), iter(works), iter(supply.get, None)
    ending: list[Exception] = []

    def feed(ready: int) -> None:
        try:
            for _ in range(0 if ending else ahead - supply.qsize() - ready):
                supply.put(partial(contextvars.copy_context().run, _attempt, next(remaining), switch))
        except Exception as error:  # noqa: BLE001 - raised below
            ending.append(error)
            supply.put(None)

    def produce(_: Cancel, give: Callable[[T | BaseException], object]) -> None:
        engine.in_order(lambda: next(supplied, None), give, switch)

    try:
        with closing(iterate(produce, feed)) as results:
            for result in results:
                if isinstance(result, BaseException):
                    raise result
                yield result
        if not isinstance(ending[0], StopIteration):
            raise ending[0]
    finally:
        # An exception's frames lead back here, and would keep the model.
        ending, result = [], StopIteration()
        switch.cancel()
        supply.put(None)


def iterate(produce: Producer[T], meanwhile: Callable[[int], object] = lambda _: None) -> Generator[T, None, None]:
    """`produce` must never give None, which marks the end. `meanwhile` is told often how many items are ready."""
    items: queue.SimpleQueue[T | None] = queue.SimpleQueue()
    job = Job(lambda switch: produce(switch, items.put))
    job.future.add_done_callback(lambda _: items.put(None))
    try:
        job.start()
        while True:
            meanwhile(items.qsize())
            try:
                item = items.get(timeout=_PATIENCE)
            except queue.Empty:
                continue
            if item is None:
                return job.result()
            yield item
    finally:
        job.end()


async def aiterate(produce: Producer[T]) -> AsyncGenerator[T, None]:
    """The same for a task."""
    items: asyncio.Queue[T | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def put(item: T | None) -> None:
        # The loop may have been closed.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(items.put_nowait, item)

    job = Job(lambda switch: produce(switch, put))
    job.future.add_done_callback(lambda _: put(None))
    try:
        job.start()
        while (item := await items.get()) is not None:
            yield item
        job.result()
    finally:
        job.end()
