"""Stored responses, through a real front end and the `openai` package."""

import json

import openai
import pytest

from tests.fronting import chat_backend, front_end, provider
from tests.model_replies import Responses, Said
from tests.stored.write_cache import redis_server


def config(backend, **response_api):
    return {
        "listeners": [{"port": 0, "api_keys": ["ada", "bob"], "apis": {"responses": {}}}],
        "providers": {
            "defaults": {"model": "chat"},
            "models": [provider("chat", backend), provider("native", backend, api_format="responses")],
        },
        "global": {"services": {"response_api": response_api}},
    }


@pytest.fixture(scope="module")
def backend():
    with chat_backend() as backend:
        yield backend


@pytest.fixture(scope="module")
def front(backend):
    with front_end(config(backend, max_responses=3)) as front:
        yield front


@pytest.fixture
def responses(front):
    return front.openai("ada").responses


def turns(backend):
    return [(message["role"], message["content"]) for message in backend.last.body["messages"]]


def test_a_conversation_goes_on_with_new_instructions_after_its_start_is_evicted(responses, backend):
    backend.script += [Said(f"A{turn}") for turn in range(5)]
    first = latest = responses.create(model="chat", input="Q0", instructions="Be brief.")
    for turn in range(1, 5):
        previous = latest
        latest = responses.create(model="chat", input=f"Q{turn}", previous_response_id=previous.id)
    said = [pair for turn in range(5) for pair in (("user", f"Q{turn}"), ("assistant", f"A{turn}"))]
    assert turns(backend) == said[:-1]
    assert latest.previous_response_id == previous.id
    assert responses.retrieve(latest.id) == latest
    with pytest.raises(openai.NotFoundError, match="expired"):
        responses.retrieve(first.id)


@pytest.mark.parametrize("streams", [False, True])
def test_a_responses_back_end_does_not_deny_that_its_reply_was_stored(responses, streams):
    first = responses.create(model="chat", input="Hi")
    # It is longer than one read, so the stream's line arrives in pieces.
    theirs = Responses().whole(Said("word " * 100_000), "native") | {"store": False, "previous_response_id": None}
    raw = {"text": json.dumps(theirs), "kind": "application/json"}
    if streams:
        raw = {"text": f"data: {json.dumps({'type': 'response.completed', 'response': theirs})}\n\n"}
    reply = responses.create(
        model="native", input="More", previous_response_id=first.id, stream=streams, extra_body={"mock_raw": raw}
    )
    response = list(reply)[-1].response if streams else reply
    assert response.to_dict() == theirs | {"id": response.id, "store": True, "previous_response_id": first.id}
    assert responses.retrieve(response.id) == response


def test_metadata_that_cannot_be_echoed_is_refused_before_a_model_is_called(front, backend):
    calls = len(backend.received)
    body = '{"model": "chat", "input": "Hi", "metadata": {"size": 1e999}}'
    reply = front.http.post("/v1/responses", content=body, headers={"x-api-key": "ada"})
    assert (reply.status_code, len(backend.received)) == (400, calls)
    assert "out of range" in reply.json()["error"]["message"]


def test_another_key_finds_nothing(front, responses):
    mine = responses.create(model="chat", input="A secret").id
    theirs = front.openai("bob").responses
    for use in (theirs.retrieve, theirs.delete, theirs.input_items.list):
        with pytest.raises(openai.NotFoundError):
            use(mine)
    with pytest.raises(openai.NotFoundError, match="no stored response"):
        theirs.create(model="chat", input="Repeat that", previous_response_id=mine)
    assert responses.retrieve(mine).id == mine


def test_a_deleted_or_unstored_response_is_not_found(responses):
    deleted = responses.create(model="chat", input="Hi").id
    responses.delete(deleted)
    for response_id in (deleted, responses.create(model="chat", input="Hi", store=False).id):
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(response_id)


def test_input_items_are_paged_in_either_order(responses):
    texts = list("abcde")
    response = responses.create(model="chat", input=[{"role": "user", "content": text} for text in texts])
    for order, expected in (("asc", texts), ("desc", texts[::-1])):
        items = responses.input_items.list(response.id, limit=2, order=order)
        assert [item.content[0].text for item in items] == expected
    with pytest.raises(openai.BadRequestError, match="limit"):
        responses.input_items.list(response.id, limit=0)


def test_a_reload_keeps_the_responses_in_memory(front, responses, backend):
    response = responses.create(model="chat", input="Hi")
    changed = config(backend, max_responses=3)
    changed["listeners"][0]["api_keys"].append("cleo")
    assert not front.reload(changed)
    assert responses.retrieve(response.id) == response


def test_redis_outlasts_a_restart_and_its_loss_is_named(backend):
    with redis_server() as port:
        in_redis = config(backend, store_backend="redis", redis={"port": port})
        backend.script.append(Said("Hello"))
        with front_end(in_redis) as front:
            first = front.openai("ada").responses.create(model="chat", input="Hi")
        with front_end(in_redis) as front:
            front.openai("ada").responses.create(model="chat", input="More", previous_response_id=first.id)
    assert turns(backend) == [("user", "Hi"), ("assistant", "Hello"), ("user", "More")]

    with front_end(in_redis) as front:
        responses = front.openai("ada").responses
        with pytest.raises(openai.InternalServerError, match="store of responses"):
            responses.create(model="chat", input="Hi")
        with pytest.raises(openai.APIError, match="store of responses"):
            list(responses.create(model="chat", input="Hi", stream=True))
        assert responses.create(model="chat", input="Hi", store=False).status == "completed"
