"""The interface of a response store.

A store is a forest of reference-counted nodes. Each input item is a node whose parent is the item before it, and a
response is a leaf under its last input item. Conversations with a common prefix share its nodes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

NODE_OVERHEAD_BYTES = 400  # Charged for each node besides its data, so that tiny items cannot exceed a byte limit.


class StoreError(Exception):
    """The store cannot be reached. It is no `RouterError`, so that it is never taken for a back end's failure."""


class Node(NamedTuple):
    id: str  # It determines the node's ancestors and its quota.
    data: bytes


class ResponseStore(Protocol):
    """Expired responses are removed first. Past a limit, a quota's oldest are evicted, but never the one being put."""

    async def get(self, leaf_id: str) -> list[bytes]:
        """The data of each node from the root to the leaf, or an empty list if there is no such response."""

    async def put(self, quota: str, path: Sequence[Node]) -> None:
        """Store `path`, from its root to its leaf, and charge `quota` for the nodes that are new."""

    async def delete(self, leaf_id: str) -> None:
        """Remove a response, and the ancestors that no other response has."""

    async def close(self) -> None: ...
