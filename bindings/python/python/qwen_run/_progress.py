"""Progress bars on stderr, which show only on a terminal or in a notebook."""

from typing import Any

from tqdm.auto import tqdm


def bar(shown: bool, **layout: Any) -> "tqdm[Any]":
    return tqdm(disable=None if shown else True, **layout)


class Downloads:
    """A bar for each download and conversion."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._bars: dict[str, tqdm[Any]] = {}

    def __call__(self, what: str, done: int, total: int) -> None:
        if what not in self._bars:
            self._bars[what] = bar(self._shown, desc=what, total=total, unit="B", unit_scale=True)
        self._bars[what].update(done - self._bars[what].n)
        if done == total:
            self._bars[what].close()
