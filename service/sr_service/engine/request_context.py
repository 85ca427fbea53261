"""What a request has besides its JSON: its form parts, its deadline, and where its time went."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

Reply = dict[str, Any]

_SMALL_BYTES = 1024  # Tokenized in less time than it takes to hand them to a thread.
_PHASES = ("parse", "tokenize", "queue", "forward", "post", "serialize")


@dataclass
class RequestContext:
    """Goes with one request from its arrival to its reply. `seconds` adds up the time of each phase."""

    arrival: float = field(default_factory=time.monotonic)
    deadline: float = math.inf
    body_bytes: int = 0
    is_strict: bool = False  # The caller has no use for a reply in which an input failed.
    cache_partition: str = ""  # Requests share cache entries only if this is equal.
    parts: dict[str, bytes] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_PHASES, 0.0))

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.arrival

    @property
    def is_small(self) -> bool:
        return self.body_bytes <= _SMALL_BYTES

    def within(self, deadline_ms: float | None) -> Self:
        """The same request, with a deadline that counts from its arrival unless it has an earlier one."""
        if deadline_ms is None:
            return self
        return replace(self, deadline=min(self.deadline, self.arrival + deadline_ms / 1000))

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[name] += time.monotonic() - started
