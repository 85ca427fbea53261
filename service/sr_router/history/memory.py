"""Responses in the front end's own memory. A restart forgets them."""

import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sr_router.history.config import ResponseApi
from sr_router.history.store import NODE_OVERHEAD_BYTES, Node


@dataclass(slots=True)
class _LinkedNode:
    data: bytes
    parent_id: str | None
    child_count: int = 0


@dataclass
class _Usage:
    leaf_ids: OrderedDict[str, None] = field(default_factory=OrderedDict)  # Oldest first.
    byte_count: int = 0


class _Leaf(NamedTuple):
    quota: str
    expires: float


class MemoryStore:
    def __init__(self, config: ResponseApi) -> None:
        self._config = config
        self._nodes: dict[str, _LinkedNode] = {}
        self._leaves: OrderedDict[str, _Leaf] = OrderedDict()  # Oldest first, which is also the order of expiry.
        self._usage_by_quota: dict[str, _Usage] = {}
        self._total_bytes = 0

    async def get(self, leaf_id: str) -> list[bytes]:
        self._remove_expired()
        path = []
        node = self._nodes.get(leaf_id)
        while node:
            path.append(node.data)
            node = self._nodes[node.parent_id] if node.parent_id else None
        return path[::-1]

    async def put(self, quota: str, path: Sequence[Node]) -> None:
        leaf_id = path[-1].id
        self._remove(leaf_id)
        usage = self._usage_by_quota.setdefault(quota, _Usage())
        parent_id = None
        for node_id, data in path:
            if node_id not in self._nodes:
                self._nodes[node_id] = _LinkedNode(data, parent_id)
                self._add_bytes(usage, len(data) + NODE_OVERHEAD_BYTES)
                if parent_id:
                    self._nodes[parent_id].child_count += 1
            parent_id = node_id
        self._leaves[leaf_id] = _Leaf(quota, time.monotonic() + self._config.ttl_seconds)
        usage.leaf_ids[leaf_id] = None
        self._remove_expired()
        self._evict(usage)

    async def delete(self, leaf_id: str) -> None:
        self._remove(leaf_id)

    async def close(self) -> None:
        self._nodes.clear()

    def _add_bytes(self, usage: _Usage, byte_count: int) -> None:
        usage.byte_count += byte_count
        self._total_bytes += byte_count

    def _remove_expired(self) -> None:
        now = time.monotonic()
        while self._leaves and next(iter(self._leaves.values())).expires <= now:
            self._remove(next(iter(self._leaves)))

    def _evict(self, writer: _Usage) -> None:
        config = self._config
        leaf_ids = writer.leaf_ids
        while len(leaf_ids) > 1 and (len(leaf_ids) > config.max_responses or writer.byte_count > config.max_bytes):
            self._remove(next(iter(leaf_ids)))
        while self._total_bytes > config.total_byte_limit:
            largest = max(self._usage_by_quota.values(), key=lambda usage: usage.byte_count)
            if largest is writer and len(leaf_ids) == 1:
                return
            self._remove(next(iter(largest.leaf_ids)))

    def _remove(self, leaf_id: str) -> None:
        leaf = self._leaves.pop(leaf_id, None)
        if leaf is None:
            return
        usage = self._usage_by_quota[leaf.quota]
        del usage.leaf_ids[leaf_id]
        if not usage.leaf_ids:
            del self._usage_by_quota[leaf.quota]
        node_id: str | None = leaf_id
        while node_id and not self._nodes[node_id].child_count:
            node = self._nodes.pop(node_id)
            self._add_bytes(usage, -len(node.data) - NODE_OVERHEAD_BYTES)
            node_id = node.parent_id
            if node_id:
                self._nodes[node_id].child_count -= 1
