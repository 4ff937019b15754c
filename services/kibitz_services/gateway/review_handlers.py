"""The handler of ReviewService. Once admitted, a review queues for the scheduler and is not shed."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator

from kibitz import Request, Result
from kibitz.advisor.fair_share import REVIEW_CAPACITY_FRACTION
from kibitz.advisor.time_slicing import call_in_time_slice
from kibitz.errors import OverloadedError
from kibitz.records.review import plan_review
from kibitz.v1 import review_pb2 as pb
from kibitz.wire.review import decode_review_request, encode_finding
from kibitz_services.gateway.advisor_handlers import AdvisorHandlers
from kibitz_services.runtime.rpc.context import RequestContext
from kibitz_services.runtime.rpc.limiter import shed_request

RETRY_INTERVAL_SECONDS, RETRY_TIMEOUT_SECONDS = 0.5, 60
INITIAL_BATCH_LIMIT, MAX_BATCH_LIMIT = 2, 32
TARGET_BATCH_SECONDS = 2.0


class BatchLimiter:
    """Admits one tenant's review batches in FIFO order, under an adaptive concurrency limit.

    The limit grows while batches are waiting, and shrinks when one takes over TARGET_BATCH_SECONDS.
    A batch's budget starts on admission, so the length of the queue cannot make it time out.
    """

    def __init__(self) -> None:
        self._limit, self._semaphore = INITIAL_BATCH_LIMIT, asyncio.Semaphore(INITIAL_BATCH_LIMIT)

    @contextlib.asynccontextmanager
    async def acquire(self) -> AsyncIterator[None]:
        await self._semaphore.acquire()
        started_at = time.perf_counter()
        try:
            yield
        finally:
            is_slow = time.perf_counter() - started_at > TARGET_BATCH_SECONDS
            limit_delta = -1 if is_slow else int(self._semaphore.locked())
            previous_limit, self._limit = self._limit, min(max(self._limit + limit_delta, 1), MAX_BATCH_LIMIT)
            for _ in range(1 + self._limit - previous_limit):
                self._semaphore.release()


class ReviewHandlers:
    """Splits a review into batches of decisions, and streams its findings."""

    def __init__(self, advisor_handlers: AdvisorHandlers) -> None:
        self._advisor_handlers = advisor_handlers
        self._limiters, self._review_counts = defaultdict[str, BatchLimiter](BatchLimiter), Counter[str]()

    async def _decide_with_retry(self, requests: list[Request], context: RequestContext) -> list[Result]:
        """Decide `requests`, retrying on OverloadedError for up to RETRY_TIMEOUT_SECONDS."""
        if not requests:
            return []
        async with self._limiters[context.tenant].acquire():
            retry_deadline = time.perf_counter() + RETRY_TIMEOUT_SECONDS
            while True:
                try:
                    return await self._advisor_handlers.decide_review_batch(requests, context)
                except OverloadedError:
                    if time.perf_counter() > retry_deadline:
                        raise
                await asyncio.sleep(RETRY_INTERVAL_SECONDS)

    async def review_game(
        self, message: pb.ReviewGameRequest, context: RequestContext
    ) -> AsyncIterator[pb.ReviewGameResponse]:
        tenant, review_limit = (
            context.tenant,
            max(int(REVIEW_CAPACITY_FRACTION * context.limiter.capacity), 1),
        )
        if self._review_counts[tenant] >= review_limit:
            raise shed_request(
                "review", f"the tenant has reached its limit of {review_limit} reviews in flight"
            )
        self._review_counts[tenant] += 1
        try:
            batches = await call_in_time_slice(
                tenant, lambda request: plan_review(decode_review_request(request)), message
            )
            while batch := await call_in_time_slice(tenant, lambda iterator: next(iterator, None), batches):
                value_requests = batch.build_value_requests(
                    await self._decide_with_retry(batch.initial_requests, context)
                )
                for finding in batch.build_findings(await self._decide_with_retry(value_requests, context)):
                    yield await call_in_time_slice(tenant, encode_finding, finding)
        finally:
            self._review_counts[tenant] -= 1
