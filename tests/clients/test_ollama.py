import ollama
import pytest

from common import CITY, KEY, MODEL, QUESTION, TOO_LONG, WEATHER, WEATHER_QUESTION, WEATHER_RESULT, City

CHAT = {"model": MODEL, "options": {"temperature": 0, "num_predict": 48}}


@pytest.fixture(scope="module")
def client(url):
    return ollama.Client(host=url, headers={"Authorization": f"Bearer {KEY}"})


def test_chat_streamed_and_not(client):
    assert "Paris" in client.chat(messages=[QUESTION], **CHAT).message.content
    lines = list(client.chat(messages=[QUESTION], stream=True, **CHAT))
    assert "Paris" in "".join(line.message.content for line in lines)
    assert lines[-1].done_reason == "stop"
    assert lines[-1].total_duration >= lines[-1].eval_duration > 0


def test_generate(client):
    assert "Paris" in client.generate(prompt=QUESTION["content"], **CHAT).response


def test_tool_call_and_its_result(client):
    tools = [{"type": "function", "function": {**WEATHER, "parameters": CITY}}]
    # The library passes options through as they are, and has no other way to force a call.
    forced = {**CHAT["options"], "tool_choice": "required"}
    first = client.chat(model=MODEL, messages=[WEATHER_QUESTION], tools=tools, options=forced)
    call = first.message.tool_calls[0].function
    assert (call.name, call.arguments) == ("get_weather", {"city": "Paris"})

    messages = [WEATHER_QUESTION, first.message, {"role": "tool", "tool_name": call.name, "content": WEATHER_RESULT}]
    assert "23" in client.chat(messages=messages, tools=tools, **CHAT).message.content


def test_schema(client):
    reply = client.chat(messages=[QUESTION], format=CITY, **CHAT)
    assert City.model_validate_json(reply.message.content) == City(city="Paris")


def test_models(client):
    (running,) = client.ps().models
    assert running.model in [model.model for model in client.list().models]
    shown = client.show(running.model)
    width = shown.modelinfo[f"{shown.details.family}.embedding_length"]
    assert len(client.embed(model=MODEL, input="Hello").embeddings[0]) == width


def test_errors(client):
    with pytest.raises(ollama.ResponseError, match="context holds 4096"):
        client.chat(messages=[TOO_LONG], **CHAT)
