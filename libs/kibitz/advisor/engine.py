"""Runs the scheduler on its own thread, so that inference and search never block an event loop."""

import asyncio
import contextlib
import itertools
import threading
import time
from typing import NamedTuple

from kibitz.advisor.batching import BatchQueue, resolve_futures, wait_for_future
from kibitz.advisor.deadlines import DEFAULT_DEADLINE_POLICY, Clock, DeadlinePolicy
from kibitz.advisor.job import Job
from kibitz.advisor.load_monitor import LoadMonitor
from kibitz.advisor.routing import ModelRouter
from kibitz.advisor.scheduler import Scheduler, StepHook
from kibitz.levels import Level

BATCH_WINDOW_SECONDS = 0.003


class JobGroup(NamedTuple):
    """The jobs of one call, and the future that is resolved when they have all finished."""

    jobs: list[Job]
    future: asyncio.Future[None]

    async def wait(self, clock: Clock) -> None:
        """Wait for `future` until the latest fallback deadline, and then abort the jobs that remain."""
        timeout_seconds = max([job.deadlines.fallback for job in self.jobs]) - clock()
        try:
            await wait_for_future(self.future, timeout_seconds, None)
        finally:
            for job in self.jobs:
                job.is_aborted = True


class LocalEngine:
    """An `Engine` that runs the agents in this process. It serves one event loop at a time."""

    def __init__(
        self,
        router: ModelRouter,
        step_hook: StepHook = contextlib.nullcontext,
        deadline_policy: DeadlinePolicy = DEFAULT_DEADLINE_POLICY,
        scheduler_type: type[Scheduler] = Scheduler,
    ) -> None:
        self.deadline_policy, self._clock = deadline_policy, deadline_policy.clock
        self._router, self._scheduler = router, scheduler_type(step_hook, self._clock)
        self._input_queue = BatchQueue[JobGroup]()
        self._scheduler.on_unblocked = self._input_queue.wake
        self._load_monitor, self._live_call_count, self._last_batch_at = LoadMonitor(), 0, 0.0
        threading.Thread(target=self._run_scheduler, name="kibitz-scheduler", daemon=True).start()

    async def execute_jobs(self, jobs: list[Job]) -> None:
        """Return when `jobs` have finished or timed out, even if an inference call blocks the thread."""
        now, is_live, policy = self._clock(), not jobs[0].request.review, self.deadline_policy
        load = self._load_monitor
        load.record_arrival(now, is_overlapping=bool(self._live_call_count))
        is_concurrent = now < load.concurrent_until
        for job in jobs:
            if job.request.level == Level.EXPERT:
                if is_concurrent:
                    job.agent_context.is_under_load = True
                    job.set_deadlines(policy.apply_concurrency_margin(job.deadlines, load.lag_seconds))
                job.agent_context.search_deadline = policy.get_refinement_deadline(
                    job.deadlines, load.overlap_fraction if is_concurrent else 0.0
                )
        self._router.start_jobs(jobs)
        group = JobGroup(jobs, asyncio.get_running_loop().create_future())
        self._input_queue.put(group)
        self._live_call_count += is_live
        try:
            await group.wait(self._clock)
        finally:
            self._live_call_count -= is_live

    def close(self) -> None:
        """Stop the thread once the jobs in flight have finished."""
        self._input_queue.close()

    def _wait_for_batch(self) -> list[JobGroup]:
        """Block until a call arrives or a step can continue. Under concurrency, wait for a batch window."""
        groups = self._input_queue.take_batch(timeout_seconds=None)
        now = self._clock()
        if (
            groups
            and now < self._load_monitor.concurrent_until
            and self.deadline_policy.applies_margins  # otherwise a gateway has batched the calls
            and groups[0].jobs[0].request.level != Level.EXPERT  # later calls can join a search's next step
            and groups[0].jobs[0].deadlines.fallback > now + 3 * BATCH_WINDOW_SECONDS
        ):
            # An inference call for one request costs about as much as one for five.
            time.sleep(max(self._last_batch_at + BATCH_WINDOW_SECONDS - now, 0))
        self._last_batch_at = self._clock()
        return groups

    def _finish_calls(self, futures: list[asyncio.Future[None]], finished_at: float) -> None:
        self._load_monitor.record_lag(self._clock() - finished_at)
        resolve_futures(futures, itertools.repeat(None))

    def _run_scheduler(self) -> None:
        groups: list[JobGroup] = []
        while groups or not self._input_queue.is_closed:
            if not groups or self._scheduler.is_blocked:
                groups += self._wait_for_batch()
            if self._input_queue.get_size():
                groups += self._input_queue.take_batch(timeout_seconds=0)
            active_jobs = self._scheduler.run_step([job for group in groups for job in group.jobs])
            finished_futures, active_groups = [], []
            for group in groups:
                if active_jobs and any(job.pending_inference is not None for job in group.jobs):
                    active_groups.append(group)
                else:
                    finished_futures.append(group.future)
            if finished_futures:
                with contextlib.suppress(RuntimeError):  # the loop has closed, so no caller is waiting
                    loop = finished_futures[0].get_loop()
                    loop.call_soon_threadsafe(self._finish_calls, finished_futures, self._clock())
            groups = active_groups
