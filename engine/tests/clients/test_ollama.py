"""The official `ollama` client, as its users call it."""

import math

import ollama
import pytest
from shapes import PHOTO, QUESTION, THOUGHT, UNIQUE, Payment, Receipt

GREEDY = {"temperature": 0}


def test_thinking_with_a_pydantic_schema(ollama_client):
    asked = {"format": Receipt.model_json_schema(), "think": True, "options": GREEDY}
    reply = ollama_client.chat("thinker", QUESTION, **asked)
    assert (reply.message.thinking, reply.done_reason) == (THOUGHT, "stop")
    assert Receipt.model_validate_json(reply.message.content).items
    generated = ollama_client.generate("thinker", QUESTION[0]["content"], **asked)
    assert (generated.thinking, generated.response) == (THOUGHT, reply.message.content)


def test_streaming(ollama_client):
    parts = list(
        ollama_client.chat("thinker", QUESTION, format=Receipt.model_json_schema(), options=GREEDY, stream=True)
    )
    assert "".join(part.message.thinking or "" for part in parts) == THOUGHT
    assert Receipt.model_validate_json("".join(part.message.content for part in parts)).items
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    assert parts[-1].eval_count > 8 and parts[-1].eval_duration > 0


def test_log_probabilities_come_before_the_mask(ollama_client):
    reply = ollama_client.chat(
        "thinker", QUESTION, format="json", think=False, logprobs=True, top_logprobs=2, options=GREEDY
    )
    first = reply.logprobs[0]
    assert (first.token, [top.token for top in first.top_logprobs]) == ('{"', ["```", '{"'])
    assert math.exp(first.logprob) == pytest.approx(0.2255, abs=0.02)


def test_a_tool_call_and_its_result(ollama_client):
    def weather(city: str, days: int | str, unit: str | None = None) -> str:
        """Gives the forecast.

        Args:
          city: Where.
          days: How far ahead.
          unit: Of temperature.
        """
        return f"Rain in {city!r} for {days!r} days, in {unit}."

    reply = ollama_client.chat("caller", QUESTION, tools=[weather], options=GREEDY)
    [call] = reply.message.tool_calls
    assert call.function.name == "weather"
    result = {"role": "tool", "tool_name": "weather", "content": weather(**call.function.arguments)}
    history = [*QUESTION, reply.message, result]
    after = ollama_client.chat(
        "caller", history, tools=[weather], format="json", options={**GREEDY, "tool_choice": "none"}
    )
    assert after.done_reason == "stop" and after.message.tool_calls is None
    assert after.prompt_eval_count > reply.prompt_eval_count


def test_our_own_options_pass_through(ollama_client):
    reply = ollama_client.chat("endless", QUESTION, options={**GREEDY, "think_budget": 2})
    assert (reply.message.thinking, reply.message.content) == ("Okay hmm", "```json")


def test_models(ollama_client):
    assert {"thinker", "caller"} <= {model.model for model in ollama_client.list().models}
    assert "thinking" in ollama_client.show("thinker").capabilities
    assert [line.status for line in ollama_client.pull("thinker", stream=True)] == ["success"]
    assert ollama_client.generate("plain").done_reason == "load"
    assert "plain" in [model.model for model in ollama_client.ps().models if model.expires_at]
    assert ollama_client.chat("plain", keep_alive=0).done_reason == "unload"
    assert "plain" not in [model.model for model in ollama_client.ps().models]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"model": "absent"}, 404, "not found"),
        ({"format": {"properties": {"age": {"type": "integre"}}}}, 400, "/properties/age"),
        ({"options": {"num_ctx": 8}}, 400, "context"),
        ({"messages": [{"role": "user", "content": "?", "images": [b"png"]}]}, 400, "no vision tower"),
        ({"format": UNIQUE}, 422, "failed its format"),
    ],
)
def test_errors(ollama_client, changes, status, words, stream):
    with pytest.raises(ollama.ResponseError, match=words) as raised:
        list(
            ollama_client.chat(
                **{"model": "thinker", "messages": QUESTION, "options": GREEDY, **changes}, stream=stream
            )
        )
    came_in_the_stream = stream and status == 422
    assert raised.value.status_code == (-1 if came_in_the_stream else status)


@pytest.mark.parametrize("stream", [False, True])
def test_a_held_answer_is_no_success(ollama_client, stream):
    with pytest.raises(ollama.ResponseError, match="needs human review"):
        reply = ollama_client.chat(
            "thinker", QUESTION, format=Receipt.model_json_schema(), options={"review_below": 1}, stream=stream
        )
        list(reply)


def test_a_typed_answer_about_an_image(ollama_client):
    messages = [{"role": "user", "content": "Who paid?", "images": [PHOTO]}]
    reply = ollama_client.chat("seer", messages, format=Payment.model_json_schema())
    assert Payment.model_validate_json(reply.message.content).person == "Ann"
