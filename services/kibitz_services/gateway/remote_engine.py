"""Runs jobs on the search service. A job with no response by its deadline falls back to the heuristic."""

import asyncio
import itertools
import math
from collections.abc import Hashable

import grpc

from kibitz.adapters.grpc_channels import Endpoint, build_internal_channel_options
from kibitz.adapters.grpc_recovery import RecoveringClient
from kibitz.advisor.batching import resolve_futures
from kibitz.advisor.bulk_job import BulkJob
from kibitz.advisor.deadlines import DEFAULT_DEADLINE_POLICY, DeadlinePolicy, LatencyMargin
from kibitz.advisor.engine import JobGroup
from kibitz.advisor.job import Job, SingleJob
from kibitz.advisor.messages import MAX_BATCH_SIZE
from kibitz.advisor.time_slicing import collect_in_time_slices
from kibitz.failure_logger import FailureLogger
from kibitz.internal.v1 import search_pb2 as pb
from kibitz.internal.v1.search_pb2_grpc import SearchServiceStub
from kibitz.levels import Level
from kibitz.wire.search import TENANT_HEADER, add_job, apply_bulk_output, apply_search_response
from kibitz_services.runtime.observability import tracing
from kibitz_services.runtime.search_key import SearchKey

BATCH_WINDOW_SECONDS = 0.002
# Searches wait for one another for this fraction of their time, up to the maximum.
SEARCH_WINDOW_FRACTION, MAX_SEARCH_WINDOW_SECONDS = 0.2, 0.01
# The times of searches that share an RPC differ by less than both this ratio and these seconds.
SEARCH_TIME_BUCKET_RATIO, SEARCH_TIME_BUCKET_SECONDS = 1.5, 0.025


def _get_batch_key(jobs: list[Job], now: float) -> Hashable:
    """Return a key that is equal for calls that may share an RPC, or None for one that needs its own."""
    job, request = jobs[0], jobs[0].request
    # Long lists of allowed moves could together exceed the limit on a message's size.
    if len(jobs) > 1 or not isinstance(job, SingleJob) or request.allowed_moves or request.review:
        return None
    if request.level != Level.EXPERT:
        return job.tenant
    # A search uses all of its time, so it would delay any job of its RPC that could end earlier.
    seconds = max(job.deadlines.search - now, BATCH_WINDOW_SECONDS)
    bucket = round(math.log(seconds, SEARCH_TIME_BUCKET_RATIO)), seconds // SEARCH_TIME_BUCKET_SECONDS
    return None if request.effort else (job.tenant, job.game.name, bucket)


def _get_window_seconds(job: Job, now: float) -> float:
    """Return the minimum interval between the RPCs of jobs like `job`."""
    if job.request.level != Level.EXPERT:
        return BATCH_WINDOW_SECONDS
    return min(SEARCH_WINDOW_FRACTION * (job.deadlines.search - now), MAX_SEARCH_WINDOW_SECONDS)


def _use_earliest_search_deadline(jobs: list[Job]) -> None:
    """The response waits for every search of its RPC, so none may run beyond another's deadline."""
    search_deadline = min([job.deadlines.search for job in jobs])
    for job in jobs:
        job.set_deadlines(job.deadlines._replace(search=search_deadline))


def _is_expired(job: Job, now: float) -> bool:
    return job.is_aborted or now >= job.deadlines.fallback


class RemoteEngine:
    """An `Engine` that calls the search service.

    An RPC costs more than a decision without search, so under load single decisions are batched into one RPC.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        search_key: SearchKey,
        deadline_policy: DeadlinePolicy = DEFAULT_DEADLINE_POLICY,
    ) -> None:
        self.deadline_policy, self._clock, self._search_key = (
            deadline_policy,
            deadline_policy.clock,
            search_key,
        )
        options = build_internal_channel_options(watch_health=True)
        self._channel = RecoveringClient(endpoint, options, lambda: endpoint.open_channel(options))
        self._channel.get_client().get_state(try_to_connect=True)
        self._failure_logger, self._latency_margin = FailureLogger("search"), LatencyMargin()
        self._queued_groups: dict[Hashable, list[JobGroup]] = {}  # by batch key, while its window is open
        self._rpc_tasks: set[asyncio.Task[None]] = set()

    async def execute_jobs(self, jobs: list[Job]) -> None:
        """Return when the search service has answered `jobs`, has failed, or is past their deadlines."""
        with tracing.trace_jobs("ask search", jobs):
            group = JobGroup(jobs, asyncio.get_running_loop().create_future())
            if (batch_key := _get_batch_key(jobs, self._clock())) is not None:
                self._enqueue_group(batch_key, group)
            else:
                self._start_rpc([group])
            await group.wait(self._clock)

    def _enqueue_group(self, batch_key: Hashable, group: JobGroup) -> None:
        if batch_key not in self._queued_groups:
            window_seconds = _get_window_seconds(group.jobs[0], self._clock())
            asyncio.get_running_loop().call_soon(self._flush_queue, batch_key, window_seconds)
        self._queued_groups.setdefault(batch_key, []).append(group)

    def _flush_queue(self, batch_key: Hashable, window_seconds: float) -> None:
        """Send the groups of `batch_key`. If there are any, later ones are queued for `window_seconds`."""
        if groups := self._queued_groups.pop(batch_key):
            self._queued_groups[batch_key] = []
            asyncio.get_running_loop().call_later(
                window_seconds, self._flush_queue, batch_key, window_seconds
            )
        for start in range(0, len(groups), MAX_BATCH_SIZE):
            self._start_rpc(groups[start : start + MAX_BATCH_SIZE])

    def _start_rpc(self, groups: list[JobGroup]) -> None:
        task = asyncio.create_task(self._execute_groups(groups))
        self._rpc_tasks.add(task)
        task.add_done_callback(self._rpc_tasks.discard)

    async def _execute_groups(self, groups: list[JobGroup]) -> None:
        now = self._clock()
        try:
            if jobs := [job for group in groups for job in group.jobs if not _is_expired(job, now)]:
                if len(groups) > 1 and jobs[0].request.level == Level.EXPERT:
                    _use_earliest_search_deadline(jobs)
                await self._call_search(jobs)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                self._channel.record_unavailable()
            if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:  # a short budget alone causes timeouts
                self._failure_logger.record_failure(f"{error.code().name}: {error.details()}")
        finally:
            resolve_futures([group.future for group in groups], itertools.repeat(None))

    async def _call_search(self, jobs: list[Job]) -> None:
        """Send `jobs`, which belong to one tenant, in one RPC, and store the outputs in them."""
        tenant, policy, message = jobs[0].tenant, self.deadline_policy, pb.ThinkRequest()
        job_messages = await collect_in_time_slices(tenant, (add_job(message, job) for job in jobs))
        sent_at = self._clock()
        if all(_is_expired(job, sent_at) for job in jobs):
            return
        row_count = sum(len(job.rows.items) if isinstance(job, BulkJob) else 1 for job in jobs)
        for job, job_message in zip(jobs, job_messages, strict=True):
            # The other levels answer as soon as they can, so a shorter timeout would only cause fallbacks.
            latency_seconds = self._latency_margin.seconds if job.request.level == Level.EXPERT else 0.0
            job_message.seconds_left = policy.get_search_timeout(job.deadlines, row_count, latency_seconds)
        response = await SearchServiceStub(self._channel.get_client()).Think(
            message,
            timeout=policy.get_search_rpc_timeout(max(job.deadlines.fallback for job in jobs)),
            metadata=(("authorization", f"Bearer {self._search_key.value}"), (TENANT_HEADER, tenant)),
        )
        self._failure_logger.record_recovery()
        search_timeout = max(job_message.seconds_left for job_message in job_messages)
        self._latency_margin.record_overrun(self._clock() - sent_at - search_timeout)
        bulk_jobs = (job for job in jobs if isinstance(job, BulkJob))
        for bulk_job, bulk_output in zip(bulk_jobs, response.bulk_outputs, strict=False):
            apply_bulk_output(bulk_job, bulk_output)
        single_jobs = (job for job in jobs if isinstance(job, SingleJob))
        await collect_in_time_slices(
            tenant, map(apply_search_response, single_jobs, response.advice, strict=True)
        )

    async def close(self) -> None:
        await self._channel.get_client().close()
