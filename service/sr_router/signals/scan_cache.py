"""What the guards found in each text, so that a turn of a conversation costs only its new text."""

import hashlib
import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)

_MAX_BYTES = 32 * 2**20
_ENTRY_OVERHEAD_BYTES = 200  # The ordered dictionary's node and slot.


class ScanCache:
    """A least-recently-used cache with a byte limit. Its keys are digests, and its values are scores and offsets."""

    def __init__(self, max_bytes: int = _MAX_BYTES) -> None:
        self.size_bytes = 0
        self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()  # Long texts are scanned in threads.

    def get_many(self, scope: bytes, keys: Iterable[K]) -> dict[K, Any]:
        values = {}
        with self._lock:
            for key in keys:
                if entry := self._entries.get(scoped_key := (scope, key)):
                    self._entries.move_to_end(scoped_key)
                    values[key] = entry[0]
        return values

    def put(self, scope: bytes, key: Hashable, value: Any) -> None:
        size = _ENTRY_OVERHEAD_BYTES + _measure_bytes(((scope, key), (value, 0)))
        if size > self._max_bytes:
            return
        with self._lock:
            _, replaced_size = self._entries.pop((scope, key), (None, 0))
            self._entries[scope, key] = value, size
            self.size_bytes += size - replaced_size
            while self.size_bytes > self._max_bytes:
                _, (_, evicted_size) = self._entries.popitem(last=False)
                self.size_bytes -= evicted_size


class CacheScope:
    """The entries of one caller and purpose. Scopes share none, so a hit's timing reveals nothing of another caller."""

    def __init__(self, cache: ScanCache | None = None, identity: object = None) -> None:
        self._cache = cache or ScanCache()
        self._digest = hashlib.sha256(ascii(identity).encode()).digest()

    def narrow(self, *identity: object) -> "CacheScope":
        return CacheScope(self._cache, (self._digest, identity))

    def get_many(self, keys: Iterable[K]) -> dict[K, Any]:
        """The values of those `keys` that have one."""
        return self._cache.get_many(self._digest, keys)

    def put(self, key: Hashable, value: Any) -> None:
        self._cache.put(self._digest, key, value)


def _measure_bytes(value: object) -> int:
    """An estimate, in which a shared object counts each time, and a list's items are as large as its first."""
    if isinstance(value, list):
        return sys.getsizeof(value) + (len(value) * _measure_bytes(value[0]) if value else 0)
    children = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    return sys.getsizeof(value) + sum(map(_measure_bytes, children))
