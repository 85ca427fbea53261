"""The default store, in this process."""

import heapq
import math
import time
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from sr_providers import Array
from sr_router.cache.config import StoreConfig
from sr_router.cache.store import Entry

# Among more vectors than this, the signs of their components choose this many, and only those get a cosine.
# The signs of 100,000 vectors are 5 MB to read, where the vectors are 150.
_SHORTLIST = 512


class _Partition:
    """The vectors of the entries that may answer for each other, searched by cosine."""

    def __init__(self, width: int) -> None:
        self.keys: list[str] = []
        self._positions: dict[str, int] = {}
        self._vectors: list[Array] = []
        # A column for each vector: the signs of its components, 64 to a row.
        self._signs = np.empty((math.ceil(width / 64), 1), np.uint64)

    def add(self, key: str, vector: Array) -> None:
        position = len(self.keys)
        if position == self._signs.shape[1]:  # Doubling the room keeps the mean cost of an add constant.
            self._signs = np.concatenate([self._signs, self._signs], axis=1)
        self._signs[:, position] = _signs(vector)
        self._positions[key] = position
        self.keys.append(key)
        self._vectors.append(vector.copy())

    def remove(self, key: str) -> None:
        """The last vector fills the gap, so that no other has to move."""
        position = self._positions.pop(key, None)
        if position is None:
            return
        last_key = self.keys.pop()
        last_vector = self._vectors.pop()
        if last_key != key:
            self.keys[position] = last_key
            self._vectors[position] = last_vector
            self._positions[last_key] = position
            self._signs[:, position] = self._signs[:, len(self.keys)]

    def ranked(self, vector: Array) -> list[tuple[float, str]]:
        """Cosines with their keys, best first."""
        positions = self._shortlist(vector)
        cosines = np.array([self._vectors[position] for position in positions]) @ vector
        keys = [self.keys[position] for position in positions]
        return sorted(zip(cosines.tolist(), keys, strict=True), reverse=True)

    def _shortlist(self, vector: Array) -> Sequence[int]:
        """The positions of the vectors whose signs are nearest by Hamming distance."""
        count = len(self.keys)
        if count <= _SHORTLIST:
            return range(count)
        distances = np.zeros(count, np.uint16)
        for row, word in zip(self._signs, _signs(vector), strict=True):
            distances += np.bitwise_count(row[:count] ^ word)
        nearest: list[int] = np.argpartition(distances, _SHORTLIST)[:_SHORTLIST].tolist()
        return nearest


class MemoryStore:
    """Holds entries up to `max_entries` and `max_bytes`, with their vectors by partition and their eviction order."""

    def __init__(self, config: StoreConfig) -> None:
        self.count = 0
        self._config = config
        self._entries: dict[str, Entry] = {}
        self._sizes: dict[str, int] = {}
        self._total_bytes = 0
        self._expiry_heap: list[tuple[float, str]] = []  # It may hold keys that were since removed or replaced.
        self._partitions: dict[str, _Partition] = {}
        # The first key of the lowest tier is evicted next. Under lfu a key's tier counts its hits; otherwise it is 0.
        self._tiers: dict[int, OrderedDict[str, None]] = {}
        self._tier_of: dict[str, int] = {}

    async def get(self, key: str) -> Entry | None:
        if key in self._entries and self._entries[key].expires <= time.time():
            self._remove(key)
        return self._entries.get(key)

    async def nearest(self, partition: str, vector: Array, count: int) -> list[tuple[Entry, float]]:
        if partition not in self._partitions:
            return []
        found: list[tuple[Entry, float]] = []
        for cosine, key in self._partitions[partition].ranked(vector):
            if len(found) == count:
                break
            if entry := await self.get(key):
                found.append((entry, cosine))
        return found

    async def put(self, entry: Entry, vector: Array | None) -> None:
        size = entry.estimate_bytes(vector)
        if size > self._config.max_bytes:
            return
        if entry.key in self._entries:
            self._remove(entry.key)
        self._remove_expired()
        while len(self._entries) >= self._config.max_entries or self._total_bytes + size > self._config.max_bytes:
            lowest_tier = self._tiers[min(self._tiers)]
            self._remove(next(iter(lowest_tier)))
        self._entries[entry.key] = entry
        self._sizes[entry.key] = size
        self._total_bytes += size
        heapq.heappush(self._expiry_heap, (entry.expires, entry.key))
        self.count = len(self._entries)
        self._enter(entry.key, 0)
        if vector is not None:
            if entry.partition not in self._partitions:
                self._partitions[entry.partition] = _Partition(len(vector))
            self._partitions[entry.partition].add(entry.key, vector)

    async def touch(self, key: str) -> None:
        policy = self._config.eviction_policy
        if policy == "fifo" or key not in self._entries:
            return
        tier = self._leave(key)
        if policy == "lfu":
            tier += 1
        self._enter(key, tier)

    async def close(self) -> None:
        self._entries.clear()

    def _remove_expired(self) -> None:
        if len(self._expiry_heap) > 2 * len(self._entries):  # Drops the stale keys. A sorted list is a heap.
            self._expiry_heap = sorted((entry.expires, key) for key, entry in self._entries.items())
        now = time.time()
        while self._expiry_heap and self._expiry_heap[0][0] <= now:
            _, key = heapq.heappop(self._expiry_heap)
            if key in self._entries and self._entries[key].expires <= now:
                self._remove(key)

    def _enter(self, key: str, tier: int) -> None:
        self._tier_of[key] = tier
        self._tiers.setdefault(tier, OrderedDict())[key] = None

    def _leave(self, key: str) -> int:
        tier = self._tier_of.pop(key)
        del self._tiers[tier][key]
        if not self._tiers[tier]:
            del self._tiers[tier]
        return tier

    def _remove(self, key: str) -> None:
        name = self._entries.pop(key).partition
        self._total_bytes -= self._sizes.pop(key)
        self.count = len(self._entries)
        self._leave(key)
        if partition := self._partitions.get(name):
            partition.remove(key)
            if not partition.keys:
                del self._partitions[name]


def _signs(vector: Array) -> Array:
    """One bit for each component, set if it is positive, in 64-bit words."""
    words = math.ceil(len(vector) / 64)
    bits = np.zeros(words * 64, bool)
    bits[: len(vector)] = vector > 0
    return np.packbits(bits).view(np.uint64)
