"""Entries that a released router put into Redis still answer the same requests."""

import base64
import json
from pathlib import Path

import pytest

from tests.stored.write_cache import router

STORED = json.loads(Path(__file__).with_name("cache-v1.json").read_text())


@pytest.fixture(scope="module")
def front():
    with router(STORED["config"]) as (running, redis):
        for entry in STORED["entries"].values():
            redis.set(entry["key"], base64.b64decode(entry["value_base64"]))
        yield running


@pytest.mark.parametrize("name", STORED["entries"])
def test_an_entry_of_v1_is_a_hit(name, front):
    entry = STORED["entries"][name]
    reply = front.http.post(entry["path"], content=entry["request"])
    assert reply.headers["x-vsr-response-path"] == "cache"
    assert reply.headers["content-type"] == entry["content_type"]
    assert reply.text == entry["reply"]
