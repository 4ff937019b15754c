"""Selects the jobs of each batched inference call, and stops the jobs that have run out of time."""

import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import attrgetter

from kibitz.advisor.deadlines import Clock, read_clock
from kibitz.advisor.fair_share import ReviewCredit, TenantFairQueue
from kibitz.advisor.job import Job
from kibitz.advisor.messages import MAX_BATCH_SIZE
from kibitz.advisor.step_limit import StepLimit
from kibitz.errors import UnavailableError
from kibitz.search.inference import InferenceRequest, run_batched

# A step is one batched inference call. Its cost is the sum of its requests' `InferenceRequest.cost`.
MAX_STEP_COST = 256  # StepLimit lowers it for a slow model
MIN_MEASURED_STEP_COST = MAX_STEP_COST // 16  # the duration of a smaller step is mostly overhead
# Stopping a search decays the estimate of seconds per unit of cost, more so if this much time was left.
EARLY_STOP_SECONDS, EARLY_STOP_DECAY, LATE_STOP_DECAY = 0.01, 0.5, 0.99
MAX_SEARCHES_PER_TENANT = MAX_BATCH_SIZE  # further searches fall back to the policy network at once

log = logging.getLogger(__name__)

StepHook = Callable[[list[Job]], AbstractContextManager[object]]
"""Returns the context in which a step runs, given the step's jobs."""


@dataclass(slots=True)
class Step:
    """One batched inference call: `requests` holds the pending request of each of `jobs`."""

    jobs: list[Job]
    requests: list[InferenceRequest]
    cost: float
    row_count: int
    started_at: float
    is_indivisible: bool = False
    """Whether it is one request that is larger than its agent was asked to make it."""
    is_review: bool = False
    is_other_priority_waiting: bool = False
    """Whether live jobs wait during a review step, or reviews during a live step."""


_get_fallback_deadline = attrgetter("deadlines.fallback")


def _get_visit_count(job: Job) -> int:
    output = job.agent_context.output
    return 0 if output is None or output.visit_counts is None else output.visit_counts.item(0)


def _get_priority(job: Job) -> tuple[int, float]:
    return 0 if job.request.review and job.request.effort else _get_visit_count(job), job.deadlines.search


def _prioritize_jobs(jobs: list[Job]) -> list[Job]:
    """Return those of one tenant's `jobs` that the next step may serve, in order of priority."""
    if len(jobs) == 1:
        return jobs
    if jobs_without_output := [job for job in jobs if job.agent_context.output is None]:
        return sorted(jobs_without_output, key=_get_fallback_deadline)
    searches = sorted(jobs, key=_get_priority)
    for job in searches[MAX_SEARCHES_PER_TENANT:]:
        job.pending_inference = None
    return searches[:MAX_SEARCHES_PER_TENANT]


class Scheduler:
    """Divides its time equally between tenants, and gives reviews a fixed fraction under live load.

    Within a tenant, jobs with no output yet go first, so that search is cut before any job falls back to the
    heuristic. Next come the jobs with the fewest visits, as the first visits gain the most, with ties broken
    by the earliest deadline. Reviews with an `effort` go by deadline alone: an unfinished one is discarded.
    """

    _has_one_function_per_step = False

    def __init__(self, step_hook: StepHook = nullcontext, clock: Clock = read_clock) -> None:
        self._step_hook, self._clock = step_hook, clock
        self._seconds_per_cost = defaultdict[str, float](float)  # by model version
        self._step_limits = defaultdict[str, StepLimit](lambda: StepLimit(MAX_STEP_COST))  # by model version
        self._live_queue, self._review_queue = TenantFairQueue(), TenantFairQueue()
        self._review_credit = ReviewCredit()
        self.is_blocked = False
        """Whether `run_step` can do nothing until a job arrives or `on_unblocked` is called."""
        self.on_unblocked: Callable[[], None] = lambda: None
        """For a subclass that suspends steps, which calls it from any thread."""

    def run_to_completion(self, jobs: list[Job]) -> None:
        """Run steps until every one of `jobs` has finished or timed out."""
        while jobs:
            jobs = self.run_step(jobs)

    def run_step(self, jobs: list[Job]) -> list[Job]:
        """Run one batch of the pending inference requests of `jobs`, and return the jobs that remain."""
        now = self._clock()
        live_jobs: dict[str, list[Job]] = {}
        review_jobs: dict[str, list[Job]] = {}
        for job in jobs:
            if job.is_aborted or now >= job.deadlines.fallback:
                job.pending_inference = None
            elif job.pending_inference is not None:
                (review_jobs if job.request.review else live_jobs).setdefault(job.tenant, []).append(job)
        step = None
        if review_jobs and (self._review_credit.is_positive or not live_jobs):
            if step := self._plan_step(review_jobs, self._review_queue, now):
                step.is_review, step.is_other_priority_waiting = True, bool(live_jobs)
        elif live_jobs and (step := self._plan_step(live_jobs, self._live_queue, now)) and review_jobs:
            step.is_other_priority_waiting = True
        if step:
            self._execute_step(step)
        return [job for job in jobs if job.pending_inference is not None]

    def _plan_step(
        self, jobs_by_tenant: dict[str, list[Job]], fair_queue: TenantFairQueue, now: float
    ) -> Step | None:
        """Return the next step, or None if every candidate was a search that had to be stopped."""
        if len(jobs_by_tenant) == 1:
            (jobs,) = jobs_by_tenant.values()
            is_contended = len(jobs) > 1
            return self._select_batch(_prioritize_jobs(jobs) if is_contended else jobs, now, is_contended)
        candidates = []
        for tenant in fair_queue.select_tenants(jobs_by_tenant):
            candidates += _prioritize_jobs(jobs_by_tenant[tenant])
        return self._select_batch(candidates, now, is_contended=True)

    def _execute_step(self, step: Step) -> None:
        self._run_inference(step)
        self._record_step(step, self._clock() - step.started_at)

    def _run_inference(self, step: Step) -> None:
        """Run the requests of `step`, and resume each job up to its next request."""
        jobs, started_at = step.jobs, step.started_at
        max_cost = self._step_limits[jobs[0].model_version].max_cost
        try:
            with self._step_hook(jobs):
                for job, result in zip(jobs, run_batched(step.requests), strict=True):
                    job.first_inference_at = job.first_inference_at or started_at
                    job.agent_context.max_request_cost = max_cost
                    job.resume(result)
        except Exception as error:
            if not isinstance(error, UnavailableError):  # the adapter has already logged an UnavailableError
                log.exception("scheduler step failed; its jobs keep their current output")
            for job in jobs:
                job.pending_inference = None

    def _record_step(self, step: Step, busy_seconds: float, remote_seconds: float = 0.0) -> None:
        """Update the model's time estimates, and charge the tenants for `busy_seconds` of this thread."""
        jobs, cost, seconds = step.jobs, step.cost, busy_seconds + remote_seconds
        model_version = jobs[0].model_version
        self._step_limits[model_version].record_step(
            cost, step.row_count, seconds, is_indivisible=step.is_indivisible
        )
        if cost >= MIN_MEASURED_STEP_COST:
            estimate = self._seconds_per_cost[model_version]
            self._seconds_per_cost[model_version] = estimate + (seconds / cost - estimate) / 8
        if step.is_review:
            fair_queue = self._review_queue
            self._review_credit.record_review_step(
                busy_seconds, has_waiting_live_jobs=step.is_other_priority_waiting
            )
        else:
            fair_queue = self._live_queue
            self._review_credit.record_live_step(
                busy_seconds, has_waiting_reviews=step.is_other_priority_waiting
            )
        if jobs[0].tenant == jobs[-1].tenant:  # a tenant's jobs are consecutive
            fair_queue.record_usage(jobs[0].tenant, busy_seconds)
        else:
            for job, request in zip(jobs, step.requests, strict=True):
                fair_queue.record_usage(job.tenant, busy_seconds * (request.cost / cost if cost else 1))

    def _select_batch(self, candidates: list[Job], now: float, is_contended: bool) -> Step | None:
        """Return the step of the first `candidates` that fit in one. Stops searches that cannot finish."""
        jobs: list[Job] = []
        requests: list[InferenceRequest] = []
        cost, max_cost, row_count = 0.0, float(MAX_STEP_COST), 0
        for job in candidates:
            request = job.pending_inference
            if request is None or jobs and job.model_version != jobs[0].model_version:
                continue  # a step serves one model, so that a failing model affects no other
            if self._has_one_function_per_step and jobs and request.function != requests[0].function:
                continue
            cost_limit = max_cost
            if job.agent_context.output is not None:
                job_max_cost = self._get_max_step_cost(job, request, now, is_contended)
                if job_max_cost <= request.cost:
                    job.pending_inference = None
                    continue
                cost_limit = min(max_cost, job_max_cost)
            if cost and cost + request.cost > cost_limit:
                if job.agent_context.output is None and job.tenant == candidates[-1].tenant:
                    break  # no search is among the remaining candidates
                max_cost = 0  # the batch is full, but later searches must still be checked for timeouts
                continue
            max_cost = cost_limit if jobs else min(cost_limit, self._step_limits[job.model_version].max_cost)
            jobs.append(job)
            requests.append(request)
            cost += request.cost
            row_count += len(request.rows)
        if not jobs:
            return None
        is_indivisible = len(jobs) == 1 and cost > jobs[0].agent_context.max_request_cost
        return Step(jobs, requests, cost, row_count, now, is_indivisible)

    def _get_max_step_cost(
        self, job: Job, request: InferenceRequest, now: float, is_contended: bool
    ) -> float:
        """Return the largest step cost at which `job` can finish its search round by its deadline.

        Without contention only the next step must fit, as an attempt delays no other job.
        """
        seconds_per_cost = self._seconds_per_cost[job.model_version]
        # Under load the agent's deadline is the earlier one, and only a first round may pass it.
        deadline = job.agent_context.search_deadline if _get_visit_count(job) else job.deadlines.search
        remaining_seconds = deadline - now
        step_count = 1 + is_contended * request.remaining_steps
        if seconds_per_cost * request.cost * step_count >= remaining_seconds > 0:
            # Otherwise one stall would stop all later steps, and the estimate would never be measured again.
            is_early = remaining_seconds > EARLY_STOP_SECONDS
            self._seconds_per_cost[job.model_version] *= EARLY_STOP_DECAY if is_early else LATE_STOP_DECAY
        return remaining_seconds / step_count / max(seconds_per_cost, 1e-12)
