"""What a deployment's replicas and a model's remote back ends share: trying another, and the cap on ejections."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

Target = TypeVar("Target")


class Attempts(Generic[Target]):
    """The targets that one request tries in turn. Each is picked only when the one before it has failed."""

    def __init__(self, pick: Callable[[list[Target]], Target | None], limit: int) -> None:
        """`pick` takes the targets tried so far, and returns `None` if no other can take the request."""
        self.tried: list[Target] = []
        self._pick = pick
        self._limit = limit

    @property
    def exhausted(self) -> bool:
        return len(self.tried) >= self._limit

    def __iter__(self) -> Iterator[Target]:
        return self

    def __next__(self) -> Target:
        target = None if self.exhausted else self._pick(self.tried)
        if target is None:
            raise StopIteration
        self.tried.append(target)
        return target


def may_eject(ejected: int, total: int, max_percent: float) -> bool:
    """Whether one more of `total` targets may be ejected. The first always may, or a small pool could eject none."""
    return ejected == 0 or 100 * (ejected + 1) <= max_percent * total
