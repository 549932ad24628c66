"""Generation, tools, embeddings and the command."""

import asyncio
import contextlib
import gc
import math
import subprocess
import sys
import threading
import weakref

import pytest
import qwen_run
from conftest import MODELS, load


def test_a_stream_adds_up_to_its_result():
    engine = load("thinker")
    options = {"regex": "森+!", "seed": 1, "max_tokens": 200}

    async def collect():
        return [event async for event in engine.astream([{"role": "user", "content": "?"}], **options)]

    whole = engine.generate("?", **options)
    assert whole.thinking.startswith("Okay") and whole.value.endswith("森!")
    for events in (list(engine.stream("?", **options)), asyncio.run(collect())):
        assert "".join(it.text for it in events if it.type == "content") == events[-1].result.content == whole.content
    assert engine.choose("?", ["森"]) == "森"
    with pytest.raises(qwen_run.TooLongError):
        list(engine.stream("1" * 100, context=20))


def test_a_function_is_a_tool_and_the_conversation_goes_on():
    def weather(days: int) -> str:
        """The forecast."""

    engine, messages = load("caller"), [{"role": "user", "content": "?"}]
    first = engine.chat(messages, tools=[weather], tool_choice={"name": "weather"}, temperature=0)
    [call] = first.tool_calls
    assert call.name == "weather" and isinstance(call.arguments["days"], int)
    messages += [first.message, {"role": "tool", "content": "rain"}]
    assert engine.chat(messages, tools=[weather], tool_choice="none", choices=["wet"]).value == "wet"


def test_embeddings_have_length_one():
    vectors = load("embedder").embed(["a", "森"], dimensions=32)
    assert [(len(it), round(math.hypot(*it), 4)) for it in vectors] == [(32, 1), (32, 1)]


def test_an_absent_model_and_a_closed_engine_are_errors():
    with pytest.raises(qwen_run.ModelNotFoundError):
        load("absent")
    with load("thinker") as engine:
        pass
    with pytest.raises(qwen_run.Error, match="closed"):
        engine.generate("?")


def test_a_failed_call_does_not_keep_the_model():
    gc.disable()
    try:
        engine = load("thinker")
        with contextlib.suppress(qwen_run.TooLongError):
            engine.generate("1" * 100, context=20)
        for thread in threading.enumerate():
            if thread.name == "qwen-run":
                thread.join(5)
        alive = weakref.ref(engine)
        del engine
        assert alive() is None
    finally:
        gc.enable()


def test_every_option_of_the_engine_is_typed():
    own = {"rules", "require_all", "strict", "schema", "regex", "choices", "grammar", "format", "tools", "tool_choice"}
    options, of_engine, of_batch = map(set, qwen_run._native.declared_names())
    assert set(qwen_run.ChatOptions.__annotations__) == own | options | {"learn", "images"}
    assert set(qwen_run.EngineSettings.__annotations__) == of_engine
    assert set(qwen_run.BatchOptions.__annotations__) - set(qwen_run.FormatOptions.__annotations__) == of_batch - {
        "learn"
    }


def test_the_package_has_the_command():
    command = [sys.executable, "-m", "qwen_run", "-m", MODELS / "thinker.gguf", "--device", "cpu", "--choice", "森"]
    ran = subprocess.run(command, input="?", capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout.strip()) == (0, "森")
    assert subprocess.run([*command, "--top-p", "7"], input=b"?", capture_output=True, check=False).returncode == 2
