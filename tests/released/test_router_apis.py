"""Responses, Messages and the traffic API as the user docs of release 3c757f4 show them."""

import pytest

from tests.stored.write_cache import config, router

MESSAGE = {"model": "auto", "max_tokens": 5, "messages": [{"role": "user", "content": "thinking"}]}
# Written to Redis by release 3c757f4. "thinking" selects a route with `use_reasoning`, whose fields are in the key.
CACHE_KEYS = {
    "/v1/messages": (MESSAGE, "sr-onnx:v1:entry:b6b4a6fc5e4557bba70b7f23baeb37fd-da7ad5fba1ffe6c6bee8d82c4364ca2b"),
    "/v1/responses": (
        {"model": "auto", "input": "thinking"},
        "sr-onnx:v1:entry:57cbe08027cd12911c987754f13787c7-da7ad5fba1ffe6c6bee8d82c4364ca2b",
    ),
}


@pytest.fixture(scope="module")
def router_and_redis():
    fields = config()
    fields["listeners"][0]["apis"] = {"chat_completions": {}, "responses": {}, "messages": {}}
    with router(fields) as running:
        yield running


@pytest.fixture(scope="module")
def client(router_and_redis):
    return router_and_redis[0].http


@pytest.mark.parametrize("path", CACHE_KEYS)
def test_cache_key_is_unchanged(path, router_and_redis):
    server, redis = router_and_redis
    body, expected_key = CACHE_KEYS[path]
    redis.flushall()
    server.http.post(path, json=body).raise_for_status()
    assert [key.decode() for key in redis.keys("*:entry:*")] == [expected_key]


def test_response_is_stored_continued_listed_and_deleted(client):
    def create_response(**fields):
        return client.post("/v1/responses", json={"model": "auto", **fields}).raise_for_status().json()["id"]

    response_id = create_response(input="second", previous_response_id=create_response(input="first"))
    url = f"/v1/responses/{response_id}"
    assert client.get(url).json()["id"] == response_id
    assert client.get(url, headers={"x-authz-user-id": "bob"}).status_code == 404
    items = client.get(f"{url}/input_items", params={"order": "asc"}).json()["data"]
    assert [item["role"] for item in items] == ["user", "assistant", "user"]
    page = client.get(f"{url}/input_items", params={"limit": 1, "after": items[2]["id"]}).json()
    assert page["data"] == [items[1]]
    assert client.delete(url).status_code == 200
    assert client.get(url).status_code == 404
    assert client.get(f"/v1/responses/{create_response(input='third', store=False)}").status_code == 404


def test_messages_response_and_token_count(client):
    message = client.post("/v1/messages", json=MESSAGE).json()
    assert (message["type"], message["content"][0]["type"]) == ("message", "text")
    count = client.post("/v1/messages/count_tokens", json=MESSAGE)
    assert count.headers["x-vsr-token-count"] == "estimate"
    assert count.json()["input_tokens"] > 0


def test_traffic_after_returns_only_later_requests(router_and_redis):
    server, _ = router_and_redis
    url = f"{server.url_of('Management')}/api/v1/traffic"
    server.chat("An earlier request")
    number = server.http.get(url).json()["now"]["number"]
    server.chat("capped")
    traffic = server.http.get(url, params={"after": number}).json()
    (request,) = traffic["requests"]
    assert (request["decision"], request["model"], request["outcome"]) == ("capped", "small", "answered")
    assert all(reading["number"] > number for reading in traffic["readings"])
    assert "llm_requests_total" in traffic["now"]["counters"]
