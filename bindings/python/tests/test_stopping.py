"""Whatever ends the waiting also ends the work."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import pytest
from conftest import MODELS

FOR_EVER = {"loop_check": False}


def is_free(engine):
    return engine.generate("?", max_tokens=2).report["finish"] == "length"


@pytest.mark.parametrize(
    "call",
    [
        lambda engine, _: engine.generate("?"),
        lambda engine, _: list(engine.stream("?")),
        lambda engine, _: list(engine.extract_many(["?"] * 100, int, **FOR_EVER)),
        lambda engine, folder: engine.batch(__file__, folder / "out.jsonl"),
    ],
)
def test_ctrl_c(endless, call, tmp_path):
    # A shell starts its background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer's thread runs only because the interpreter's lock is free.
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        call(endless, tmp_path)
    assert is_free(endless)


def test_a_dropped_stream(endless):
    assert next(endless.stream("?")).type == "thinking"
    assert is_free(endless)


def test_a_dropped_iterator_of_results(endless):
    assert next(endless.extract_many([None, "?", "?"], int, **FOR_EVER)).status == "error"
    assert is_free(endless)


def test_a_cancelled_task_and_an_abandoned_stream(endless):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(endless.aextract("?", int, **FOR_EVER), 0.2)
        async for _ in endless.astream("?"):
            break
        return await endless.agenerate("?", max_tokens=2)

    assert asyncio.run(main()).report["finish"] == "length"


def test_a_fork_is_refused_and_a_running_request_does_not_hold_up_the_exit():
    script = """
import os, sys, qwen_run
engine = qwen_run.Engine(sys.argv[1], device="cpu", threads=2)
events = engine.stream("?")
next(events)
results = engine.extract_many([None, "?"], int, think=True)
next(results)
if os.fork() == 0:
    for call in (lambda: engine.generate("?"), lambda: qwen_run.Engine(sys.argv[1])):
        try:
            call()
        except qwen_run.ForkError as error:
            print(error)
    sys.exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    command = [sys.executable, "-c", script, MODELS / "endless.gguf"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert ran.stdout.count("spawn") == 2 and ran.stdout.endswith("7\n")
