"""A response that a released front end put into Redis is still found, and its conversation goes on."""

import json
from pathlib import Path

import openai
import pytest

from tests.stored.write_responses import TOOLS, router


def load_v1(redis, stored):
    redis.set(stored["key"], stored["value"])


def load_v2(redis, stored):
    for key, fields in stored["hashes"].items():
        redis.hset(key, mapping=fields)
    for key, scores in stored["sorted_sets"].items():
        redis.zadd(key, scores)


@pytest.mark.parametrize(("version", "load"), [("v1", load_v1), ("v2", load_v2)])
def test_stored_response_is_found_continued_and_deleted(version, load):
    stored = json.loads(Path(__file__).with_name(f"responses-{version}.json").read_text())
    response_id = stored["response"]["id"]
    result = {"type": "function_call_output", "call_id": "call_1", "output": "Oui"}
    with router() as (responses, backend, redis):
        load(redis, stored)
        assert responses.retrieve(response_id).to_dict() == stored["response"]
        continued = responses.create(model="chat", input=[result], tools=TOOLS, previous_response_id=response_id)
        responses.delete(response_id)
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(response_id)
        assert len(responses.input_items.list(continued.id).data) == 4
    question, call, answer = backend.last.body["messages"]
    assert (question["content"], call["content"], answer["content"]) == ("Il pleut ?", "Voyons.", "Oui")
    assert json.loads(call["tool_calls"][0]["function"]["arguments"]) == {"city": "Zürich"}
