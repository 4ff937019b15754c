"""The handlers of AdvisorService, independent of the transport."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from kibitz import Answer, InvalidRequestError, Request, Result
from kibitz.advisor import admission
from kibitz.advisor.bulk_admission import BatchEntry, BulkFields, admit_batch
from kibitz.advisor.bulk_job import BulkJob
from kibitz.advisor.job import JobResult, SingleJob
from kibitz.advisor.messages import AnswerFields, check_batch_size
from kibitz.advisor.time_slicing import call_in_time_slice, collect_in_time_slices
from kibitz.v1 import advisor_pb2 as pb
from kibitz.wire import advisor as wire
from kibitz.wire.bulk import decode_bulk_fields
from kibitz_services.gateway.decision_log import DecisionLog
from kibitz_services.gateway.decision_metrics import DecisionMetrics
from kibitz_services.gateway.rate_limits import RateLimiter
from kibitz_services.runtime.observability import metrics
from kibitz_services.runtime.rpc.context import RequestContext, log_invalid_request
from kibitz_services.runtime.rpc.limiter import shed_request
from kibitz_services.runtime.rpc.queue_delay import QueueDelayMonitor

log = logging.getLogger(__name__)

type BatchItem = pb.DecideRequest | InvalidRequestError
"""A request of a batch, or the error that its JSON caused."""

_EMPTY_MESSAGE = pb.DecideRequest()


def _decode_bulk_fields(item: BatchItem) -> BulkFields | None:
    return None if isinstance(item, InvalidRequestError) else decode_bulk_fields(item)


def _log_decision(result: JobResult) -> None:
    fields = {"move_number": result.move_number, "source": result.output.source.name}
    log.debug("decided", extra={"game_id": result.game_id} | fields)


class AdvisorHandlers:
    """Admits requests, runs them on `engine`, and records their metrics and decision logs."""

    def __init__(
        self,
        engine: admission.Engine,
        get_available_models: Callable[[], admission.AvailableModels],
        decision_log: DecisionLog,
        rate_limiter: RateLimiter,
        queue_monitor: QueueDelayMonitor,
    ) -> None:
        self._engine, self._policy = engine, engine.deadline_policy
        self._get_available_models, self._decision_log = get_available_models, decision_log
        self._rate_limiter, self._queue_monitor, self._metrics = (
            rate_limiter,
            queue_monitor,
            DecisionMetrics(),
        )

    def _acquire_capacity(self, context: RequestContext, request_count: int, is_review: bool) -> None:
        """Take the permits and the quota for `request_count` decisions, or raise OverloadedError."""
        monitor = self._queue_monitor
        if is_review and monitor.is_delayed(context.received_at) and monitor.is_heavy_tenant(context.tenant):
            raise shed_request("review", "calls are queueing, and reviews have the lowest priority")
        context.acquire_permits(request_count, review=is_review)
        self._rate_limiter.acquire(
            context.tenant, request_count, context.received_at, allow_burst=not is_review
        )

    def _admit_request(self, request: Request, context: RequestContext) -> admission.JobOrError:
        entry = admission.admit_request(
            request, context.received_at, context.rpc_deadline, self._get_available_models, self._policy
        )
        if isinstance(entry, SingleJob):
            entry.traceparent = context.traceparent
        return entry

    def _admit_item(self, is_review: bool, context: RequestContext, item: BatchItem) -> admission.JobOrError:
        if isinstance(item, InvalidRequestError):
            self._metrics.record_invalid_request(_EMPTY_MESSAGE)
            return item
        try:
            if item.review and not is_review:
                raise InvalidRequestError("review", "cannot be set in a batch that also has live requests")
            entry = self._admit_request(wire.decode_request(item), context)
        except InvalidRequestError as error:
            entry = error
        if isinstance(entry, SingleJob):
            entry.message = item
        else:
            self._metrics.record_invalid_request(item)
        return entry

    async def _execute_batch[E: BatchEntry](
        self, admissions: Iterable[E], is_review: bool, context: RequestContext
    ) -> list[E]:
        entries = await admission.execute_batch(
            admissions, self._engine, context.rpc_deadline, context.tenant
        )
        # The heuristic is too weak to evaluate a move, so a review has no fallback.
        if is_review and any(isinstance(entry, SingleJob) and entry.output is None for entry in entries):
            raise shed_request("review", "no model finished this review before its deadline")
        return entries

    def _build_answer(self, job: SingleJob, context: RequestContext) -> Answer:
        result = job.get_result()
        self._metrics.record_answers(job, (result.output.source,), context.received_at, self._policy.clock())
        if result.game_id and not job.request.review:
            self._decision_log.record_decision(context.tenant, result)
        if log.isEnabledFor(logging.DEBUG):
            _log_decision(result)
        return job.build_answer(result)

    def _build_bulk_answers(self, job: BulkJob, context: RequestContext) -> Iterator[AnswerFields]:
        result = job.get_result()
        self._metrics.record_answers(job, result.sources, context.received_at, self._policy.clock())
        for index, game_id in enumerate(job.rows.game_ids):
            if game_id:
                self._decision_log.record_decision(context.tenant, job.get_row_result(result, index))
        for index in range(len(result.sources)) if log.isEnabledFor(logging.DEBUG) else ():
            _log_decision(job.get_row_result(result, index))
        return job.build_answer_fields(result)

    def _build_result(self, entry: admission.JobOrError, context: RequestContext) -> Result:
        if isinstance(entry, SingleJob):
            return self._build_answer(entry, context)
        log_invalid_request(entry)
        return entry

    async def decide(self, message: pb.DecideRequest, context: RequestContext) -> pb.DecideResponse:
        is_review = message.review
        self._acquire_capacity(context, 1, is_review)
        admissions = (self._admit_item(is_review, context, item) for item in (message,))
        (entry,) = await self._execute_batch(admissions, is_review, context)
        if isinstance(entry, InvalidRequestError):
            raise entry
        return await call_in_time_slice(
            context.tenant, lambda job: wire.encode_answer(self._build_answer(job, context)), entry
        )

    async def batch_decide(
        self, batch: pb.BatchDecideRequest, context: RequestContext
    ) -> pb.BatchDecideResponse:
        check_batch_size(len(batch.requests))
        is_review, response = all(message.review for message in batch.requests), pb.BatchDecideResponse()
        results = await self.decide_items(batch.requests, len(batch.requests), is_review, context)
        add_result = response.results.add
        await collect_in_time_slices(
            context.tenant, (wire.write_result(add_result(), result) for result in results)
        )
        return response

    async def decide_items(
        self, items: Iterable[BatchItem], item_count: int, is_review: bool, context: RequestContext
    ) -> Iterator[Result | AnswerFields]:
        """Decide a batch, and return its results lazily, for `collect_in_time_slices`.

        `items` may be lazy. `is_review` is whether they are all reviews.
        """
        self._acquire_capacity(context, item_count, is_review)
        admissions = admit_batch(
            await collect_in_time_slices(context.tenant, items),
            _decode_bulk_fields,
            functools.partial(self._admit_item, is_review, context),
        )
        entries = await self._execute_batch(admissions, is_review, context)
        metrics.BATCH_SIZE.observe(len(entries))
        return admission.iterate_results(
            entries,
            lambda entry: self._build_result(entry, context),
            lambda job: self._build_bulk_answers(job, context),
        )

    async def decide_review_batch(self, requests: Sequence[Request], context: RequestContext) -> list[Result]:
        """Decide one batch of a ReviewGame call. It takes no permits, as BatchLimiter bounds these."""
        context.received_at = self._policy.clock()  # each batch of a review has its own budget
        self._rate_limiter.acquire(context.tenant, len(requests), context.received_at, allow_burst=False)
        admissions = (self._admit_request(request, context) for request in requests)
        entries = await self._execute_batch(admissions, True, context)
        return await collect_in_time_slices(
            context.tenant, (self._build_result(entry, context) for entry in entries)
        )

    async def list_rules(self, _: pb.ListRulesRequest, context: RequestContext) -> pb.ListRulesResponse:
        return wire.encode_rules(admission.list_rules(self._get_available_models()))
