"""The official `anthropic` client, as its users call it."""

import anthropic
import pytest
from shapes import PHOTO_DATA, QUESTION, THOUGHT, Payment, Weather

THINKER = {"model": "thinker", "max_tokens": 500, "extra_body": {"temperature": 0}}
THINKING = {"type": "enabled", "budget_tokens": 100}


def test_a_typed_answer(anthropic_client):
    message = anthropic_client.messages.parse(**THINKER, messages=QUESTION, output_format=Weather)
    assert (message.parsed_output, message.stop_reason) == (Weather(city="Tokyo"), "end_turn")
    counted = anthropic_client.messages.count_tokens(model="thinker", messages=QUESTION, output_format=Weather)
    assert counted.input_tokens == message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_a_stream_with_thinking(anthropic_client):
    with anthropic_client.messages.stream(**THINKER, messages=QUESTION, thinking=THINKING) as stream:
        text = "".join(stream.text_stream)
        message = stream.get_final_message()
    assert (message.content[0].thinking, message.content[1].text, message.usage.output_tokens) == (THOUGHT, text, 10)


def test_a_tool_call_and_its_result(anthropic_client):
    tools = [{"name": "weather", "input_schema": Weather.model_json_schema()}]
    asked = {**THINKER, "model": "caller", "tools": tools, "thinking": THINKING}
    with anthropic_client.messages.stream(**asked, messages=QUESTION) as stream:
        message = stream.get_final_message()
    call = message.content[-1]
    assert (message.stop_reason, call.name, call.input) == ("tool_use", "weather", {"city": "Tokyo"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Rain."}
    history = [*QUESTION, {"role": "assistant", "content": message.content}, {"role": "user", "content": [result]}]
    after = anthropic_client.messages.parse(
        **asked, messages=history, tool_choice={"type": "none"}, output_format=Weather
    )
    assert after.parsed_output == Weather(city="Tokyo")


def test_errors(anthropic_client):
    with pytest.raises(anthropic.NotFoundError, match="not found"):
        anthropic_client.messages.create(model="absent", max_tokens=1, messages=QUESTION)
    with pytest.raises(anthropic.AuthenticationError):
        anthropic_client.with_options(api_key="wrong").messages.create(**THINKER, messages=QUESTION)


def test_a_typed_answer_about_an_image(anthropic_client):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": PHOTO_DATA}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": "Who paid?"}]}]
    message = anthropic_client.messages.parse(model="seer", max_tokens=100, messages=messages, output_format=Payment)
    assert message.parsed_output.person == "Ann"
