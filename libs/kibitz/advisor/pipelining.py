"""A scheduler that runs other steps while some wait for a remote inference server.

Each step runs in a greenlet on the scheduler's thread, so a runtime can suspend it in the middle of a model's
ordinary, blocking method. Agents and kernels never run concurrently.
"""

import contextvars
import math
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from greenlet import getcurrent, greenlet

from kibitz.advisor.deadlines import Clock, read_clock
from kibitz.advisor.job import Job
from kibitz.advisor.scheduler import Scheduler, Step, StepHook

# For one tenant and one inference function. It bounds the queue that a tenant can build in the server, and
# makes the tenant's further requests wait for a larger batch.
MAX_SUSPENDED_STEPS = 3
MAX_BLOCKING_CALLS = 64

_executor = ThreadPoolExecutor(MAX_BLOCKING_CALLS, "kibitz-remote-inference")


class _StepGreenlet(greenlet):
    """Runs one step at a time. It is reused, as a new greenlet allocates a Python stack."""

    def __init__(self, run_inference: Callable[[Step], None], clock: Clock) -> None:
        super().__init__()
        self._run_inference, self.clock = run_inference, clock
        self.step: Step
        self.busy_seconds = self.remote_seconds = 0.0

    def run(self) -> None:
        while True:
            self._run_inference(self.step)
            self.suspend(None)

    def suspend(self, future: Future[Any] | None) -> None:
        """Switch to the scheduler, passing the `future` to wait for, or None if the step has finished."""
        assert self.parent is not None
        self.parent.switch(future)


def get_remaining_step_seconds() -> float:
    """Return the time until the latest fallback deadline of the running step; infinite outside a step."""
    if not isinstance(current := getcurrent(), _StepGreenlet):
        return math.inf
    return max([job.deadlines.fallback for job in current.step.jobs]) - current.clock()


def start_in_background[T](function: Callable[[], T]) -> Future[T]:
    """Call `function` on a worker thread, with the caller's context variables."""
    return _executor.submit(contextvars.copy_context().run, function)


def offload_blocking_call[T](function: Callable[[], T]) -> T:
    """Return `function()`. Inside a step, it runs on a worker thread while the step is suspended."""
    if not isinstance(current := getcurrent(), _StepGreenlet):
        return function()
    started_at = current.clock()
    current.suspend(future := start_in_background(lambda: (function(), current.clock())))
    # A failed call raises here, so that an outage does not distort the model's time estimates.
    result, finished_at = future.result()
    current.remote_seconds += finished_at - started_at
    return result


def _get_tenant_function_keys(step: Step) -> set[Hashable]:
    return {(job.tenant, step.requests[0].function) for job in step.jobs}


class PipelinedScheduler(Scheduler):
    """A `Scheduler` whose steps may use `offload_blocking_call`. Only one thread may run it."""

    _has_one_function_per_step = True  # or local requests would wait for a remote one

    def __init__(self, step_hook: StepHook = nullcontext, clock: Clock = read_clock) -> None:
        super().__init__(step_hook, clock)
        self._idle_greenlets: list[_StepGreenlet] = []
        self._ready_greenlets = deque[_StepGreenlet]()  # appended to by the worker threads
        self._suspended_jobs: set[Job] = set()
        self._suspended_step_counts = Counter[Hashable]()

    def run_step(self, jobs: list[Job]) -> list[Job]:
        """Continue a step whose remote call has returned, or else start one. It never waits."""
        self.is_blocked = False
        if self._ready_greenlets:
            step_greenlet = self._ready_greenlets.popleft()
            self._suspended_jobs.difference_update(step_greenlet.step.jobs)
            self._suspended_step_counts -= Counter(_get_tenant_function_keys(step_greenlet.step))
            self._switch_to(step_greenlet, self._clock())
        elif not self._suspended_jobs:
            return super().run_step(jobs)
        elif runnable_jobs := list(filter(self._is_runnable, jobs)):
            super().run_step(runnable_jobs)
        else:
            self.is_blocked = True
        return [job for job in jobs if job.pending_inference is not None]

    def _is_runnable(self, job: Job) -> bool:
        if (request := job.pending_inference) is None or job in self._suspended_jobs:
            return False
        return self._suspended_step_counts[job.tenant, request.function] < MAX_SUSPENDED_STEPS

    def _execute_step(self, step: Step) -> None:
        idle_greenlets = self._idle_greenlets
        step_greenlet = idle_greenlets.pop() if idle_greenlets else self._create_greenlet()
        step_greenlet.step, step_greenlet.busy_seconds, step_greenlet.remote_seconds = step, 0.0, 0.0
        self._switch_to(step_greenlet, step.started_at)

    def _create_greenlet(self) -> _StepGreenlet:
        return _StepGreenlet(self._run_inference, self._clock)

    def _switch_to(self, step_greenlet: _StepGreenlet, started_at: float) -> None:
        """Run `step_greenlet` until its step finishes or is suspended."""
        step, future = step_greenlet.step, step_greenlet.switch()
        step_greenlet.busy_seconds += self._clock() - started_at
        if future is None:
            self._record_step(step, step_greenlet.busy_seconds, step_greenlet.remote_seconds)
            del step_greenlet.step
            self._idle_greenlets.append(step_greenlet)
            return
        self._suspended_jobs.update(step.jobs)
        self._suspended_step_counts.update(_get_tenant_function_keys(step))

        def mark_ready(_: object) -> None:
            self._ready_greenlets.append(step_greenlet)
            self.on_unblocked()

        future.add_done_callback(mark_ready)
