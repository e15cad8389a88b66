import json
import math

import openai
import pytest

from common import CITY, KEY, MODEL, QUESTION, TOO_LONG, WEATHER, WEATHER_QUESTION, WEATHER_RESULT, City

CHAT = {"model": MODEL, "temperature": 0, "max_tokens": 48}
RESPONSE = {"model": MODEL, "temperature": 0, "max_output_tokens": 48}


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)


def test_chat_streamed_and_not(client):
    reply = client.chat.completions.create(messages=[QUESTION], logprobs=True, top_logprobs=2, **CHAT)
    choice = reply.choices[0]
    assert "Paris" in choice.message.content
    assert choice.finish_reason == "stop"
    assert "".join(token.token for token in choice.logprobs.content) == choice.message.content
    assert reply.stats["ttft_ms"] > 0

    with client.chat.completions.stream(messages=[QUESTION], stream_options={"include_usage": True}, **CHAT) as stream:
        streamed = stream.get_final_completion()
    assert "Paris" in streamed.choices[0].message.content
    assert streamed.usage.prompt_tokens_details.cached_tokens == reply.usage.prompt_tokens - 1


def test_chat_tool_call_and_its_result(client):
    tools = [{"type": "function", "function": {**WEATHER, "parameters": CITY, "strict": True}}]
    forced = {"type": "function", "function": {"name": "get_weather"}}
    with client.chat.completions.stream(messages=[WEATHER_QUESTION], tools=tools, tool_choice=forced, **CHAT) as stream:
        choice = stream.get_final_completion().choices[0]
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Paris"})

    messages = [WEATHER_QUESTION, choice.message, {"role": "tool", "tool_call_id": call.id, "content": WEATHER_RESULT}]
    reply = client.chat.completions.create(messages=messages, tools=tools, **CHAT)
    assert "23" in reply.choices[0].message.content
    assert reply.usage.prompt_tokens_details.cached_tokens > reply.usage.prompt_tokens / 2


def test_chat_schema(client):
    reply = client.chat.completions.parse(messages=[QUESTION], response_format=City, **CHAT)
    assert reply.choices[0].message.parsed == City(city="Paris")


def test_completions(client):
    prompts = ["The capital of France is", "The capital of Italy is"]
    reply = client.completions.create(model=MODEL, prompt=prompts, temperature=0, max_tokens=6)
    assert "Paris" in reply.choices[0].text
    assert "Rome" in reply.choices[1].text


def test_responses_streamed_and_not(client):
    assert "Paris" in client.responses.create(input=[QUESTION], **RESPONSE).output_text
    with client.responses.stream(input=[QUESTION], **RESPONSE) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        response = stream.get_final_response()
    assert "Paris" in text
    assert client.responses.retrieve(response.id).output_text == response.output_text == text


def test_responses_tool_call_and_its_result(client):
    tools = [{"type": "function", **WEATHER, "parameters": CITY, "strict": True}]
    forced = {"type": "function", "name": "get_weather"}
    with client.responses.stream(input=[WEATHER_QUESTION], tools=tools, tool_choice=forced, **RESPONSE) as stream:
        first = stream.get_final_response()
    (call,) = first.output
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})

    result = {"type": "function_call_output", "call_id": call.call_id, "output": WEATHER_RESULT}
    second = client.responses.create(previous_response_id=first.id, input=[result], tools=tools, **RESPONSE)
    assert "23" in second.output_text
    assert second.usage.input_tokens_details.cached_tokens >= 0.95 * first.usage.input_tokens


def test_responses_schema(client):
    assert client.responses.parse(input=[QUESTION], text_format=City, **RESPONSE).output_parsed == City(city="Paris")


def test_embeddings(client):
    texts = ["The cat sat on the mat.", "A cat is sitting on a mat.", "for (int i = 0; i < n; i++) {"]
    cat, alike, unlike = (item.embedding for item in client.embeddings.create(model=MODEL, input=texts).data)
    assert math.hypot(*cat) == pytest.approx(1, abs=1e-4)
    assert math.dist(cat, alike) < math.dist(cat, unlike)


def test_models(client):
    name = client.completions.create(model=MODEL, prompt="a", max_tokens=1).model
    assert name in [model.id for model in client.models.list()]
    assert client.models.retrieve(name).id == name


def test_errors(client):
    with pytest.raises(openai.BadRequestError) as long:
        client.chat.completions.create(messages=[TOO_LONG], stream=True, **CHAT)
    assert long.value.code == "context_length_exceeded"
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
