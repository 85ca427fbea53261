"""The three stores, held to one set of tests, and the differences that make a miss."""

import asyncio
import subprocess
import time
import uuid

import numpy as np
import pytest
from msgspec import msgpack, structs
from redis import Redis

from sr_router.cache import near_miss
from sr_router.cache.config import MilvusSettings, RedisSettings, StoreConfig
from sr_router.cache.store import Entry, open_store
from tests.fronting import chat_backend, front_end, provider
from tests.programs import program
from tests.serving import free_port


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept" in line for line in server.stdout)
        server.port = port
        yield server
        server.kill()


@pytest.fixture
def with_store(request, tmp_path_factory):
    def run(kind, work, **fields):
        if kind == "redis":
            fields["redis"] = RedisSettings(port=request.getfixturevalue("redis").port)
        milvus = MilvusSettings(str(tmp_path_factory.getbasetemp() / "cache.db"), collection=f"c{uuid.uuid4().hex}")

        async def main():
            store = open_store(StoreConfig(backend_type=kind, milvus=milvus, **fields))
            try:
                await work(store)
            finally:
                await store.close()

        asyncio.run(main())

    return run


def entry(name, partition="p", lasts=60):
    return Entry(
        f"{partition}-{name}",
        partition,
        f"é {name}",
        b"\xff\x00" + name.encode(),
        "a/b",
        time.time(),
        time.time() + lasts,
    )


def unit(*components):
    return np.float32(components) / np.linalg.norm(np.float32(components))


@pytest.mark.parametrize("kind", ["memory", "redis", "milvus"])
def test_a_store_finds_by_key_and_by_cosine_within_a_partition_until_it_expires(with_store, kind):
    async def work(store):
        assert (await store.get("p-a"), await store.nearest("p", unit(1, 0, 0), 3)) == (None, [])
        a, b, plain = entry("a"), entry("b"), entry("plain")
        for each, vector in ((a, unit(1, 1, 0)), (b, unit(1, 0, 3)), (plain, None), (entry("c", "q"), unit(1, 0, 0))):
            await store.put(each, vector)
        await store.put(entry("brief", lasts=0.05), unit(1, 0, 0))
        await asyncio.sleep(0.1)
        assert [await store.get(key) for key in ("p-a", "p-plain", "p-brief")] == [a, plain, None]
        assert await store.nearest("p", unit(1, 0, 0), 2) == [
            (a, pytest.approx(0.5**0.5, abs=1e-4)),
            (b, pytest.approx(0.1**0.5, abs=1e-4)),
        ]

    with_store(kind, work)


@pytest.mark.parametrize(
    ("kind", "policy", "evicted"),
    [
        *((kind, *case) for kind in ("memory", "redis") for case in (("fifo", "a"), ("lru", "b"), ("lfu", "c"))),
        ("milvus", "fifo", "a"),
    ],
)
def test_eviction(with_store, kind, policy, evicted):
    async def work(store):
        for name in "abc":
            await store.put(entry(name), unit(1, ord(name)))
        for name in "bbaca":
            await store.touch(f"p-{name}")
        await store.put(entry("d"), unit(1, 0))
        left = sorted(found.key[-1] for found, _ in await store.nearest("p", unit(1, 1), 9))
        assert (left, await store.get(f"p-{evicted}"), store.count) == (sorted(set("abcd") - {evicted}), None, 3)

    with_store(kind, work, max_entries=3, eviction_policy=policy)


@pytest.mark.parametrize(
    ("kind", "policy"),
    [*((kind, policy) for kind in ("memory", "redis") for policy in ("fifo", "lru", "lfu")), ("milvus", "fifo")],
)
def test_expired_entries_are_removed_before_any_is_evicted(with_store, kind, policy):
    async def work(store):
        await store.put(entry("oldest"), None)
        for index in range(4):
            await store.put(entry(f"expiring{index}", lasts=0.1), unit(1, index))
            await store.touch(f"p-expiring{index}")
        await asyncio.sleep(0.15)
        for name in "abcd":
            await store.put(entry(name), None)
        assert all([await store.get(f"p-{name}") for name in ("oldest", *"abcd")])
        assert store.count == 5

    with_store(kind, work, max_entries=5, eviction_policy=policy)


@pytest.mark.parametrize("kind", ["memory", "redis", "milvus"])
def test_max_bytes_evicts_the_oldest_and_skips_an_oversized_entry(with_store, kind):
    async def work(store):
        for name in "abcc":
            await store.put(structs.replace(entry(name), body=bytes(48_000)), None)
        await store.put(structs.replace(entry("d"), body=bytes(150_000)), None)
        assert [name for name in "abcd" if await store.get(f"p-{name}")] == ["b", "c"]

    with_store(kind, work, max_bytes=140_000)


def test_redis_limits_hold_under_concurrent_writes(with_store):
    async def work(store):
        await asyncio.gather(*(store.put(entry(str(index)), unit(1, index)) for index in range(300)))
        assert sum(map(bool, await asyncio.gather(*(store.get(f"p-{index}") for index in range(300))))) == 10

    with_store("redis", work, max_entries=10)


def test_redis_indexes_the_entries_of_an_earlier_release(with_store, redis):
    """That release wrote only the entry and its eviction order. Here one entry has expired after five hits."""
    with Redis("127.0.0.1", redis.port) as client:
        client.set("sr-onnx:v1:entry:p-live", msgpack.encode(entry("live")), ex=60)
        client.zadd("sr-onnx:v1:order:lfu", {"p-live": 0, "p-expired": 5})

    async def work(store):
        await store.put(entry("new"), None)
        assert (bool(await store.get("p-live")), store.count) == (True, 2)

    with_store("redis", work, max_entries=2, eviction_policy="lfu")


def test_the_shortlist_of_a_large_partition_holds_the_nearest(with_store):
    random = np.random.default_rng(0)
    vectors = [unit(*row) for row in random.standard_normal((6000, 100))]

    async def work(store):
        for index, vector in enumerate(vectors):
            await store.put(entry(str(index)), vector)
        for index in range(1000, 6000, 50):
            ((found, cosine),) = await store.nearest(
                "p", near := unit(*vectors[index] + 0.07 * random.standard_normal(100)), 1
            )
            assert (found.key, cosine) == (f"p-{index}", pytest.approx(near @ vectors[index], abs=1e-5))

    with_store("memory", work, max_entries=5000)


@pytest.mark.parametrize("kind", ["redis", "milvus"])
def test_a_router_caches_in_a_server_and_one_that_is_down_costs_a_miss(kind, request, tmp_path):
    redis = request.getfixturevalue("redis") if kind == "redis" else None
    store = {"backend_type": kind, kind: {"port": redis.port} if redis else {"uri": str(tmp_path / "c.db")}}
    plugin = {"type": "response_cache", "configuration": {"mode": "exact", "scope": "global"}}
    with chat_backend() as backend:
        config = {"providers": {"defaults": {"model": "m"}, "models": [provider("m", backend)]}}
        with front_end(config | {"global": {"plugins": [plugin], "stores": {"response_cache": store}}}) as front:
            assert [front.chat("hi").headers["x-vsr-response-path"] for _ in range(2)] == ["upstream", "cache"]
            if redis:
                redis.kill()
                assert [front.chat("hi").headers["x-vsr-response-path"] for _ in range(2)] == ["upstream"] * 2
                assert front.log.count("The redis cache failed") == 1


@pytest.mark.parametrize(
    ("first", "second", "differ"),
    [
        ("lock my card", "unlock my card", True),
        ("17 * 23", "17 * 32", True),
        ("17 * 23", "17 + 23", True),
        ("is it safe", "isn't it safe", True),
        ("a table for two", "a table for four", True),
        ("the fourth king", "the fifth king", True),
        ("add .5", "add 5", True),
        ("三加五", "三加六", True),
        ("should i go", "shouldnt i go", True),
        ("enable cookies", "disabling cookies", True),
        ("a table for two", "I'd like a table for 2", False),
        ("I can't log in", "I cannot log in", False),
        ("how do I lock my card", "how can my card be locked", False),
    ],
)
def test_a_number_a_negation_or_an_opposite_is_a_difference(first, second, differ):
    assert near_miss.differ(first, second) == near_miss.differ(second, first) == differ
