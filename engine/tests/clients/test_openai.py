"""The official `openai` client, as its users call it."""

import openai
import pytest
from shapes import PHOTO_DATA, QUESTION, THOUGHT, UNIQUE, Payment, Receipt, Weather

THINKER = {"model": "thinker", "temperature": 0}
CALLER = {"model": "caller", "temperature": 0}


def test_parse_a_completion(openai_client):
    completion = openai_client.chat.completions.parse(**THINKER, messages=QUESTION, response_format=Receipt)
    message = completion.choices[0].message
    assert isinstance(message.parsed, Receipt) and message.reasoning == THOUGHT
    assert completion.usage.completion_tokens_details.reasoning_tokens == 8


def test_parse_a_response(openai_client):
    response = openai_client.responses.parse(**THINKER, input=QUESTION, instructions="Extract.", text_format=Receipt)
    assert isinstance(response.output_parsed, Receipt)
    assert (response.status, response.output[0].summary[0].text) == ("completed", THOUGHT)


def test_stream_a_completion(openai_client):
    asked = {"response_format": Receipt, "logprobs": True, "top_logprobs": 2, "stream_options": {"include_usage": True}}
    with openai_client.chat.completions.stream(**THINKER, messages=QUESTION, **asked) as stream:
        text = "".join(event.delta for event in stream if event.type == "content.delta")
        completion = stream.get_final_completion()
    choice = completion.choices[0]
    assert choice.message.parsed == Receipt.model_validate_json(text)
    assert b"".join(bytes(token.bytes) for token in choice.logprobs.content).decode() == text
    assert all(len(token.top_logprobs) == 2 for token in choice.logprobs.content)
    assert completion.usage.completion_tokens == len(choice.logprobs.content) + 8


def test_stream_a_response(openai_client):
    with openai_client.responses.stream(**THINKER, input="?", text_format=Receipt, top_logprobs=1) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        response = stream.get_final_response()
    assert response.output_parsed == Receipt.model_validate_json(text)
    assert b"".join(bytes(token.bytes) for token in response.output[1].content[0].logprobs).decode() == text


def test_thinking_and_limits(openai_client):
    create = openai_client.chat.completions.create
    for off in [{"reasoning_effort": "none"}, {"extra_body": {"think": False}}]:
        assert create(**THINKER, messages=QUESTION, **off).usage.completion_tokens == 2
    with pytest.raises(openai.LengthFinishReasonError):
        openai_client.chat.completions.parse(
            **THINKER, messages=QUESTION, response_format=Receipt, max_completion_tokens=6
        )


def test_a_tool_call_in_a_completion(openai_client):
    asked = {**CALLER, "tools": [openai.pydantic_function_tool(Weather)], "response_format": Receipt}
    with openai_client.chat.completions.stream(**asked, messages=QUESTION) as stream:
        choice = stream.get_final_completion().choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.parsed_arguments) == ("tool_calls", Weather(city="Tokyo"))
    message = openai_client.chat.completions.parse(**asked, messages=QUESTION).choices[0].message
    history = [*QUESTION, message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Rain."}]
    after = openai_client.chat.completions.parse(**asked, messages=history, tool_choice="none")
    assert isinstance(after.choices[0].message.parsed, Receipt)


def test_a_tool_call_in_a_response(openai_client):
    asked = {**CALLER, "tools": [openai.pydantic_function_tool(Weather)], "text_format": Receipt}
    with openai_client.responses.stream(**asked, input=QUESTION) as stream:
        output = stream.get_final_response().output
    assert output[-1].parsed_arguments == Weather(city="Tokyo")
    history = [*QUESTION, *output, {"type": "function_call_output", "call_id": output[-1].call_id, "output": "Rain."}]
    assert isinstance(openai_client.responses.parse(**asked, input=history, tool_choice="none").output_parsed, Receipt)


def test_count_input_tokens(openai_client):
    counted = openai_client.responses.input_tokens.count(model="thinker", input=QUESTION)
    assert counted.input_tokens == openai_client.responses.create(**THINKER, input=QUESTION).usage.input_tokens


def test_models(openai_client):
    assert "thinker" in [model.id for model in openai_client.models.list()]
    assert openai_client.models.retrieve("caller").id == "caller"


def test_errors(openai_client):
    create = openai_client.chat.completions.create
    with pytest.raises(openai.NotFoundError, match="not found") as absent:
        create(model="absent", messages=QUESTION)
    assert absent.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError) as raised:
        create(**THINKER, messages=QUESTION, n=200, stream=True)
    assert raised.value.param == "n"
    with pytest.raises(openai.AuthenticationError):
        openai_client.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize("stream", [False, True])
def test_an_invalid_answer_raises(openai_client, stream):
    schema = {"name": "unique", "schema": UNIQUE}
    asked = {**THINKER, "stream": stream}
    with pytest.raises(openai.APIError, match="failed its format"):
        response_format = {"type": "json_schema", "json_schema": schema}
        list(openai_client.chat.completions.create(**asked, messages=QUESTION, response_format=response_format))
    with pytest.raises(openai.APIError, match="failed its format"):
        list(openai_client.responses.create(**asked, input="?", text={"format": {"type": "json_schema", **schema}}))


def test_grounding_and_review_through_extra_body(openai_client):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    asked = {
        "model": "thinker",
        "messages": [{"role": "user", "content": "傘を7本"}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "count", "schema": schema}},
    }
    reply = openai_client.chat.completions.create(**asked, extra_body={"ground": True})
    assert reply.sources == {"/n": {"start": 2, "end": 3, "text": "7"}}
    with pytest.raises(openai.UnprocessableEntityError) as held:
        openai_client.chat.completions.create(**asked, extra_body={"ground": True, "review_below": 0.9})
    assert held.value.code == "needs_human_review"
    assert held.value.response.json()["content"] == reply.choices[0].message.content


def test_embeddings_are_those_that_ollamas_client_gets(openai_client, ollama_client):
    asked = {"model": "embedder", "input": ["tea", "森"], "dimensions": 16}
    expected = ollama_client.embed(**asked).embeddings
    assert [
        item.embedding for item in openai_client.embeddings.create(**asked, encoding_format="float").data
    ] == expected
    assert len(expected[1]) == 16
    assert len(ollama_client.embeddings(model="embedder", prompt="tea").embedding) == 256


def test_choices_and_a_raw_completion(openai_client):
    assert len(openai_client.chat.completions.create(**THINKER, messages=QUESTION, n=2).choices) == 2
    assert openai_client.completions.create(**THINKER, prompt="```", logprobs=1).choices[0].logprobs.tokens == ["json"]


def test_a_typed_answer_about_an_image(openai_client):
    url = f"data:image/jpeg;base64,{PHOTO_DATA}"
    messages = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    completion = openai_client.chat.completions.parse(model="seer", messages=messages, response_format=Payment)
    items = [{"role": "user", "content": [{"type": "input_image", "image_url": url, "detail": "auto"}]}]
    response = openai_client.responses.parse(model="seer", input=items, text_format=Payment)
    assert completion.choices[0].message.parsed.person == response.output_parsed.person == "Ann"
