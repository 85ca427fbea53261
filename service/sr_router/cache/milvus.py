"""A store in Milvus or Milvus Lite. Its client blocks, so every call is made in one thread of its own."""

import asyncio
import base64
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec
from pymilvus import DataType, MilvusClient

from sr_providers import Array
from sr_router.cache.config import StoreConfig
from sr_router.cache.store import FORMAT, Entry

T = TypeVar("T")

_LONGEST_FIELD = 65_535  # Milvus's limit. A larger entry is not kept.
_LONGEST_KEY = 128
_MOST_ROWS = 16_384  # Milvus's limit for one query.
_NO_VECTOR = [1.0, 0.0]  # A collection must have a vector, so entries without one have a collection of this size.
_SECONDS = 5


class MilvusStore:
    """Entries are in one collection, and their vectors in one for each size."""

    def __init__(self, config: StoreConfig) -> None:
        self.count = 0
        self._config = config
        self._thread = ThreadPoolExecutor(1, "milvus")
        self._client: Any = None
        self._ready: set[str] = set()

    async def get(self, key: str) -> Entry | None:
        return await self._run(lambda: self._get(key))

    async def nearest(self, partition: str, vector: Array, count: int) -> list[tuple[Entry, float]]:
        def search() -> list[tuple[Entry, float]]:
            name = self._collection(len(vector))
            condition = f"part == {json.dumps(partition)} and expires > {time.time()}"
            (hits,) = self._client.search(name, [vector.tolist()], condition, count, ["key"], timeout=_SECONDS)
            found = []
            for hit in hits:
                if entry := self._get(hit["entity"]["key"]):
                    found.append((entry, hit["distance"]))
            return found

        return await self._run(search)

    async def put(self, entry: Entry, vector: Array | None) -> None:
        data = base64.b64encode(msgspec.msgpack.encode(entry)).decode()
        row = {"key": entry.key, "part": entry.partition, "created": entry.created, "expires": entry.expires}

        def write() -> None:
            name = self._collection()
            self._client.upsert(name, [row | {"vector": _NO_VECTOR, "entry": data}], timeout=_SECONDS)
            if vector is not None:
                self._client.upsert(
                    self._collection(len(vector)), [row | {"vector": vector.tolist(), "entry": ""}], timeout=_SECONDS
                )
            self._evict()

        if len(data) <= _LONGEST_FIELD:
            await self._run(write)

    async def touch(self, key: str) -> None:
        """Eviction here is first in, first out."""

    async def close(self) -> None:
        if self._client:
            await self._run(self._client.close)

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _get(self, key: str) -> Entry | None:
        name = self._collection()
        condition = f"key == {json.dumps(key)} and expires > {time.time()}"
        rows = self._client.query(name, condition, ["entry"], timeout=_SECONDS)
        if not rows:
            return None
        return msgspec.msgpack.decode(base64.b64decode(rows[0]["entry"]), type=Entry)

    def _evict(self) -> None:
        name = self._collection()
        # Rows have no size field, so each counts as the largest possible.
        capacity = min(self._config.max_entries, self._config.max_bytes // _LONGEST_FIELD)
        self.count = self._count_rows(name)
        if self.count > capacity:
            for collection in self._ready:
                self._client.delete(collection, filter=f"expires <= {time.time()}", timeout=_SECONDS)
            self.count = self._count_rows(name)
        if self.count <= capacity:
            return
        # Milvus cannot sort, so finding the oldest means reading the rows. An extra twentieth goes to make that rare.
        excess = self.count - capacity + capacity // 20
        rows = self._client.query(name, "created > 0", ["key", "created"], limit=_MOST_ROWS, timeout=_SECONDS)
        oldest = sorted(rows, key=lambda row: row["created"])[:excess]
        for collection in self._ready:
            self._client.delete(collection, ids=[row["key"] for row in oldest], timeout=_SECONDS)
        self.count -= len(oldest)

    def _count_rows(self, collection: str) -> int:
        return int(self._client.query(collection, "", ["count(*)"], timeout=_SECONDS)[0]["count(*)"])

    def _collection(self, width: int | None = None) -> str:
        """The name of the collection for vectors of this width, or else for entries. It is made ready on first use."""
        server = self._config.milvus
        contents = f"vectors_{width}" if width else "entries"
        name = f"{server.collection}_{FORMAT}_{contents}"
        if not self._client:
            self._client = MilvusClient(server.uri, token=server.token, timeout=_SECONDS)
        if name not in self._ready:
            if not self._client.has_collection(name):
                self._create_collection(name, width or len(_NO_VECTOR))
            self._client.load_collection(name)
            self._ready.add(name)
        return name

    def _create_collection(self, name: str, width: int) -> None:
        schema = self._client.create_schema()
        schema.add_field("key", DataType.VARCHAR, max_length=_LONGEST_KEY, is_primary=True)
        schema.add_field("part", DataType.VARCHAR, max_length=_LONGEST_KEY, is_primary=False)
        schema.add_field("entry", DataType.VARCHAR, max_length=_LONGEST_FIELD, is_primary=False)
        schema.add_field("created", DataType.DOUBLE)
        schema.add_field("expires", DataType.DOUBLE)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=width)
        index = self._client.prepare_index_params()
        index.add_index("vector", index_type="AUTOINDEX", metric_type="IP")
        self._client.create_collection(name, schema=schema, index_params=index, consistency_level="Strong")
