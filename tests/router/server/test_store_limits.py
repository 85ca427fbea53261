"""The stores' quotas, sizes and bursts, through a real front end and a real Redis."""

import asyncio
from collections import Counter

import aiohttp
import pytest
from redis import Redis

from sr_router.cache.call_gate import MAX_CONCURRENT_CALLS
from tests.fronting import chat_backend, front_end, provider
from tests.stored.write_cache import redis_server

TURN = "word " * 1000


@pytest.fixture(scope="module")
def redis_port():
    with redis_server() as port:
        yield port


@pytest.fixture(scope="module", params=["memory", "redis"])
def front(request, redis_port):
    response_api = {"store_backend": request.param, "redis": {"port": redis_port}, "max_bytes": 2**20}
    cache = {"backend_type": request.param, "redis": {"port": redis_port}, "max_bytes": 2**20}
    with chat_backend() as backend:
        config = {
            "listeners": [
                {"port": 0, "api_keys": ["ada", "bob", "cleo"], "apis": {"responses": {}, "chat_completions": {}}}
            ],
            "providers": {"defaults": {"model": "chat"}, "models": [provider("chat", backend)]},
            "global": {
                "plugins": [{"type": "response_cache", "configuration": {"mode": "exact", "scope": "global"}}],
                "services": {"response_api": response_api},
                "stores": {"response_cache": cache},
            },
        }
        with front_end(config) as running:
            yield running


def create_response(front, key, **fields):
    response = front.http.post("/v1/responses", json={"model": "chat", **fields}, headers={"x-api-key": key})
    return response.raise_for_status().json()["id"]


def is_stored(front, key, response_id):
    return front.http.get(f"/v1/responses/{response_id}", headers={"x-api-key": key}).status_code == 200


def test_storage_is_linear_and_a_key_evicts_only_its_own_responses(front):
    bob_id = create_response(front, "bob", input="Hi")
    first_id = latest_id = create_response(front, "ada", input=TURN)
    for _ in range(60):  # Stored whole, these conversations would take 9 MB.
        latest_id = create_response(front, "ada", input=TURN, previous_response_id=latest_id)
    assert is_stored(front, "ada", first_id)
    for index in range(10):
        create_response(front, "ada", input=f"{index} {TURN * 100}")
    assert not is_stored(front, "ada", latest_id)
    assert is_stored(front, "bob", create_response(front, "bob", input="More", previous_response_id=bob_id))


def test_resent_history_is_stored_once(front):
    turns = [{"role": "user", "content": f"{index} {TURN * 10}"} for index in range(12)]
    response_ids = [create_response(front, "cleo", input=turns[: count + 1]) for count in range(len(turns))]
    assert is_stored(front, "cleo", response_ids[0])


def test_exact_cache_does_not_store_the_query(front):
    queries = [f"{index} {TURN * 300}" for index in range(2)]  # Each is larger than max_bytes.
    paths = [front.chat(query, headers={"x-api-key": "ada"}).headers["x-vsr-response-path"] for query in queries * 2]
    assert paths == ["upstream"] * 2 + ["cache"] * 2


def test_burst_waits_for_a_connection(front, redis_port):
    create_response(front, "bob", input="Burst", model="auto")

    async def send(session):
        body = {"model": "auto", "input": "Burst"}
        async with session.post("/v1/responses", json=body, headers={"x-api-key": "bob"}) as response:
            return response.status, response.headers["x-vsr-response-path"]

    async def send_burst():
        async with aiohttp.ClientSession(front.url, connector=aiohttp.TCPConnector(limit=0)) as session:
            return await asyncio.gather(*(send(session) for _ in range(300)))

    assert Counter(asyncio.run(send_burst())) == {(200, "cache"): 300}
    with Redis("127.0.0.1", redis_port) as client:
        assert client.info("clients")["connected_clients"] <= 2 * MAX_CONCURRENT_CALLS + 1
