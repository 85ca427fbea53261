"""The limiter and the circuit breaker, on a clock of the test's own, against plain logs of what they were asked."""

import random
import tracemalloc

import pytest

from sr_router.chat.caller import Caller
from sr_router.config.fallback import CircuitBreaker
from sr_router.config.ratelimit import UNIT_SECONDS, Limiter, LimitRule, Match, RateLimit
from sr_router.errors import RouterError
from sr_router.metrics import Metrics
from sr_router.routing.circuit_breaker import Circuit
from sr_router.routing.rate_limiter import RateLimiter


class Clock:
    now = 0

    def __call__(self):
        return self.now


def limits(*rules, fail_open=False):
    return RateLimit(fail_open, [Limiter("local-limiter", list(rules))])


def limiter_on(clock, **options):
    return RateLimiter(Metrics(dict), clock, **options)


def random_rule(rng, name):
    match = Match(
        user=rng.choice(["", "", "*", "ada"]),
        group=rng.choice(["", "", "free"]),
        model=rng.choice(["", "*", "a"]),
        api_key=rng.choice([None, None, "*", "k1"]),
    )
    return LimitRule(name, rng.choice(["second", "minute"]), match, rng.choice([0, 1, 5]), rng.choice([0, 30, 200]))


def ledgers_of(rules, caller, model, ledgers):
    """Each rule that applies, with the times, requests and tokens that it has counted for this caller."""
    for rule in rules:
        match = rule.match
        if match.user == "ada" != caller.user or match.model == "a" != model:
            continue
        if match.group and match.group not in caller.groups:
            continue
        if match.api_key and (not caller.key or match.api_key == "k1" != caller.key):
            continue
        who = (caller.key, match.user and caller.user) if match.api_key else caller.user
        yield rule, ledgers.setdefault((rule.name, who, model), [])


def used(rule, ledger, now):
    if ledger and now >= ledger[0][0] + UNIT_SECONDS[rule.unit]:
        ledger.clear()
    return sum(entry[1] for entry in ledger), sum(entry[2] for entry in ledger)


def waits(applying, tokens, now):
    """The seconds left of each window that has no room for the call."""
    for rule, ledger in applying:
        requests_used, tokens_used = used(rule, ledger, now)
        if 0 < rule.requests_per_unit <= requests_used or 0 < rule.tokens_per_unit < tokens_used + tokens:
            yield (ledger[0][0] if ledger else now) + UNIT_SECONDS[rule.unit] - now


@pytest.mark.parametrize("seed", range(30))
def test_it_admits_just_what_a_ledger_of_every_call_would(seed):
    rng, clock, ledgers = random.Random(seed), Clock(), {}
    rules = [random_rule(rng, f"rule{number}") for number in range(3)] + [LimitRule("all", requests_per_unit=4)]
    config, limiter = limits(*rules), limiter_on(clock)
    outcomes = set()
    for _ in range(400):
        clock.now += rng.choice([0, 0, 0, 1, 7])
        caller = Caller(rng.choice([None, "k1", "k2"]), rng.choice(["", "ada", "bo"]), rng.choice([(), ("free",)]))
        model, tokens, output = rng.choice("ab"), rng.randint(1, 30), rng.randint(0, 40)
        applying = list(ledgers_of(rules, caller, model, ledgers))
        wait = max(waits(applying, tokens, clock.now), default=None)
        outcomes.add(wait is None)
        if wait:
            with pytest.raises(RouterError) as refusal:
                limiter.charge(config, caller, model, tokens)
            assert (refusal.value.status, refusal.value.headers["retry-after"]) == (429, str(wait))
            continue
        limiter.charge(config, caller, model, tokens)
        limiter.charge_output(config, caller, model, output)
        for _, ledger in applying:
            ledger.append((clock.now, 1, tokens + output))
    assert outcomes == {True, False}


@pytest.mark.parametrize("fail_open", [False, True])
def test_a_full_table_forgives_nobody(fail_open):
    clock = Clock()
    config, limiter = (
        limits(LimitRule("r", requests_per_unit=1), fail_open=fail_open),
        limiter_on(clock, most_windows=2),
    )

    def outcome(user):
        try:
            limiter.charge(config, Caller(user=user), "a", 1)
        except RouterError as error:
            return error.code
        return "ok"

    stranger = "ok" if fail_open else "overloaded"
    assert [outcome(user) for user in "abcca"] == ["ok", "ok", stranger, stranger, "rate_limit_exceeded"]
    assert limiter.open_windows == 2
    clock.now = 60
    assert outcome("c") == "ok"
    assert limiter.open_windows == 1


def test_a_window_is_small_however_long_the_users_name():
    config, limiter = limits(LimitRule("r", requests_per_unit=1)), limiter_on(Clock())
    tracemalloc.start()
    for number in range(1000):
        limiter.charge(config, Caller(user=f"{number:>5000}"), "a", 1)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1000 * 300


@pytest.mark.parametrize("seed", range(30))
def test_a_circuit_opens_rests_and_probes_as_its_rules_say(seed):
    rng = random.Random(seed)
    rules = CircuitBreaker(rng.randint(1, 4), rng.randint(2, 9), rng.randint(1, 3))
    circuit, now = Circuit(), 0
    failures, probes = [], []  # The times of those since the last success, and since the last failure.
    refusals = 0
    for _ in range(500):
        now += rng.choice([0, 0, 1, 3])
        is_admitted = circuit.admit(rules, now)
        refusals += not is_admitted
        if len(failures) < rules.consecutive_failures:
            assert is_admitted
        elif now < failures[-1] + rules.cooldown_period:
            assert not is_admitted
        else:
            if probes and now >= probes[0] + rules.cooldown_period:
                probes = []  # They were lost.
            assert is_admitted == (len(probes) < rules.half_open_probes)
            probes += [now] * is_admitted
        outcome = rng.choice(["fails", "fails", "succeeds", "is lost", "is lost"]) if is_admitted else None
        if outcome == "fails":
            circuit.failed(now)
            failures, probes = [*failures, now], []
        elif outcome == "succeeds":
            circuit.succeeded()
            failures, probes = [], []
    assert refusals
