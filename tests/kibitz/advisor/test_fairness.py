"""The scheduler's and the event loop's division of time, on a clock that only the work itself advances."""

import asyncio
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kibitz import Advisor, GoView, Request
from kibitz.advisor import admission
from kibitz.advisor.deadlines import NO_DEADLINES
from kibitz.advisor.fair_share import MAX_IDLE_CREDIT_SECONDS, REVIEW_CAPACITY_FRACTION
from kibitz.advisor.job import VersionedAgent
from kibitz.advisor.scheduler import MAX_STEP_COST, Scheduler
from kibitz.advisor.step_limit import TARGET_STEP_SECONDS, StepLimit
from kibitz.advisor.time_slicing import (
    SLICE_SECONDS,
    call_in_time_slice,
    collect_in_time_slices,
    defer_slices,
)
from kibitz.games.go.model import GoModel
from kibitz.search.inference import InferenceRequest
from tests.support.doudizhu_positions import make_example_view


class Simulation:
    """Real jobs whose agents never finish, and whose inference takes a given time per row."""

    def __init__(self):
        self.now, self.seconds_used, self.step_seconds = 0.0, Counter(), []
        self.scheduler, self.jobs = Scheduler(), []
        self.latency_seconds = 0.0

    def add_jobs(self, tenant, count, *, review=False, row_seconds=0.001, rows_per_request=1):
        def run_inference(rows):
            self.now += self.latency_seconds + row_seconds * len(rows)
            self.seconds_used[tenant, review] += row_seconds * len(rows)
            return rows

        def run_agent(_):
            while True:
                yield InferenceRequest(
                    run_inference, np.zeros((rows_per_request, 1), np.int64), rows_per_request
                )

        for _ in range(count):
            job = admission.admit_request(Request(make_example_view(), review=review), self.now)
            job.tenant = tenant
            job.set_deadlines(NO_DEADLINES)
            job.start(VersionedAgent(run_agent, f"model of {row_seconds}"))
            self.jobs.append(job)

    def run_step(self):
        started_at, self.jobs = self.now, self.scheduler.run_step(self.jobs)
        self.step_seconds.append(self.now - started_at)

    def run_for(self, seconds):
        """Run steps for `seconds`, and return the fraction of the time used by each (tenant, review)."""
        self.seconds_used.clear()
        end_time = self.now + seconds
        while self.now < end_time:
            self.run_step()
        return {
            key: used_seconds / self.seconds_used.total() for key, used_seconds in self.seconds_used.items()
        }


@pytest.fixture
def simulation(monkeypatch):
    state = Simulation()
    monkeypatch.setattr(time, "perf_counter", lambda: state.now)
    return state


@pytest.mark.parametrize("review", [False, True])
def test_scheduler_divides_time_equally_between_tenants(simulation, review):
    simulation.add_jobs("many", 300, review=review)
    simulation.run_for(1)
    simulation.add_jobs("one", 1, review=review)
    simulation.add_jobs("expensive", 3, review=review, row_seconds=0.004)
    assert list(simulation.run_for(5).values()) == pytest.approx([1 / 3] * 3, abs=0.02)


def test_scheduler_serves_new_tenant_first_for_a_limited_burst(simulation):
    simulation.add_jobs("heavy", 300)
    simulation.add_jobs("heavy", 30, review=True)
    simulation.run_for(5)
    simulation.add_jobs("light", 1)
    assert ("heavy", False) not in simulation.run_for(MAX_IDLE_CREDIT_SECONDS / 2)
    assert ("heavy", False) in simulation.run_for(2 * MAX_IDLE_CREDIT_SECONDS)


@pytest.mark.parametrize("live_tenants", [["reviewer"], ["a"], ["a", "b", "c", "d", "e"]])
def test_scheduler_guarantees_review_fraction_under_live_load(simulation, live_tenants):
    for tenant in live_tenants:
        simulation.add_jobs(tenant, 20)
    simulation.add_jobs("reviewer", 2, review=True, row_seconds=0.003)
    assert simulation.run_for(3)["reviewer", True] == pytest.approx(REVIEW_CAPACITY_FRACTION, abs=0.01)


def test_scheduler_does_not_interrupt_occasional_live_move_for_reviews(simulation):
    simulation.add_jobs("a", 20, review=True)
    simulation.run_for(1)
    simulation.add_jobs("a", 1)
    assert simulation.run_for(0.02) == {("a", False): 1}


def test_scheduler_batches_tenants_with_equal_usage(simulation):
    for tenant in "abcde":
        simulation.add_jobs(tenant, 1)
    simulation.run_step()
    assert len(simulation.seconds_used) == 5


@pytest.mark.parametrize("row_seconds", [0.0001, 0.001, 0.006, 0.1])
def test_scheduler_limits_step_by_measured_time(simulation, row_seconds):
    simulation.add_jobs("a", 300, row_seconds=row_seconds)
    for _ in range(20):
        simulation.run_step()
    limit_seconds = max(TARGET_STEP_SECONDS, 2 * row_seconds)
    assert max(simulation.step_seconds[1:]) <= 1.001 * limit_seconds + 2 * row_seconds
    assert simulation.step_seconds[-1] >= 0.49 * limit_seconds


@pytest.mark.parametrize("rows_per_request", [1, 16])
def test_scheduler_keeps_full_steps_when_latency_exceeds_target(simulation, rows_per_request):
    simulation.latency_seconds = 3 * TARGET_STEP_SECONDS
    simulation.add_jobs("a", MAX_STEP_COST, row_seconds=1e-6, rows_per_request=rows_per_request)
    simulation.run_for(2)
    assert simulation.step_seconds[-1] == pytest.approx(simulation.latency_seconds + 1e-6 * MAX_STEP_COST)


@example(TARGET_STEP_SECONDS, 1.0)
@given(st.floats(0, 0.2), st.floats(0.02, 60))
def test_step_limit_recovers_from_stall_despite_constant_latency(latency_seconds, stall_seconds):
    limit = StepLimit(MAX_STEP_COST)
    limit.record_step(MAX_STEP_COST, MAX_STEP_COST, stall_seconds)
    for _ in range(400):
        row_count = min(max(int(limit.max_cost), 1), MAX_STEP_COST)
        limit.record_step(row_count, row_count, latency_seconds)
    assert limit.max_cost >= MAX_STEP_COST


def test_go_answer_is_unchanged_when_inference_requests_are_split(monkeypatch):
    advisor, row_counts, score_moves = Advisor(games=["go"]), [], GoModel.score_moves
    request = Request(GoView(size=9, moves=["E5"]), effort=48, seed=1, candidate_count=5)

    def count_rows(model, views):
        row_counts.append(len(views))
        return score_moves(model, views)

    monkeypatch.setattr(GoModel, "score_moves", count_rows)
    monkeypatch.setattr(time, "perf_counter", iter(np.arange(0, 1, 1e-6).tolist()).__next__)
    expected = advisor.decide(request)
    assert max(row_counts) > 3
    monkeypatch.setattr(StepLimit, "record_step", lambda limit, *_, **__: setattr(limit, "max_cost", 0))
    advisor.decide(request)
    row_counts.clear()
    assert advisor.decide(request) == expected
    assert max(row_counts) == 1


@pytest.mark.parametrize(("call_count", "item_count"), [(5, 256), (1000, 1)])
@pytest.mark.parametrize("item_seconds", [0.001, 0.05])
def test_time_slices_bound_other_tenants_wait(simulation, call_count, item_count, item_seconds):
    def process_item(item):
        simulation.now += item_seconds
        return item

    async def run_scenario():
        calls = (
            collect_in_time_slices("heavy", map(process_item, range(item_count))) for _ in range(call_count)
        )
        heavy_calls = asyncio.gather(*calls)
        for _ in range(8):  # the loop iterations of one request
            await asyncio.sleep(0)
            await call_in_time_slice("light", str, 0)
        return simulation.now, await heavy_calls

    wait_seconds, results = asyncio.run(run_scenario())
    assert wait_seconds <= 9 * SLICE_SECONDS + item_seconds
    assert results == [list(range(item_count))] * call_count


def test_time_slices_propagate_errors_and_skip_cancelled_work(simulation):
    processed_items = []

    def process_item(item):
        simulation.now += SLICE_SECONDS
        processed_items.append(item)
        return 1 / item

    async def run_scenario():
        cancelled_task = asyncio.create_task(collect_in_time_slices("a", map(process_item, [1, 2, 3])))
        await asyncio.sleep(0)
        cancelled_task.cancel()
        with pytest.raises(ZeroDivisionError):
            await collect_in_time_slices("a", map(process_item, [4, 0]))
        return await call_in_time_slice("a", process_item, 5)

    assert (asyncio.run(run_scenario()), processed_items) == (0.2, [1, 4, 0, 5])


@pytest.mark.parametrize("is_deferred", [False, True])
def test_deferred_slices_yield_to_io_and_still_finish(simulation, is_deferred):
    events = []

    def process_item(_):
        simulation.now += SLICE_SECONDS
        events.append("slice")

    async def run_scenario():
        loop = asyncio.get_running_loop()
        loop.time = lambda: simulation.now
        work_task = asyncio.create_task(collect_in_time_slices("a", map(process_item, range(10))))
        while not work_task.done():
            simulation.now += SLICE_SECONDS / 10
            events.append("io")
            if is_deferred:
                defer_slices()
            await asyncio.sleep(0)

    asyncio.run(run_scenario())
    assert events.count("slice") == 10
    assert (events.count("io") > 100) == is_deferred
