"""The search service's handler."""

import asyncio
from types import SimpleNamespace

import pytest

from kibitz import Level, Request
from kibitz.advisor.deadlines import BATCH_MARGIN_SECONDS_PER_RESPONSE, DeadlinePolicy
from kibitz.internal.v1 import search_pb2 as pb
from kibitz.wire.advisor import encode_request
from kibitz_services.search.handlers import SearchHandlers
from tests.support.doudizhu_positions import make_example_view


def test_late_bulk_job_gets_time_for_one_inference_call_of_its_rows():
    executed_jobs = []

    async def execute_jobs(jobs):
        executed_jobs.extend(jobs)

    policy = DeadlinePolicy(clock=lambda: 1.0, applies_margins=False)
    handlers = SearchHandlers(SimpleNamespace(deadline_policy=policy, execute_jobs=execute_jobs))
    context = SimpleNamespace(received_at=0.0, rpc_deadline=9.0, tenant="", acquire_permits=lambda _: None)
    request = encode_request(Request(make_example_view(), level=Level.STRONG))
    message = pb.ThinkRequest(bulk_jobs=[pb.BulkJob(requests=[request] * 200, seconds_left=0.001)])
    response = asyncio.run(handlers.run_search(message, context))
    (job,) = executed_jobs
    assert job.deadlines.fallback == pytest.approx(1 + 2 * 200 * BATCH_MARGIN_SECONDS_PER_RESPONSE)
    assert len(response.bulk_outputs) == 1
