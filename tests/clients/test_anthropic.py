import anthropic
import pytest

from common import CITY, KEY, MODEL, QUESTION, TOO_LONG, WEATHER, WEATHER_QUESTION, WEATHER_RESULT, City

MESSAGE = {"model": MODEL, "max_tokens": 48, "extra_body": {"temperature": 0}}


@pytest.fixture(scope="module")
def client(url):
    return anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0)


def test_messages_streamed_and_not(client):
    reply = client.messages.create(messages=[QUESTION], **MESSAGE)
    assert "Paris" in reply.content[0].text
    assert reply.stop_reason == "end_turn"

    with client.messages.stream(messages=[QUESTION], **MESSAGE) as stream:
        assert "Paris" in "".join(stream.text_stream)
        usage = stream.get_final_message().usage
    total = client.messages.count_tokens(model=MODEL, messages=[QUESTION]).input_tokens
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, total - 1)


def test_tool_call_and_its_result(client):
    tools = [{**WEATHER, "input_schema": CITY}]
    forced = {"type": "tool", "name": "get_weather"}
    with client.messages.stream(messages=[WEATHER_QUESTION], tools=tools, tool_choice=forced, **MESSAGE) as stream:
        first = stream.get_final_message()
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "get_weather", {"city": "Paris"})

    result = {"type": "tool_result", "tool_use_id": call.id, "content": WEATHER_RESULT}
    messages = [WEATHER_QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    assert "23" in client.messages.create(messages=messages, tools=tools, **MESSAGE).content[0].text


def test_schema(client):
    assert client.messages.parse(messages=[QUESTION], output_format=City, **MESSAGE).parsed_output == City(city="Paris")


def test_errors(client):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        client.messages.create(messages=[TOO_LONG], **MESSAGE)
    with pytest.raises(anthropic.AuthenticationError):
        client.with_options(api_key="wrong").messages.create(messages=[QUESTION], **MESSAGE)
