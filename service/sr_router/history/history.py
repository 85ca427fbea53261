"""The stored responses, each of which only its owner can find."""

import hashlib
from collections.abc import Iterator

import msgspec

from sr_router.history.config import ResponseApi
from sr_router.history.memory import MemoryStore
from sr_router.history.record import Record
from sr_router.history.store import Node, ResponseStore

# The listener's key, and the user whom a trusted proxy names.
Owner = tuple[str | None, str | None]


class History:
    """Its methods raise `StoreError` if the store cannot be reached."""

    def __init__(self, config: ResponseApi) -> None:
        self.config = config
        self._store = _open_store(config)

    async def find(self, owner: Owner, response_id: str) -> Record | None:
        path = await self._store.get(_hash_json([*owner, response_id]))
        if not path:
            return None
        return Record([msgspec.Raw(item) for item in path[:-1]], msgspec.json.decode(path[-1]))

    async def keep(self, owner: Owner, response_id: str, record: Record) -> None:
        key, user = owner
        quota = _hash_json([key, None if key else user])  # A key's users share its quota.
        leaf = Node(_hash_json([*owner, response_id]), msgspec.json.encode(record.response))
        await self._store.put(quota, [*_chain_items(owner, record.input), leaf])

    async def forget(self, owner: Owner, response_id: str) -> None:
        await self._store.delete(_hash_json([*owner, response_id]))

    async def close(self) -> None:
        await self._store.close()


def _hash_json(value: object) -> str:
    """Ids are digests, so that the store holds no API key."""
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()


def _chain_items(owner: Owner, items: list[msgspec.Raw]) -> Iterator[Node]:
    """Each id hashes the owner and all items so far, so a prefix is stored once, even if the client resends it."""
    node_id = _hash_json(owner)
    for data in map(bytes, items):
        node_id = hashlib.sha256(node_id.encode() + data).hexdigest()
        yield Node(node_id, data)


def _open_store(config: ResponseApi) -> ResponseStore:
    if config.store_backend == "redis" and config.enabled:
        from sr_router.history.redis import RedisStore  # Its client is an optional extra.

        return RedisStore(config)
    return MemoryStore(config)
