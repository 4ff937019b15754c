"""Steps that wait for a remote call, which is a future that the test resolves."""

import asyncio
import contextlib
import math
import queue
from concurrent.futures import Future

import numpy as np
import pytest

from kibitz import Request
from kibitz.advisor import admission, pipelining
from kibitz.advisor.deadlines import Deadlines
from kibitz.advisor.engine import LocalEngine
from kibitz.advisor.job import VersionedAgent
from kibitz.advisor.pipelining import (
    MAX_SUSPENDED_STEPS,
    PipelinedScheduler,
    get_remaining_step_seconds,
    offload_blocking_call,
)
from kibitz.advisor.routing import ModelRouter, ModelRoutes
from kibitz.advisor.scheduler import MAX_STEP_COST
from kibitz.errors import UnavailableError
from kibitz.search.inference import request_inference
from tests.support.clock import ManualClock
from tests.support.doudizhu_positions import make_example_view
from tests.support.waiting import TEST_TIMEOUT_SECONDS


class Pipeline:
    """A scheduler whose jobs each send one number to a local or a remote function that negates it."""

    def __init__(self):
        self.clock, self.jobs, self.results = ManualClock(), [], {}
        self.scheduler = PipelinedScheduler(clock=self.clock)
        self.remote_calls, self.remote_batches, self.remaining_seconds = [], [], []

    def start_remote_call(self, function):
        self.remote_calls.append((future := Future(), function))
        return future

    def finish_remote_call(self, index, error=None):
        future, function = self.remote_calls[index]
        if error:
            future.set_exception(error)
        else:
            future.set_result(function())
        self.run_until_blocked()

    def run_locally(self, rows):
        return -rows

    def run_remotely(self, rows):
        self.remote_batches.append(rows.tolist())
        self.remaining_seconds.append(get_remaining_step_seconds())
        return offload_blocking_call(lambda: -rows)

    def add_job(self, number, function, tenant="", deadline=math.inf):
        def run_agent(_):
            (self.results[number],) = yield from request_inference(function, np.array([number]))

        job = admission.admit_request(Request(make_example_view()), self.clock.now)
        job.tenant = tenant
        job.set_deadlines(Deadlines(deadline, deadline, deadline))
        job.start(VersionedAgent(run_agent, "model"))
        self.jobs.append(job)
        return job

    def run_until_blocked(self):
        self.jobs = self.scheduler.run_step(self.jobs)
        while self.jobs and not self.scheduler.is_blocked:
            self.jobs = self.scheduler.run_step(self.jobs)

    def run_job(self, *arguments, **options):
        job = self.add_job(*arguments, **options)
        self.run_until_blocked()
        return job


@pytest.fixture
def pipeline(monkeypatch):
    pipeline = Pipeline()
    monkeypatch.setattr(pipelining, "start_in_background", pipeline.start_remote_call)
    return pipeline


def test_remote_calls_overlap_and_finish_in_any_order(pipeline):
    pipeline.run_job(1, pipeline.run_remotely)
    pipeline.run_job(2, pipeline.run_remotely)
    pipeline.finish_remote_call(1)
    assert pipeline.results == {2: -2}
    pipeline.finish_remote_call(0)
    assert (pipeline.results, pipeline.jobs) == ({1: -1, 2: -2}, [])


def test_frozen_server_delays_only_the_jobs_that_wait_for_it(pipeline):
    for number in range(1, 10):
        pipeline.run_job(number, pipeline.run_remotely)
    pipeline.run_job(10, pipeline.run_locally)
    pipeline.run_job(11, pipeline.run_remotely, tenant="other")
    pipeline.finish_remote_call(-1)
    assert pipeline.results == {10: -10, 11: -11}


def test_local_request_does_not_share_a_step_with_a_remote_one(pipeline):
    pipeline.add_job(1, pipeline.run_remotely)
    pipeline.run_job(2, pipeline.run_locally)
    assert pipeline.results == {2: -2}


def test_requests_beyond_the_suspended_step_limit_share_the_next_batch(pipeline):
    for number in range(MAX_SUSPENDED_STEPS + 2):
        pipeline.run_job(number, pipeline.run_remotely)
    assert pipeline.remote_batches == [[number] for number in range(MAX_SUSPENDED_STEPS)]
    pipeline.finish_remote_call(0)
    assert pipeline.remote_batches[MAX_SUSPENDED_STEPS:] == [[MAX_SUSPENDED_STEPS, MAX_SUSPENDED_STEPS + 1]]


def test_failed_remote_call_stops_its_jobs_and_keeps_the_batch_size(pipeline):
    failed_job = pipeline.run_job(-1, pipeline.run_remotely)
    for number in range(2):
        pipeline.add_job(number, pipeline.run_remotely)
    pipeline.run_until_blocked()
    pipeline.clock.now += 2
    pipeline.finish_remote_call(1, UnavailableError("injected"))
    assert (pipeline.results, pipeline.jobs) == ({}, [failed_job])
    for number in range(MAX_STEP_COST):
        pipeline.add_job(number, pipeline.run_remotely)
    pipeline.run_until_blocked()
    assert len(pipeline.remote_batches[-1]) == MAX_STEP_COST


def test_remaining_step_time_follows_the_latest_deadline_of_the_batch(pipeline):
    pipeline.clock.now = 1
    pipeline.add_job(1, pipeline.run_remotely, deadline=1.02)
    pipeline.run_job(2, pipeline.run_remotely, deadline=1.05)
    assert pipeline.remaining_seconds == [pytest.approx(0.05)]
    assert get_remaining_step_seconds() == math.inf


def test_engine_answers_other_calls_while_one_waits_for_a_worker_thread():
    remote_results, results = queue.SimpleQueue(), []

    def run_remotely(_):
        return offload_blocking_call(lambda: remote_results.get(timeout=TEST_TIMEOUT_SECONDS))

    def run_agent(context):
        function = run_remotely if context.seed else np.negative
        results.extend((yield from request_inference(function, np.array([1]))))

    async def execute_job(engine, seed):
        request = Request(make_example_view(), effort=1, seed=seed)
        await engine.execute_jobs([admission.admit_request(request, engine.deadline_policy.clock())])

    async def run_scenario(engine):
        remote_task = asyncio.create_task(execute_job(engine, seed=1))
        await asyncio.sleep(0)
        await execute_job(engine, seed=0)
        remote_results.put([2])
        await remote_task

    router = ModelRouter()
    router.routes["doudizhu"] = ModelRoutes(VersionedAgent(run_agent, "model"))
    with contextlib.closing(LocalEngine(router, scheduler_type=PipelinedScheduler)) as engine:
        asyncio.run(run_scenario(engine))
    assert results == [-1, 2]
