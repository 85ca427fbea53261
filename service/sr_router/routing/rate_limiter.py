"""The local rate limiter: requests and tokens counted in fixed windows, each opened by its first call."""

import hashlib
import hmac
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sr_router.chat.caller import Caller
from sr_router.config.ratelimit import ANY, UNIT_SECONDS, LimitRule, RateLimit
from sr_router.errors import RouterError
from sr_router.metrics import Metrics

_MOST_WINDOWS = 100_000  # About 30 MB.


@dataclass(slots=True)
class _Window:
    ends: float
    requests: int = 0
    tokens: int = 0


@dataclass(frozen=True)
class _Counter:
    """One rule's count of one caller on one model."""

    rule: LimitRule
    digest: bytes  # So that no key is kept, and a long name takes no more room than a short one.


@dataclass(frozen=True)
class Quota:
    """Where a caller stands with one limit of one rule."""

    rule: LimitRule
    kind: Literal["requests", "tokens"]
    limit: int
    remaining: int  # Negative if a reply's tokens overran the limit.
    seconds_left: float

    @property
    def headers(self) -> dict[str, str]:
        return {
            "x-ratelimit-limit": str(self.limit),
            "x-ratelimit-remaining": str(max(self.remaining, 0)),
            "x-ratelimit-reset": str(math.ceil(time.time() + self.seconds_left)),
        }


class RateLimitError(RouterError):
    def __init__(self, quota: Quota, cost: int) -> None:
        limit = f"the limit of {quota.limit} {quota.kind} per {quota.rule.unit} ({quota.rule.name})"
        self._quota = quota
        self.retry_seconds = max(math.ceil(quota.seconds_left), 1)
        message = f"{limit} is reached; try again in {self.retry_seconds} s"
        if cost > quota.limit:
            message = f"the request has about {cost} tokens, more than {limit}; shorten it"
        super().__init__(429, "rate_limit_exceeded", message)

    @property
    def headers(self) -> dict[str, str]:
        return {"retry-after": str(self.retry_seconds), **self._quota.headers}


class RateLimiter:
    """Lasts across reloads: each call brings the rules, and a rule keeps its counts while its name and unit stay."""

    def __init__(
        self, metrics: Metrics, clock: Callable[[], float] = time.monotonic, most_windows: int = _MOST_WINDOWS
    ) -> None:
        self._metrics = metrics
        self._clock = clock
        self._most_windows = most_windows
        # Windows of one unit end in the order in which they opened, so the ended ones are always at the front.
        self._windows: dict[str, OrderedDict[bytes, _Window]] = {unit: OrderedDict() for unit in UNIT_SECONDS}

    @property
    def open_windows(self) -> int:
        return sum(map(len, self._windows.values()))

    def charge(self, config: RateLimit, caller: Caller, model: str, tokens: int) -> Quota | None:
        """Count a request and its input. Returns the quota nearest its end, or `None` if no rule matches.

        Raises `RouterError` if any rule refuses, and then none of them counts the request.
        """
        counters = _counters(config, caller, model)
        if not counters:
            return None
        now = self._forget_ended()
        costs = {"requests": 1, "tokens": tokens}
        # Even a request of no tokens needs one to be left, since its reply will have some.
        spent = [quota for quota in self._quotas(counters, now) if quota.remaining < max(costs[quota.kind], 1)]
        if spent:
            longest = max(spent, key=lambda quota: (costs[quota.kind] > quota.limit, quota.seconds_left))
            self._metrics.rate_limited.labels(longest.rule.name, longest.kind).inc()
            raise RateLimitError(longest, costs[longest.kind])
        if not (config.fail_open or self._has_room_for(counters)):
            self._metrics.rate_limited.labels(counters[0].rule.name, "callers").inc()
            raise RouterError(429, "overloaded", "the rate limiter counts as many callers as it can; try again shortly")
        self._add(counters, now, requests=1, tokens=tokens)
        return min(self._quotas(counters, now), key=lambda quota: quota.remaining / quota.limit)

    def charge_output(self, config: RateLimit, caller: Caller, model: str, tokens: int) -> None:
        """The reply has been given, so this refuses nothing. The caller's next request pays."""
        counters = [counter for counter in _counters(config, caller, model) if counter.rule.tokens_per_unit]
        if counters and tokens > 0:
            self._add(counters, self._forget_ended(), requests=0, tokens=tokens)

    def _forget_ended(self) -> float:
        """Returns the time."""
        now = self._clock()
        for windows in self._windows.values():
            while windows and next(iter(windows.values())).ends <= now:
                windows.popitem(last=False)
        return now

    def _window(self, counter: _Counter, now: float) -> _Window:
        """The open one, or else one that is not yet kept."""
        unit = counter.rule.unit
        return self._windows[unit].get(counter.digest) or _Window(now + UNIT_SECONDS[unit])

    def _quotas(self, counters: list[_Counter], now: float) -> list[Quota]:
        quotas = []
        for counter in counters:
            rule = counter.rule
            window = self._window(counter, now)
            seconds_left = min(window.ends - now, UNIT_SECONDS[rule.unit])  # Rounding must not add a second.
            if limit := rule.requests_per_unit:
                quotas.append(Quota(rule, "requests", limit, limit - window.requests, seconds_left))
            if limit := rule.tokens_per_unit:
                quotas.append(Quota(rule, "tokens", limit, limit - window.tokens, seconds_left))
        return quotas

    def _has_room_for(self, counters: list[_Counter]) -> bool:
        """An open window is never dropped to make room, since that would forgive its caller."""
        new = sum(counter.digest not in self._windows[counter.rule.unit] for counter in counters)
        return self.open_windows + new <= self._most_windows

    def _add(self, counters: list[_Counter], now: float, requests: int, tokens: int) -> None:
        for counter in counters:
            if self._has_room_for([counter]):
                window = self._windows[counter.rule.unit].setdefault(counter.digest, self._window(counter, now))
                window.requests += requests
                window.tokens += tokens


def _counters(config: RateLimit, caller: Caller, model: str) -> list[_Counter]:
    limiting = [rule for rule in config.rules if rule.requests_per_unit or rule.tokens_per_unit]
    return [_Counter(rule, _digest(rule, caller, model)) for rule in limiting if _matches(rule, caller, model)]


def _matches(rule: LimitRule, caller: Caller, model: str) -> bool:
    match = rule.match
    return (
        match.user in (*ANY, caller.user)
        and match.group in (*ANY, *caller.groups)
        and match.model in (*ANY, model)
        and _matches_key(match.api_key, caller.key)
    )


def _matches_key(wanted: str | None, key: str | None) -> bool:
    if wanted is None:
        return True
    if key is None:
        return False
    return wanted == "*" or hmac.compare_digest(wanted.encode(), key.encode())


def _digest(rule: LimitRule, caller: Caller, model: str) -> bytes:
    key = caller.key if rule.match.api_key else None
    # A key's users share its count, unless the rule speaks of users too.
    user = caller.user if rule.match.user or not key else None
    return hashlib.blake2b(ascii((rule.name, key, user, model)).encode(), digest_size=16).digest()
