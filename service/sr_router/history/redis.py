"""Responses in Redis, where they outlast a restart and several front ends share them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib import resources
from typing import Any

import msgspec
from redis.exceptions import RedisError

from sr_router.cache.call_gate import CallGate
from sr_router.cache.redis_client import create_client
from sr_router.history.config import ResponseApi
from sr_router.history.store import NODE_OVERHEAD_BYTES, Node, StoreError

_TIMEOUT_SECONDS = 5


class _RecordV1(msgspec.Struct):
    """Layout v1 has one string for each response, with its whole conversation. It is read, but no longer written."""

    input: list[msgspec.Raw]
    response: msgspec.Raw


class RedisStore:
    """`redis_store.lua` has the layout and the operations."""

    def __init__(self, config: ResponseApi) -> None:
        self._config = config
        self._client = create_client(config.redis)
        self._gate = CallGate()
        self._prefix = f"{config.redis.prefix}:responses"
        self._script = self._client.register_script(
            resources.files(__package__).joinpath("redis_store.lua").read_text()
        )

    async def get(self, leaf_id: str) -> list[bytes]:
        async with self._acquire_connection():
            path: list[bytes] = await self._run_script("get", leaf_id)
            if not path and (data := await self._client.get(self._get_v1_key(leaf_id))):
                record = msgspec.json.decode(data, type=_RecordV1)
                return [bytes(raw) for raw in (*record.input, record.response)]
            return path[::-1]

    async def put(self, quota: str, path: Sequence[Node]) -> None:
        config = self._config
        limits = (config.ttl_seconds * 1000, config.max_responses, config.max_bytes, config.total_byte_limit)
        async with self._acquire_connection():
            await self._run_script(
                "put", path[-1].id, quota, *limits, *(field for node in path[::-1] for field in node)
            )

    async def delete(self, leaf_id: str) -> None:
        async with self._acquire_connection():
            await self._run_script("delete", leaf_id)
            await self._client.delete(self._get_v1_key(leaf_id))

    async def close(self) -> None:
        await self._client.aclose()

    def _get_v1_key(self, leaf_id: str) -> str:
        return f"{self._prefix}:v1:record:{leaf_id}"

    async def _run_script(self, operation: str, leaf_id: str, *arguments: object) -> Any:
        keys = [f"{self._prefix}:v2:{name}" for name in ("nodes", "expiry", "usage")]
        return await self._script(keys, [operation, leaf_id, NODE_OVERHEAD_BYTES, *arguments])

    @asynccontextmanager
    async def _acquire_connection(self) -> AsyncIterator[None]:
        """Raises `StoreError` for a client error or a timeout."""
        try:
            async with self._gate.acquire(_TIMEOUT_SECONDS):
                yield
        except (RedisError, OSError) as error:
            raise StoreError(f"Redis failed with {type(error).__name__}") from error
