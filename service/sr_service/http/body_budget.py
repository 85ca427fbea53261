"""The bytes that the bodies of all requests in flight may take."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sr_packs.errors import RequestError

BODIES_AT_ONCE = 8  # Of the largest size.

_ALWAYS_HELD = 2**16  # Slow senders of large bodies must not shut out small ones.


class BodyBudget:
    """One process's count of those bytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._total = 0

    @contextmanager
    def holding(self) -> Iterator[Callable[[int], None]]:
        """Gives one request the `hold` of `bodies.read`. Its bytes count until the block ends."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._total += size
            if self._total > self._limit and held > _ALWAYS_HELD:
                message = f"too many large bodies are in flight, over {self._limit} bytes in all; try again shortly"
                raise RequestError(message, code="overloaded")

        try:
            yield hold
        finally:
            self._total -= held
