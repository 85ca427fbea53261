"""Requests through a real front end: what a back end of each format is sent, and what never reaches it."""

from itertools import product

import pytest

from tests.fronting import chat_backend, decision, front_end, provider
from tests.router.chat.conversations import SPELLINGS
from tests.router.chat.request_samples import FORMATS, HELLO, RESPONSES

ADDRESS = "ann@example.com"
PATHS = {"chat_completions": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}


@pytest.fixture(scope="module")
def backend():
    with chat_backend() as backend:
        yield backend


@pytest.fixture(scope="module")
def front(backend):
    signals = {"pii": [{"name": "personal", "deployment": "patterns"}]}
    plugins = {"masking": {"signal": "personal"}, "response_cache": {"mode": "exact", "scope": "global"}}
    recipes = [
        {"name": api, "signals": signals, "decisions": [decision("only", {}, f"{api}_model", plugins=plugins)]}
        for api in FORMATS
    ]
    config = {
        "listeners": [{"name": "main", "port": 0, "apis": {api: {} for api in FORMATS}}],
        "providers": {"models": [provider(f"{api}_model", backend, api_format=api) for api in FORMATS]},
        "recipes": recipes,
        "entrypoints": [{"model_names": [api], "recipe": api, "default": api == RESPONSES} for api in FORMATS],
    }
    with front_end(config) as front:
        yield front


def talk_of(word):
    """It is the system text, each side's words, and a tool's arguments and result."""
    steps = [(word, [({"to": word}, word)])]
    plain = {"choice": "auto", "serial": False, "effort": None, "json": False, "stream": False}
    return {"system": word, "rounds": [([word], steps, word)], "last": [word], **plain}


@pytest.mark.parametrize(("client", "served"), list(product(FORMATS, FORMATS)))
def test_every_text_is_masked_whichever_formats_meet(front, backend, client, served):
    reply = front.http.post(PATHS[client], json=SPELLINGS[client](talk_of(ADDRESS)) | {"model": served})
    assert (reply.status_code, reply.headers["x-vsr-response-path"]) == (200, "upstream")
    assert backend.last.path == PATHS[served]
    assert backend.last.body == SPELLINGS[served](talk_of("[EMAIL_ADDRESS_0]")) | {"model": f"{served}_model"}


def test_a_responses_back_end_gets_the_earlier_turns_masked_and_stores_nothing(front, backend):
    client = front.openai()
    first = client.responses.create(model=RESPONSES, input=f"I am {ADDRESS}", store=True)
    client.responses.create(model=RESPONSES, input="Who am I?", previous_response_id=first.id)
    sent = backend.last.body
    assert sent["store"] is False
    assert "previous_response_id" not in sent
    assert [item["role"] for item in sent["input"]] == ["user", "assistant", "user"]
    assert sent["input"][0]["content"] == "I am [EMAIL_ADDRESS_0]"


@pytest.mark.parametrize("served", FORMATS)
def test_the_cache_answers_a_conversation_however_it_was_labelled_or_stored(front, backend, served):
    def ask(**fields):
        return front.http.post(PATHS[RESPONSES], json={"model": served, **fields})

    first = ask(input=[HELLO]).json()
    more = {"role": "user", "content": "and then?"}
    replies = [
        ask(input=[more], previous_response_id=first["id"], metadata={"run": "1"}),
        ask(input=[HELLO, *first["output"], more], store=False, metadata={"run": "2"}),
        ask(input=[more]),
    ]
    assert [reply.headers["x-vsr-response-path"] for reply in replies] == ["upstream", "cache", "upstream"]


@pytest.mark.parametrize("fields", [{"background": True}, {"conversation": "c"}, {"input": [{"id": "msg_1"}]}])
def test_a_request_for_a_back_ends_own_state_never_reaches_it(front, backend, fields):
    before = len(backend.received)
    reply = front.http.post(PATHS[RESPONSES], json={"model": RESPONSES, "input": "Hi", **fields})
    assert (reply.status_code, len(backend.received)) == (400, before)
    assert reply.json()["error"]["param"].startswith(next(iter(fields)))
