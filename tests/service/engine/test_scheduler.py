import asyncio
import time
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sr_packs import RequestError
from sr_service.config.queue_limits import QueueLimits
from sr_service.engine.generation_scheduler import GenerationScheduler
from sr_service.engine.scheduler import Scheduler


@dataclass(eq=False)
class Row:
    tokens: int


class Bench:
    """A scheduler whose forward pass gives each row back, and fails on a row of 13 tokens."""

    def __init__(self, **limits):
        self.batches = []
        self.scheduler = Scheduler(self.forward, QueueLimits(**limits))

    async def forward(self, rows):
        self.batches.append([row.tokens for row in rows])
        await asyncio.sleep(0)
        if 13 in self.batches[-1]:
            raise RuntimeError("unlucky")
        return list(rows)

    async def call(self, *tokens, after=0, **options):
        rows = [Row(count) for count in tokens]
        with self.scheduler.admit(1):
            for _ in range(after):
                await asyncio.sleep(0)
            work = await self.scheduler.run(rows, **options)
        return work.outputs == rows


def together(*calls):
    async def run():
        return await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 20)

    return asyncio.run(run())


@given(
    st.lists(st.tuples(st.lists(st.integers(14, 300), max_size=6), st.integers(0, 9)), min_size=1, max_size=8),
    st.integers(1, 5),
    st.integers(1, 600),
    st.sampled_from([0, 60_000]),
)
def test_every_row_runs_once_within_the_budget_and_returns_to_its_call(calls, seqs, budget, window):
    bench = Bench(max_num_seqs=seqs, max_num_batched_tokens=budget, batch_window_ms=window)
    assert together(*(bench.call(*rows, after=after) for rows, after in calls)) == [True] * len(calls)
    assert sorted(n for batch in bench.batches for n in batch) == sorted(n for rows, _ in calls for n in rows)
    assert all(len(batch) == 1 or (len(batch) <= seqs and sum(batch) <= budget) for batch in bench.batches)
    assert bench.scheduler.jobs == 0


def test_a_lone_call_does_not_wait_for_the_window():
    assert together(Bench(batch_window_ms=3_600_000).call(10)) == [True]


@pytest.mark.parametrize(("window", "batches"), [(60_000, [[10, 20]]), (0, [[10], [20]])])
def test_the_window_waits_for_a_call_that_is_on_its_way(window, batches):
    bench = Bench(batch_window_ms=window)
    together(bench.call(10), bench.call(20, after=30))
    assert bench.batches == batches


def test_a_short_call_passes_a_long_one_between_passes():
    bench = Bench()

    async def later():
        while not bench.batches:
            await asyncio.sleep(0)
        await bench.call(10)

    together(bench.call(*[8000] * 9), later())
    assert 0 < bench.batches.index([10]) < 8


@pytest.mark.parametrize("limit", [{"max_queue": 2}, {"max_queued_tokens": 1500}])
def test_a_full_queue_refuses_and_recovers(limit):
    bench = Bench(**limit)
    *served, refused = together(*(bench.call(600) for _ in range(3)))
    assert (served, type(refused), refused.code) == ([True, True], RequestError, "overloaded")
    assert together(bench.call(5000)) == [True]


def test_a_failed_pass_fails_only_its_own_calls():
    failed, served = together((bench := Bench(max_num_seqs=1)).call(13, 14), bench.call(600))
    assert (str(failed), served, bench.batches) == ("unlucky", True, [[13], [600]])


def test_overdue_and_cancelled_rows_never_run():
    bench = Bench(max_num_seqs=1)

    async def leave():
        task = asyncio.ensure_future(bench.call(*[50] * 20))
        while [50] not in bench.batches:
            await asyncio.sleep(0)
        task.cancel()
        return await bench.call(9000)

    assert together(bench.call(7, deadline=time.monotonic()), leave()) == [False, True]
    assert bench.batches == [[50], [9000]]


def test_a_failed_step_spares_the_generations_that_were_waiting(model_of):
    model, failures = model_of("qwen3-chat"), [RuntimeError("a kernel failed")]

    async def step(batch, groups):
        deltas = batch.step(groups)
        if failures:
            raise failures.pop()
        return deltas

    async def generate(steps):
        job = model.job({"prompt": "a", "max_tokens": 3, "ignore_eos": True}, chat=False)
        return sum([len(delta.pieces) async for delta in steps.run(job.groups)])

    async def both():
        steps = GenerationScheduler(lambda: model.batch(max_slots=1), step, QueueLimits())
        return await asyncio.gather(generate(steps), generate(steps), return_exceptions=True)

    assert list(map(str, asyncio.run(both()))) == ["a kernel failed", "3"]
