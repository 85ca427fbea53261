"""A store in Redis 8, whose vector sets need no module. Several front ends can share it."""

import time
from importlib import resources

import msgspec

from sr_providers import Array
from sr_router.cache.config import StoreConfig
from sr_router.cache.redis_client import create_client
from sr_router.cache.store import FORMAT, Entry

_SPARE = 8  # Neighbours asked for beyond those wanted: some may have expired.
_TIME_SCALE = 1e10  # Dividing a Unix time by this gives a fraction below 1.


class RedisStore:
    """An entry is a string that expires by itself. `redis_store.lua` maintains the indexes for eviction."""

    def __init__(self, config: StoreConfig) -> None:
        self.count = 0
        self._config = config
        self._client = create_client(config.redis)
        self._put_script = self._client.register_script(
            resources.files(__package__).joinpath("redis_store.lua").read_text()
        )
        self._prefix = f"{config.redis.prefix}:{FORMAT}"
        self._order = f"{self._prefix}:order:{config.eviction_policy}"

    async def get(self, key: str) -> Entry | None:
        data = await self._client.get(self._entry_name(key))
        return msgspec.msgpack.decode(data, type=Entry) if data else None

    async def nearest(self, partition: str, vector: Array, count: int) -> list[tuple[Entry, float]]:
        command = ("VSIM", self._vectors(partition), "FP32", vector.tobytes(), "WITHSCORES", "COUNT", count + _SPARE)
        reply = await self._client.execute_command(*command)
        # RESP3 answers with a map, and RESP2 with a flat list of keys and scores.
        neighbours = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
        found: list[tuple[Entry, float]] = []
        for key, score in neighbours:
            if len(found) == count:
                break
            if entry := await self.get(key.decode()):
                found.append((entry, 2 * float(score) - 1))  # Redis maps a cosine onto 0 to 1.
            else:
                await self._client.execute_command("VREM", self._vectors(partition), key)
        return found

    async def put(self, entry: Entry, vector: Array | None) -> None:
        config = self._config
        size = entry.estimate_bytes(vector)
        if size > config.max_bytes:
            return
        ttl_ms = max(int((entry.expires - time.time()) * 1000), 1)
        contents = (msgspec.msgpack.encode(entry), b"" if vector is None else vector.tobytes())
        limits = (config.max_entries, config.max_bytes)
        self.count = await self._put_script(
            keys=[self._order, f"{self._order}:expiry", f"{self._order}:sizes"],
            args=[self._prefix, entry.key, *contents, self._first_score(entry), ttl_ms, size, *limits],
        )

    async def touch(self, key: str) -> None:
        policy = self._config.eviction_policy
        if policy == "lfu":
            await self._client.zadd(self._order, {key: 1}, xx=True, incr=True)
        elif policy == "lru":
            await self._client.zadd(self._order, {key: time.time()}, xx=True)

    async def close(self) -> None:
        await self._client.aclose()

    def _entry_name(self, key: str) -> str:
        return f"{self._prefix}:entry:{key}"

    def _vectors(self, partition: str) -> str:
        return f"{self._prefix}:vectors:{partition}"

    def _first_score(self, entry: Entry) -> float:
        """A new entry's place in the order of eviction, where the lowest score goes first."""
        if self._config.eviction_policy == "lfu":
            return entry.created / _TIME_SCALE  # The whole part counts hits, and the fraction puts older entries first.
        return entry.created
