"""What the tests ask of the model, in every dialect."""

from typing import Literal

import pydantic

KEY = "test-key"
MODEL = "any-name"  # a server that was started with a model sends it every name


def user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


QUESTION = user("What is the capital of France? Answer in one word.")
WEATHER_QUESTION = user("What is the temperature in Paris?")
WEATHER_RESULT = "It is 23 degrees in Paris."
WEATHER = {"name": "get_weather", "description": "Get the temperature in a city."}
TOO_LONG = user("one two three " * 2000)


class City(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    city: Literal["Oslo", "Paris", "Rome"]


CITY = City.model_json_schema()
