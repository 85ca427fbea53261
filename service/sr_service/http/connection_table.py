"""How many connections a process may hold, and which one goes when there are too many."""

import sys
from contextlib import suppress
from typing import Protocol

from sr_service.http.errors import ApiError

if sys.platform != "win32":
    import resource

_MAX_CONNECTIONS = 16_384
_RESERVED_DESCRIPTORS = 64  # For listening sockets, logs and the files of models.
_MIN_CONNECTIONS = 8
_MACOS_OPEN_MAX = 10_240  # macOS may refuse more than this, though it reports no hard limit.


class Evictable(Protocol):
    def evict(self, error: ApiError) -> None:
        """Close at once, and give the reason to a client that awaits a reply."""


class ConnectionTable:
    """The open connections of all of a process's ports, which share its descriptors."""

    def __init__(self, descriptors_each: int) -> None:
        """`descriptors_each` is how many a connection takes while its request is answered."""
        self._descriptors_each = descriptors_each
        self._open: set[Evictable] = set()
        # These two are used as ordered sets. The connection that has been quiet for longest is first.
        self._receiving: dict[Evictable, None] = {}
        self._idle: dict[Evictable, None] = {}
        self._raise_descriptor_limit()

    @property
    def limit(self) -> int:
        if sys.platform != "win32":
            descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            if descriptors != resource.RLIM_INFINITY:
                affordable = (descriptors - _RESERVED_DESCRIPTORS) // self._descriptors_each
                return min(max(affordable, _MIN_CONNECTIONS), _MAX_CONNECTIONS)
        return _MAX_CONNECTIONS

    def add(self, connection: Evictable) -> None:
        """If every other connection is being answered, the new one is itself evicted."""
        self._open.add(connection)
        self.mark_receiving(connection)
        limit = self.limit
        if len(self._open) <= limit:
            return
        # The larger group pays, so that a flood of one kind leaves the other kind alone.
        group = max(self._idle, self._receiving, key=len)
        oldest = next(iter(group))
        self.remove(oldest)
        message = f"the server is at its limit of {limit} connections; try again shortly"
        oldest.evict(ApiError(429, "overloaded", message))

    def remove(self, connection: Evictable) -> None:
        self._open.discard(connection)
        self.mark_busy(connection)

    def mark_busy(self, connection: Evictable) -> None:
        """A connection whose request is being answered is never evicted."""
        self._receiving.pop(connection, None)
        self._idle.pop(connection, None)

    def mark_receiving(self, connection: Evictable) -> None:
        self._move_to_end(connection, self._receiving)

    def mark_idle(self, connection: Evictable) -> None:
        self._move_to_end(connection, self._idle)

    def _move_to_end(self, connection: Evictable, group: dict[Evictable, None]) -> None:
        self.mark_busy(connection)
        if connection in self._open:
            group[connection] = None

    def _raise_descriptor_limit(self) -> None:
        """Refusing a request takes a connection too, and a burst may need more than the usual 1,024."""
        if sys.platform != "win32":
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            wanted = _MAX_CONNECTIONS * self._descriptors_each + _RESERVED_DESCRIPTORS
            for descriptors in (wanted, _MACOS_OPEN_MAX):
                with suppress(ValueError, OSError):
                    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, descriptors)), hard))
                    return
