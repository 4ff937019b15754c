"""The gateway's calls to the search service's handler, over real gRPC, with an engine that records jobs."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health, health_pb2_grpc

from kibitz import Level, PlaySettings, Request
from kibitz.adapters.grpc_channels import Endpoint
from kibitz.advisor import admission
from kibitz.advisor.bulk_admission import admit_batch
from kibitz.advisor.bulk_job import BulkJob
from kibitz.advisor.engine import LocalEngine
from kibitz.advisor.job import SingleJob, VersionedAgent
from kibitz.advisor.routing import ModelRouter, ModelRoutes
from kibitz.games.doudizhu.agent import DoudizhuAgent
from kibitz.internal.v1 import search_pb2
from kibitz.wire.advisor import decode_request, encode_request
from kibitz.wire.bulk import decode_bulk_fields
from kibitz.wire.search import TENANT_HEADER
from kibitz_services.gateway.remote_engine import RemoteEngine
from kibitz_services.runtime.rpc.grpc_methods import add_methods
from kibitz_services.runtime.rpc.limiter import ConcurrencyLimiter
from kibitz_services.search.handlers import SearchHandlers
from kibitz_services.search.service import DEADLINE_POLICY
from tests.support.clock import ManualClock
from tests.support.doudizhu_positions import iterate_random_turns, make_example_view
from tools.local_cluster.process import allocate_port


class RecordingEngine:
    deadline_policy = DEADLINE_POLICY

    def __init__(self):
        self.batches = []

    async def execute_jobs(self, jobs):
        self.batches.append(jobs)


@pytest.fixture(autouse=True)
def stop_clock(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", ManualClock())


def run_batches(tenant_batches, search_engine):
    """Submit each (tenant, admissions) concurrently, through a gateway's engine, to `search_engine`."""
    limiter = ConcurrencyLimiter("test", 1024)

    def set_tenant(context):
        context.tenant, context.limiter = context.headers[TENANT_HEADER], limiter

    async def submit_batch(engine, tenant, admissions):
        await admission.execute_batch(admissions, engine, tenant=tenant)

    async def run_scenario():
        server, service = grpc.aio.server(), search_pb2.DESCRIPTOR.services_by_name["SearchService"]
        add_methods(server, service, {"Think": SearchHandlers(search_engine).run_search}, set_tenant)
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        engine = RemoteEngine(Endpoint(f"127.0.0.1:{port}"), SimpleNamespace(value="key"))
        try:
            await asyncio.gather(*(submit_batch(engine, *tenant_batch) for tenant_batch in tenant_batches))
        finally:
            await engine.close()
            await server.stop(None)

    asyncio.run(run_scenario())


def admit_request(request):
    return admission.admit_request(request, received_at=0.0)


def forward_batches(tenant_batches):
    """Submit each (tenant, requests) concurrently, and return the jobs that search got in each RPC."""
    search_engine = RecordingEngine()
    run_batches(
        [(tenant, map(admit_request, requests)) for tenant, requests in tenant_batches], search_engine
    )
    return search_engine.batches


def test_bulk_and_single_jobs_share_one_rpc(advisor, model):
    views = [table.view() for table in iterate_random_turns(1)]
    requests = [
        Request(view, level=Level.STRONG if index % 5 else Level.CASUAL, budget_ms=10_000, seed=1)
        for index, view in enumerate(views)
    ]
    messages, router = list(map(encode_request, requests)), ModelRouter()
    entries = list(
        admit_batch(messages, decode_bulk_fields, lambda item: admit_request(decode_request(item)))
    )
    assert set(map(type, entries)) == {BulkJob, SingleJob}
    router.routes["doudizhu"] = ModelRoutes(VersionedAgent(DoudizhuAgent(model, PlaySettings()), model.name))
    with contextlib.closing(LocalEngine(router, deadline_policy=DEADLINE_POLICY)) as search_engine:
        run_batches([("a", entries)], search_engine)
    assert admission.build_results(entries) == advisor.batch_decide(requests)


def test_remote_engine_batches_each_tenant_separately():
    batches = forward_batches(
        (tenant, [Request(make_example_view(), game_id=tenant, level=Level.STRONG, budget_ms=10_000)])
        for tenant in "abab"
    )
    labels = sorted([(job.tenant, job.request.game_id) for job in jobs] for jobs in batches)
    assert labels == [[("a", "a")] * 2, [("b", "b")] * 2]


def test_searches_with_close_deadlines_share_an_rpc_and_the_earliest_deadline():
    budgets_ms = (5003, 5004, 5050)
    batches = forward_batches(
        ("a", [Request(make_example_view(), budget_ms=budget)]) for budget in budgets_ms
    )
    assert sorted([job.deadlines.search for job in jobs] for jobs in batches) == [
        [pytest.approx(0.9 * 5.001)] * 2,
        [pytest.approx(0.9 * 5.048)],
    ]


def test_searches_that_arrive_within_a_window_share_the_next_rpc():
    async def run_scenario():
        loop, clock, rpc_sizes = asyncio.get_running_loop(), ManualClock(), []
        loop.time, engine = (
            clock,
            RemoteEngine(Endpoint(f"127.0.0.1:{allocate_port()}"), SimpleNamespace(value="key")),
        )
        engine._start_rpc = lambda groups: rpc_sizes.append(len(groups))
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(engine.close)
            for arrival_ms in (0, 2, 6, 11, 30, 31):
                clock.now = arrival_ms / 1000
                for _ in range(3):  # runs the timers that are due
                    await asyncio.sleep(0)
                job = admit_request(Request(make_example_view(), budget_ms=5000))
                stack.callback(asyncio.create_task(engine.execute_jobs([job])).cancel)
                for _ in range(3):
                    await asyncio.sleep(0)
        return rpc_sizes

    assert asyncio.run(run_scenario()) == [1, 2, 1]


@pytest.mark.parametrize("level", [Level.STRONG, Level.EXPERT])
@pytest.mark.parametrize(("batch_size", "gateway_margin_seconds"), [(1, 0.002), (20, 0.003)])
def test_cluster_applies_each_margin_once(level, batch_size, gateway_margin_seconds):
    request = Request(make_example_view(), level=level, budget_ms=10_000)
    (jobs,) = forward_batches([("a", [request] * batch_size)])
    expected_deadline = pytest.approx(0.9 * (10 - gateway_margin_seconds))
    assert [(job.deadlines.search, job.deadlines.fallback) for job in jobs] == [
        (expected_deadline, expected_deadline)
    ] * batch_size
