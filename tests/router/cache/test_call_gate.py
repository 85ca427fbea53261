import asyncio

from sr_router.cache.call_gate import MAX_CONCURRENT_CALLS, CallGate


def run_burst(call_count, call_seconds, timeout_seconds):
    """Returns the number of calls that started, and the number that timed out."""
    started = []

    async def call(gate):
        async with gate.acquire(timeout_seconds):
            started.append(None)
            await asyncio.sleep(call_seconds)

    async def main():
        gate = CallGate()
        return await asyncio.gather(*(call(gate) for _ in range(call_count)), return_exceptions=True)

    outcomes = asyncio.run(main())
    return len(started), sum(isinstance(outcome, TimeoutError) for outcome in outcomes)


def test_queue_time_does_not_count_toward_the_timeout():
    call_count = 60 * MAX_CONCURRENT_CALLS
    assert run_burst(call_count, call_seconds=0.02, timeout_seconds=1) == (call_count, 0)


def test_timeout_fails_the_queued_calls_without_starting_them():
    assert run_burst(300, call_seconds=60, timeout_seconds=0.05) == (MAX_CONCURRENT_CALLS, 300)
