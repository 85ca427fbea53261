"""Both stores keep to one plain model of their bounds, and a stream is stored however it is cut."""

import asyncio
import json
import random
import uuid

import pytest
from msgspec import Raw

from sr_router.cache.config import RedisSettings
from sr_router.history.config import ResponseApi
from sr_router.history.history import History
from sr_router.history.memory import MemoryStore
from sr_router.history.recorder import Recorder
from sr_router.history.redis import RedisStore
from sr_router.history.store import NODE_OVERHEAD_BYTES, Node
from tests.stored.write_cache import redis_server

OWNER = ("key", None)


@pytest.fixture(scope="module")
def redis_port():
    with redis_server() as port:
        yield port


@pytest.fixture(params=[MemoryStore, RedisStore])
def with_store(request):
    def run(work, **fields):
        if request.param is RedisStore:
            fields["redis"] = RedisSettings(port=request.getfixturevalue("redis_port"), prefix=uuid.uuid4().hex)

        async def main():
            store = request.param(ResponseApi(**fields))
            await work(store)
            await store.close()

        asyncio.run(main())

    return run


def count_bytes(paths):
    return sum(len(node.data) + NODE_OVERHEAD_BYTES for node in {node for path in paths for node in path})


@pytest.mark.parametrize("max_total_bytes", [12_000, 10**6])
def test_store_matches_a_reference_model(with_store, max_total_bytes):
    """The model has no reference counts: it recounts each quota's distinct nodes."""
    max_responses, max_bytes = 4, 9000
    paths_by_quota = {quota: {} for quota in "abc"}

    def get_usage(quota):
        return count_bytes(paths_by_quota[quota].values())

    def evict(writer):
        paths = paths_by_quota[writer]
        while len(paths) > 1 and (len(paths) > max_responses or get_usage(writer) > max_bytes):
            del paths[next(iter(paths))]
        while sum(map(get_usage, paths_by_quota)) > max_total_bytes:
            largest = paths_by_quota[max(paths_by_quota, key=get_usage)]
            if largest is paths and len(paths) == 1:
                return
            del largest[next(iter(largest))]

    async def work(store):
        generator = random.Random(0)
        for step in range(200):
            quota = generator.choice("abc")
            paths, leaf_id = paths_by_quota[quota], f"{quota}{generator.randrange(6)}"
            prefix = generator.choice([[], *paths.values()])[:-1]
            paths.pop(leaf_id, None)
            if generator.random() < 0.2:
                await store.delete(leaf_id)
            else:
                items = [Node(f"{step}-{index}", generator.randbytes(generator.randrange(2000))) for index in (0, 1)]
                paths[leaf_id] = [*prefix, *items[: generator.randrange(3)], Node(leaf_id, b"%d" % step)]
                await store.put(quota, paths[leaf_id])
                evict(quota)
            for name, expected in paths_by_quota.items():
                for leaf_id in (f"{name}{index}" for index in range(6)):
                    assert await store.get(leaf_id) == [node.data for node in expected.get(leaf_id, [])]

    with_store(work, max_responses=max_responses, max_bytes=max_bytes, max_total_bytes=max_total_bytes)


def test_expired_response_frees_its_bytes_and_its_conversation_continues(with_store):
    async def work(store):
        root = Node("root", b"question")
        await store.put("a", [root, Node("first", b"1")])
        await store.put("b", [Node("expired", bytes(3000))])
        await asyncio.sleep(0.55)
        await store.put("a", [root, Node("second", b"2")])
        await asyncio.sleep(0.55)
        await store.put("c", [Node("new", bytes(3000))])
        assert [await store.get(leaf_id) for leaf_id in ("first", "expired")] == [[], []]
        assert await store.get("second") == [b"question", b"2"]
        assert await store.get("new") == [bytes(3000)]

    with_store(work, ttl_seconds=1, max_total_bytes=5000)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_stream_is_stored_by_the_end_of_its_last_line_however_it_is_cut(newline):
    lookalike = '{"type": "response.completed", "response": {"id": "resp_false"}}'
    output = [{"type": "message", "content": [{"type": "output_text", "text": f"é\n{lookalike}"}]}]
    events = [
        {"type": "response.output_text.delta", "delta": lookalike},
        {"response": {"id": "resp_1", "output": output}, "type": "response.completed"},
    ]
    lines = [f"event: {event['type']}{newline}data: {json.dumps(event, ensure_ascii=False)}" for event in events]
    stream = ((newline * 2).join(lines) + newline).encode()

    async def main():
        draw = random.Random(0)
        for _ in range(100):
            history = History(ResponseApi())
            recorder = Recorder(history, OWNER, [Raw(b'{"n":1e400}')], None)
            cuts = sorted(draw.sample(range(1, len(stream)), draw.choice([0, 3, 200])))
            for start, end in zip([0, *cuts], [*cuts, None], strict=True):
                await recorder.see(stream[start:end])
            record = await history.find(OWNER, "resp_1")
            assert (record.response["output"], bytes(record.input[0])) == (output, b'{"n":1e400}')
            assert await history.find(OWNER, "resp_false") is None

    asyncio.run(main())
