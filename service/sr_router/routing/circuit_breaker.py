"""The circuit breaker: a model that keeps failing is left alone for a while, and then probed."""

from sr_router.config.fallback import CircuitBreaker


class Circuit:
    """One provider model's failures in a row. Each call brings the rules, because recipes may differ in them."""

    def __init__(self) -> None:
        self._failures = 0
        self._since = 0.0  # The last failure, or the start of the last round of probes.
        self._probes_left = 0

    def is_open(self, rules: CircuitBreaker) -> bool:
        return self._failures >= rules.consecutive_failures

    def can_admit(self, rules: CircuitBreaker, now: float) -> bool:
        """Whether `admit` would succeed. It uses no probe."""
        return not self.is_open(rules) or self._probes_left > 0 or now >= self._since + rules.cooldown_period

    def admit(self, rules: CircuitBreaker, now: float) -> bool:
        """An open circuit admits a round of probes after each cooldown, so a probe that is lost cannot jam it."""
        if not self.is_open(rules):
            return True
        if now >= self._since + rules.cooldown_period:
            self._since = now
            self._probes_left = rules.half_open_probes
        if not self._probes_left:
            return False
        self._probes_left -= 1
        return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self, now: float) -> None:
        self._failures += 1
        self._since = now
        self._probes_left = 0
