import asyncio
import contextlib
import math
import time

import grpc
import pytest
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from kibitz import PlaySettings
from kibitz.adapters.onnx_runtime import load_model
from kibitz.advisor.deadlines import DeadlinePolicy
from kibitz.advisor.engine import LocalEngine
from kibitz.advisor.job import VersionedAgent
from kibitz.advisor.routing import ModelRouter, ModelRoutes
from kibitz.agents.registry import create_agent
from kibitz.games.registry import GAMES
from kibitz.v1 import advisor_pb2 as pb
from kibitz.v1.advisor_pb2_grpc import AdvisorServiceStub
from kibitz_services.gateway.advisor_handlers import AdvisorHandlers
from kibitz_services.gateway.rate_limits import RateLimiter
from kibitz_services.runtime.rpc.context import RequestContext
from kibitz_services.runtime.rpc.grpc_methods import add_methods
from kibitz_services.runtime.rpc.limiter import ConcurrencyLimiter
from kibitz_services.runtime.rpc.queue_delay import QueueDelayMonitor
from tests.support.clock import ManualClock
from tests.support.doudizhu_positions import EXAMPLE_MOVES, EXAMPLE_VIEW_FIELDS
from tests.support.inference import FaultInjectingRuntime


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.grpc_target) as channel:
        yield channel


@pytest.mark.parametrize("service", ["", "kibitz.v1.AdvisorService"])
def test_health_check_reports_serving(channel, service):
    response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
    assert response.status == response.SERVING


def test_reflection_describes_api(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert {"kibitz.v1.AdvisorService", "grpc.health.v1.Health"} <= set(database.get_services())
    service = descriptor_pool.DescriptorPool(database).FindServiceByName("kibitz.v1.AdvisorService")
    assert [method.name for method in service.methods] == [
        "Decide",
        "BatchDecide",
        "StreamDecide",
        "ListRules",
    ]


def test_batch_decide_rejects_oversized_batch(channel):
    with pytest.raises(grpc.RpcError) as error_info:
        AdvisorServiceStub(channel).BatchDecide(pb.BatchDecideRequest(requests=[pb.DecideRequest()] * 257))
    assert error_info.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "limit of 256" in error_info.value.details()


def test_handler_receives_client_deadline_without_margin():
    timeouts = []

    async def record_timeout(_, context):
        timeouts.append(context.rpc_deadline - context.received_at)
        return pb.DecideResponse()

    async def run_scenario():
        server, service = grpc.aio.server(), pb.DESCRIPTOR.services_by_name["AdvisorService"]
        add_methods(server, service, dict.fromkeys(service.methods_by_name, record_timeout), lambda _: None)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
                for timeout in (36_000, None):
                    await AdvisorServiceStub(channel).Decide(pb.DecideRequest(), timeout=timeout)
        finally:
            await server.stop(None)

    asyncio.run(run_scenario())
    assert timeouts == [pytest.approx(36_000, rel=0.01), math.inf]


def test_batch_decide_answers_before_rpc_deadline_shorter_than_budget(monkeypatch):
    clock, router, timeout_seconds = ManualClock(), ModelRouter(), 0.1
    monkeypatch.setattr(time, "perf_counter", clock)
    for game_name in ("doudizhu", "go"):
        runtime = FaultInjectingRuntime(load_model(GAMES[game_name]))
        runtime.before_run = clock.advance_by_rows
        agent = create_agent(game_name, runtime.models[game_name], PlaySettings())
        router.routes[game_name] = ModelRoutes(VersionedAgent(agent, game_name))

    view = {"hand": "33344455666789TJQ2BR", "landlord": 0, "bottom": "2BR"}
    slow_request = pb.DecideRequest(doudizhu=view, budget_ms=10_000, effort=4096, candidate_count=1000)
    unbounded_request = pb.DecideRequest(go={"size": 9}, budget_ms=10_000, candidate_count=1)
    fast_request = pb.DecideRequest(doudizhu=EXAMPLE_VIEW_FIELDS, budget_ms=10_000)
    batch = pb.BatchDecideRequest(requests=[slow_request] * 40 + [unbounded_request, fast_request])

    async def run_scenario(engine):
        asyncio.get_running_loop().time = clock
        rate_limiter = RateLimiter("decisions", lambda _: None)
        handlers = AdvisorHandlers(
            engine, router.get_available_models, None, rate_limiter, QueueDelayMonitor()
        )
        with RequestContext("BatchDecide", "grpc", {}, timeout_seconds) as context:
            context.limiter = ConcurrencyLimiter("test", 256)
            return await handlers.batch_decide(batch, context)

    with contextlib.closing(LocalEngine(router, deadline_policy=DeadlinePolicy(clock))) as engine:
        response = asyncio.run(run_scenario(engine))
    assert all(result.answer.source in (pb.SOURCE_SEARCH, pb.SOURCE_NETWORK) for result in response.results)
    assert response.results[-1].answer.move in EXAMPLE_MOVES
    assert 0.5 * timeout_seconds < clock.now <= 0.9 * timeout_seconds
