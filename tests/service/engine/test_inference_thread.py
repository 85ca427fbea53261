"""The one thread that runs every pass."""

import asyncio
from threading import Event

import pytest

from sr_service.engine.inference_thread import InferenceThread


def test_work_takes_turns_and_cancelled_work_is_dropped():
    thread = InferenceThread()
    gate = Event()
    ran = []

    async def run():
        first = thread.run(gate.wait)
        later = {name: thread.run(lambda name=name: ran.append(name)) for name in "abc"}
        later["b"].cancel()
        gate.set()
        await asyncio.gather(first, later["a"], later["c"])

    asyncio.run(run())
    assert ran == ["a", "c"]


def test_the_thread_outlives_a_failure_and_a_closed_loop():
    thread = InferenceThread()
    gate = Event()

    async def leave():
        thread.run(gate.wait)

    async def run():
        with pytest.raises(ZeroDivisionError):
            await thread.run(lambda: 1 / 0)
        return await thread.run(lambda: "answered")

    asyncio.run(leave())
    gate.set()
    assert asyncio.run(asyncio.wait_for(run(), 30)) == "answered"
