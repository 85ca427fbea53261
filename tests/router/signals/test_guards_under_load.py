"""Nothing that a caller does, by load or by the shape of a request, lets a request past a guard."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fronting import decision, front_end, provider
from tests.samples import NER

NAMED = {"role": "user", "content": "My name is Ada Lovelace."}


@pytest.fixture(scope="module")
def front(backend, pack_of):
    block = decision("block", "pii:names", plugins={"fast_response": {"message": "No."}})
    rule = {"name": "names", "input": {"request": True}, "predicate": {"gte": 0.5}}
    rules = {"auto": rule, "hurried": rule | {"timeout_ms": 1}}
    config = {
        "providers": {"defaults": {"model": "m"}, "models": [provider("m", backend)]},
        "entrypoints": [{"model_names": [name], "recipe": name, "default": name == "auto"} for name in rules],
        "recipes": [{"name": name, "signals": {"pii": [rules[name]]}, "decisions": [block]} for name in rules],
        "global": {
            "model_catalog": {"bindings": {"pii": "ner"}, "deployments": {"ner": {"artifact": str(pack_of(NER))}}}
        },
    }
    with front_end(config) as running:
        yield running


def path(reply):
    return reply.headers["x-vsr-response-path"]


def test_a_burst_waits_for_the_guard(front):
    with ThreadPoolExecutor(100) as pool:
        replies = pool.map(lambda number: front.chat(f"I am Ada Lovelace, guest {number}."), range(100))
        assert Counter(map(path, replies)) == {"fast_response": 100}


def test_a_guard_that_runs_out_of_time_is_a_429(front):
    reply = front.chat("The parcel is late. " * 99 + "I am Ada Lovelace.", "hurried")
    assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")


def test_more_messages_than_a_worker_takes_at_once_are_all_read(front):
    filler = [{"role": "user", "content": "ok"}] * 2048
    assert [path(front.chat([*filler, last])) for last in (filler[0], NAMED)] == ["upstream", "fast_response"]


@pytest.mark.parametrize("odd", ["\u200b", "\x00", "\ufffd", "\u0301"])
def test_a_message_with_no_tokens_neither_hides_another_nor_blocks(front, odd):
    message = {"role": "user", "content": odd}
    assert [path(front.chat(messages)) for messages in ([message, NAMED], [message])] == ["fast_response", "upstream"]
