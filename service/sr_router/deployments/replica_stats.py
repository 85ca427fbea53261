"""A replica's record in its pool: its load, its backoff after a failure, and its ejection for timeouts."""

import math
from dataclasses import dataclass

from sr_router.deployments.config import OutlierDetection
from sr_router.deployments.failover import may_eject

_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 3.2


@dataclass(eq=False)
class ReplicaStats:
    """What the pool reads to pick a replica or to eject it. Times are those of `time.monotonic`."""

    calls: int = 0
    outstanding_bytes: int = 0
    picked: int = 0  # When, in the pool's count of calls.
    answered_at: float = -math.inf
    backoff_until: float = -math.inf  # Until then it is picked last.
    ejected_until: float | None = None
    _backoff: float = _FIRST_BACKOFF_SECONDS
    _timeouts: int = 0
    _timeouts_since: float = 0
    _ejections: int = 0

    def succeeded(self, now: float) -> None:
        self.answered_at = now
        self.backoff_until = -math.inf
        self.ejected_until = None
        self._backoff = _FIRST_BACKOFF_SECONDS
        self._timeouts = 0
        self._ejections = 0

    def failed(self, now: float) -> None:
        self.backoff_until = now + self._backoff
        self._backoff = min(2 * self._backoff, _MAX_BACKOFF_SECONDS)

    def timed_out(
        self,
        started: float,
        now: float,
        others: "list[ReplicaStats]",
        ready: "list[ReplicaStats]",
        rules: OutlierDetection,
    ) -> bool:
        """Whether that ejects it. `ready` are those among `others` that could take its calls."""
        self.failed(now)
        if self._timeouts == 0:
            self._timeouts_since = started
        self._timeouts += 1
        # The count stays up after a cooldown, so one more timeout ejects it again.
        if self.ejected_until or not 0 < rules.consecutive_timeouts <= self._timeouts:
            return False
        # If nobody else has answered either, the calls are slow and the replica is not.
        if not any(other.answered_at >= self._timeouts_since for other in ready):
            return False
        ejected = [other for other in others if other.ejected_until is not None]
        if not may_eject(len(ejected), len(others) + 1, rules.max_ejection_percent):
            return False
        self.ejected_until = now + rules.seconds(self._ejections)
        self._ejections += 1
        return True
