"""The gate before a deployment: its slots, its queue and what overflows them."""

import asyncio
import random

import pytest

from sr_router.deployments.admission import Admission, AdmissionGate
from sr_router.errors import RouterError
from sr_router.metrics import Metrics


def gate_with(**rules):
    gate = AdmissionGate("judge", Metrics(dict))
    gate.configure(Admission(**rules))
    return gate


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


async def hold(gate, entered, name, leave):
    try:
        async with gate.slot():
            entered.append(name)
            await leave.wait()
    except RouterError as error:
        return error.status, error.headers


@pytest.mark.parametrize(
    ("on_overflow", "at_once", "in_all"),
    [("shed", [0], [0, 1]), ("wait", [0], [0, 1, 2]), ("fail_open", [0, 2], [0, 2, 1])],
)
def test_what_overflows_the_slots_and_the_queue(on_overflow, at_once, in_all):
    async def run():
        gate, entered, leave = gate_with(max_concurrency=1, max_queue=1, on_overflow=on_overflow), [], asyncio.Event()
        calls = asyncio.gather(*(hold(gate, entered, name, leave) for name in range(3)))
        await settle()
        assert entered == at_once
        leave.set()
        assert (await calls)[2] == ((429, {"retry-after": "1"}) if on_overflow == "shed" else None)
        assert (entered, gate.running) == (in_all, 0)

    asyncio.run(run())


def test_a_queue_timeout_refuses_and_a_wider_cap_admits():
    async def run():
        gate, entered, leave = gate_with(max_concurrency=1, max_queue=1, queue_timeout_ms=50), [], asyncio.Event()
        async with gate.slot():
            assert await hold(gate, entered, "late", leave) == (429, {"retry-after": "1"})
            waiting = asyncio.create_task(hold(gate, entered, "lucky", leave))
            await settle()
            gate.configure(Admission(max_concurrency=2))
            leave.set()
            await waiting
        assert entered == ["lucky"]

    asyncio.run(run())


@pytest.mark.parametrize("seed", range(20))
def test_callers_who_leave_at_any_moment_lose_no_slot_and_no_turn(seed):
    async def run():
        rng, gate, entered, calls = random.Random(seed), gate_with(max_concurrency=3, max_queue=5), [], []

        async def call(name, leave):
            must_queue = gate.running == 3
            await hold(gate, entered if must_queue else [], name, leave)

        for name in range(200):
            leave = asyncio.Event()
            calls.append((asyncio.create_task(call(name, leave)), leave))
            for _ in range(rng.randrange(3)):
                task, leave = rng.choice(calls[-12:])
                rng.choice([task.cancel, leave.set])()
                if rng.random() < 0.5:
                    await asyncio.sleep(0)
            assert gate.running <= 3
            assert gate.queued <= 5
            assert gate.running == 3 or not gate.queued
        for _, leave in calls:
            leave.set()
        await asyncio.gather(*(task for task, _ in calls), return_exceptions=True)
        assert entered
        assert entered == sorted(entered)
        assert (gate.running, gate.queued) == (0, 0)

    asyncio.run(run())
