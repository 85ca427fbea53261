"""Who sent a request."""

import hmac
import secrets
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass

from sr_service.http.cache_partition import PARTITION_HEADER

# Keys the digest, so that a backend can neither test guesses of an API key nor compute another caller's partition.
_PARTITION_SECRET = secrets.token_bytes(32)

# The cache partition of the request being served. It is empty for an anonymous caller.
current_partition: ContextVar[str] = ContextVar("current_partition", default="")


@dataclass(frozen=True, repr=False)  # It holds a key.
class Caller:
    key: str | None = None
    user: str = ""
    groups: Collection[str] = ()

    @property
    def cache_partition(self) -> str:
        if not (self.key or self.user):
            return ""
        return hmac.digest(_PARTITION_SECRET, ascii((self.key, self.user)).encode(), "sha256").hex()


ANONYMOUS = Caller()


def get_partition_headers() -> dict[str, str]:
    """The headers that confine a worker or backend call to the current caller's cache partition."""
    partition = current_partition.get()
    return {PARTITION_HEADER: partition} if partition else {}
