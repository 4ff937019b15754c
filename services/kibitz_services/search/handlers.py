"""The handler of SearchService."""

import functools
import itertools
from collections.abc import Iterator

from kibitz.advisor import admission
from kibitz.advisor.bulk_admission import admit_batch
from kibitz.advisor.bulk_job import BulkJob
from kibitz.advisor.job import SingleJob
from kibitz.advisor.time_slicing import collect_in_time_slices
from kibitz.errors import InvalidRequestError
from kibitz.internal.v1 import search_pb2 as pb
from kibitz.v1.advisor_pb2 import DecideRequest
from kibitz.wire.advisor import decode_request
from kibitz.wire.bulk import decode_bulk_fields
from kibitz.wire.search import add_bulk_output, add_search_result
from kibitz_services.runtime.rpc.context import RequestContext


class SearchHandlers:
    """Validates the gateway's jobs again, and runs them on `engine`."""

    def __init__(self, engine: admission.Engine) -> None:
        self._engine = engine

    def _admit_request(
        self, context: RequestContext, job_message: pb.Job | pb.BulkJob, message: DecideRequest
    ) -> admission.JobOrError:
        try:
            request = decode_request(message)
        except InvalidRequestError as error:
            return error
        deadline = min(context.received_at + job_message.seconds_left, context.rpc_deadline)
        entry = admission.admit_request(
            request, context.received_at, deadline, policy=self._engine.deadline_policy
        )
        if isinstance(entry, SingleJob):
            entry.traceparent = job_message.traceparent
        return entry

    def _admit_bulk_jobs(
        self, context: RequestContext, message: pb.ThinkRequest
    ) -> Iterator[BulkJob | InvalidRequestError]:
        for job_message in message.bulk_jobs:
            admit_request = functools.partial(self._admit_request, context, job_message)
            entry = next(admit_batch(job_message.requests, decode_bulk_fields, admit_request), None)
            if isinstance(entry, BulkJob) and len(entry.rows.items) == len(job_message.requests):
                yield from itertools.repeat(entry, len(entry.rows.items))  # the margins count rows
            else:
                yield InvalidRequestError("bulk_jobs", "has requests that do not form one bulk job")

    async def run_search(self, message: pb.ThinkRequest, context: RequestContext) -> pb.ThinkResponse:
        """Handle `Think`: validate and run each job of `message` within its `seconds_left`."""
        single_count = len(message.jobs)
        # The gateway has already applied the limit for reviews.
        context.acquire_permits(single_count + sum(len(job.requests) for job in message.bulk_jobs))
        admissions = itertools.chain(
            (self._admit_request(context, job, job.request) for job in message.jobs),
            self._admit_bulk_jobs(context, message),
        )
        entries = await admission.execute_batch(
            admissions, self._engine, context.rpc_deadline, context.tenant
        )
        response = pb.ThinkResponse()
        for entry in dict.fromkeys(entries[single_count:]):
            add_bulk_output(response, entry if isinstance(entry, BulkJob) else None)
        await collect_in_time_slices(
            context.tenant, (add_search_result(response, entry) for entry in entries[:single_count])
        )
        return response
