"""What a store keeps, and the interface that each has."""

import sys
from importlib import import_module
from typing import Protocol

import msgspec

from sr_providers import Array
from sr_router.cache.config import StoreConfig

# This version is part of every name that is stored outside the process. A change to `Entry` or to its keys needs a
# new version, and a way to read the old one.
FORMAT = "v1"

_ENTRY_OVERHEAD_BYTES = 1024  # Keys and indexes.


class Entry(msgspec.Struct, frozen=True):
    """A cached reply, with the query that it answers."""

    key: str  # Identifies the partition and the query together.
    partition: str  # A digest of everything but the query that shapes an answer.
    query: str  # Empty if the entry has no vector, since only a semantic match reads it.
    body: bytes
    content_type: str
    created: float
    expires: float

    def estimate_bytes(self, vector: Array | None) -> int:
        """What the entry and its `vector` count toward `max_bytes`."""
        vector_bytes = 0 if vector is None else vector.nbytes
        return sys.getsizeof(self.query) + len(self.body) + vector_bytes + _ENTRY_OVERHEAD_BYTES


class Store(Protocol):
    """Any call may raise if the store is down. No call gives an entry that has expired."""

    count: int  # The number of entries, as last seen.

    async def get(self, key: str) -> Entry | None: ...

    async def nearest(self, partition: str, vector: Array, count: int) -> list[tuple[Entry, float]]:
        """The closest entries with their cosines, best first. Vectors have unit length."""

    async def put(self, entry: Entry, vector: Array | None) -> None:
        """Expired entries are removed before any is evicted. An entry larger than `max_bytes` is not stored."""

    async def touch(self, key: str) -> None:
        """Note a hit, for the order of eviction."""

    async def close(self) -> None: ...


def open_store(config: StoreConfig) -> Store:
    """Nothing is connected until it is first used."""
    backend = config.backend_type
    module = import_module(f"{__package__}.{backend}")  # Imported late, because its client is an optional extra.
    store_class = getattr(module, f"{backend.capitalize()}Store")
    store: Store = store_class(config)
    return store
