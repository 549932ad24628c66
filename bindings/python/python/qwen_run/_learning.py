"""Learning from labelled texts."""

import json
import os
import threading
from collections.abc import Iterable
from typing import Any, TypeAlias

import pydantic_core

from . import _native, _progress
from ._errors import InputError, warn
from ._results import as_document

_Path: TypeAlias = str | os.PathLike[str]
Labels: TypeAlias = _Path | Iterable[_Path] | Iterable[tuple[str, Any]]
"""One or more files of labelled records or saved corrections, or pairs of a text and its right answer."""

_KEPT = 8


class Learned:
    """What `Engine.learn` gives. Pass it as `learn=`, with the same schema."""

    def __init__(self, native: _native.Learned) -> None:
        self._native = native
        self.lesson: dict[str, Any] = json.loads(native.lesson())
        """For each of its `fields`: in how many `records` it is `right_without` and `right_with` learning."""

    def __repr__(self) -> str:
        fields = (
            f"{it['pointer']}: {it['right_without']} -> {it['right_with']} of {it['records']}"
            for it in self.lesson["fields"]
        )
        return f"<qwen_run.Learned from {self.lesson['labels']} labels; {', '.join(fields)}>"

    def __reduce__(self) -> str:
        raise TypeError("what was learned cannot be pickled; give each process the labels")


def files_of(labels: object) -> list[str] | None:
    """The paths, if that is what `labels` are."""
    each = labels if isinstance(labels, list | tuple) else [labels]
    paths = [os.fspath(it) for it in each if isinstance(it, str | os.PathLike)]
    return paths if 0 < len(paths) == len(each) else None


def describe(labels: Labels) -> str:
    """As JSON, for the engine."""
    listed: Any = labels if isinstance(labels, str | os.PathLike) or not isinstance(labels, Iterable) else list(labels)
    if files := files_of(listed):
        return json.dumps({"files": files})
    try:
        pairs = [(as_document(text), pydantic_core.to_jsonable_python(answer)) for text, answer in listed]
        return json.dumps({"pairs": pairs}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the labels are wrong: {error}; give files, or pairs of a text and its answer") from error


class Lessons:
    """Learns once for all calls that have the same labels, instruction and options."""

    def __init__(self, engine: _native.Engine, progress: bool) -> None:
        self._engine, self._progress = engine, progress
        self._lock = threading.Lock()
        self._kept: dict[object, Learned] = {}

    def get(self, labels: str, instruction: str, options: _native.Options, switch: _native.Cancel) -> Learned:
        """`labels` is what `describe` gave."""
        files = json.loads(labels)["files"] if labels.startswith('{"files"') else []
        key = (labels, instruction, options, *(os.stat(it).st_mtime_ns for it in files if os.path.exists(it)))
        with self._lock:
            learned = self._kept.pop(key, None) or self._learn(labels, instruction, options, switch)
            self._kept = {**dict(list(self._kept.items())[1 - _KEPT :]), key: learned}
            return learned

    def _learn(self, labels: str, instruction: str, options: _native.Options, switch: _native.Cancel) -> Learned:
        with _progress.bar(self._progress, desc="learning", unit="label", leave=False) as bar:

            def show(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            asked = (json.dumps({"prompt": instruction}), labels)
            learned = Learned(_native.Learned(self._engine, asked, options, switch, show))
        warn(learned.lesson["warnings"])
        return learned
