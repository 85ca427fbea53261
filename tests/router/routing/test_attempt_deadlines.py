"""The default attempt timeout, which is too long to wait for through a server."""

import time
from collections import defaultdict
from types import SimpleNamespace

import pytest

from sr_router.config.fallback import Fallback
from sr_router.config.recipes import ModelRef
from sr_router.routing.circuit_breaker import Circuit
from sr_router.routing.fallback import Chain


def test_default_timeout_does_not_apply_to_the_last_attempt():
    ranked = [ModelRef(model=name) for name in "ab"]
    models = defaultdict(lambda: SimpleNamespace(context_window_size=None))
    router = SimpleNamespace(circuits=defaultdict(Circuit), table=SimpleNamespace(models=models))
    context = SimpleNamespace(route=SimpleNamespace(fallback=Fallback(enabled=True)), ranked=ranked)
    start_time = time.monotonic()
    chain = Chain(router, context, request_deadline=start_time + 300)
    timeouts = [chain.compute_deadlines().first_output - start_time for ref in chain if chain.begin_attempt(ref.model)]
    assert timeouts == pytest.approx([60, 300], abs=1)
