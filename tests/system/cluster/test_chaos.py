"""Kills and suspends each process under load, two at a time.

`make chaos` adds rounds with one fault at a time, and has longer outages and more load. As it has the machine
to itself, it also uses a gRPC deadline for Decide, and restarts the services without the fork server.
"""

import asyncio
import contextlib
import functools
import json
import os
import time
from collections import namedtuple

import pytest

from kibitz import AsyncClient, RemoteError, Request
from kibitz.storage.dead_letters import DeadLetterStore
from tests.support.deadline_client import DeadlineClient
from tests.support.doudizhu_positions import make_example_view
from tests.support.load import BackgroundLoad
from tests.support.processes import make_startup_script_environment
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import wait_until
from tools.local_cluster.services import KIBITZ_COMMAND, run_processes

ROUND_COUNT = int(os.environ.get("CHAOS_ROUNDS", "1"))
IS_LONG_RUN = ROUND_COUNT > 1
RPC_TIMEOUT_SECONDS, BUDGET_MS = 2, 200
# Longer than RPC_TIMEOUT_SECONDS, so that a Decide that waits for the missing process fails.
OUTAGE_SECONDS = 15 if IS_LONG_RUN else 3
# A single round uses a light load, because other tests share the CPU.
TABLE_COUNT, MOVE_DELAY_SECONDS = (16, 0.05) if IS_LONG_RUN else (2, 0.2)
MAX_MEMORY_GROWTH_MB, MAX_MEMORY_MB = 100, 1500
ENDLESS_CYCLE = {
    "new_games": 1,
    "rounds": 10**6,
    "games_per_round": 4,
    "self_play": False,
    "lease_seconds": 6,
}
# Without a pause after each iteration, the trainer would use a whole core throughout the test.
THROTTLE_TRAINER_SCRIPT = """
import logging, time

def pause_after_iteration(record):
    time.sleep(2 if record.msg == "iteration finished" else 0)
    return True

logging.getLogger("kibitz_services.trainer.coordinator").addFilter(pause_after_iteration)
"""


Fault = namedtuple("Fault", ["name", "process", "begin", "end"])


def make_kill_fault(process):
    return Fault("killed", process, process.kill, process.start)


@pytest.fixture
def triton_proxy(triton):
    """Simulates a suspended Triton. A SIGSTOP of one second would trip the Python backend's watchdog."""
    with TcpProxy(triton.address) as proxy:
        yield proxy


def test_deadline_client_fails_a_decide_that_waits_for_a_suspended_server(triton, triton_proxy):
    async def decide():
        async with DeadlineClient(triton_proxy.address, timeout=0.2, server=triton) as client:
            await client.decide(Request(make_example_view()))

    triton_proxy.suspend()
    with pytest.raises(RemoteError, match=r"DEADLINE_EXCEEDED: no answer within 0\.2 s"):
        asyncio.run(decide())


def wait_for_progress(deployment, loads, trainer):
    """Wait until every stage, from inference to training, has done new work."""
    required_increments = [
        *((lambda load=load: load.stats.source_counts["network"], 20) for load in loads),
        *((lambda load=load: load.stats.recorded_game_count, 1) for load in loads),
        (functools.partial(deployment.dataset.get_total_game_count, "doudizhu"), 1),
        (deployment.dataset.count_decisions, 1),
        (functools.partial(trainer.get_metric, "kibitz_trained_decisions_total"), 1),
    ]
    targets = [(get_count, get_count() + increment) for get_count, increment in required_increments]
    for get_count, target in targets:
        wait_until(lambda: get_count() >= target, 0.1)  # noqa: B023


def test_outages_fail_no_decide_and_lose_no_acknowledged_game(
    deployment, postgresql, kafka, triton, triton_proxy, tmp_path
):
    deployment.environment |= {
        "KIBITZ_TRITON": triton_proxy.address,
        "KIBITZ_POLL_SECONDS": "1",
        "KIBITZ_PLACEMENT__NETWORKS": json.dumps({"*/policy": "triton"}),
    }
    stable_gateway, killed_gateway, inference, search, collector = map(
        functools.partial(deployment.create_service, program=KIBITZ_COMMAND if IS_LONG_RUN else None),
        ("gateway", "gateway", "inference", "search", "collector"),
    )
    trainer = deployment.create_service(
        "trainer",
        KIBITZ_TRAINER=json.dumps(ENDLESS_CYCLE),
        KIBITZ_LOG_LEVEL="debug",
        **make_startup_script_environment(THROTTLE_TRAINER_SCRIPT, tmp_path),
    )
    services = (inference, search, collector, trainer, killed_gateway, stable_gateway)
    create_load = functools.partial(
        BackgroundLoad,
        timeout_seconds=RPC_TIMEOUT_SECONDS,
        client_type=AsyncClient if IS_LONG_RUN else functools.partial(DeadlineClient, server=stable_gateway),
        budget_ms=BUDGET_MS,
        table_count=TABLE_COUNT,
        move_delay_seconds=MOVE_DELAY_SECONDS,
    )

    # Faults that overlap are in different paths, so that neither hides the other or causes its recovery.
    serving_faults = [
        *map(make_kill_fault, (triton, inference, search, killed_gateway)),
        Fault("suspended", triton, triton_proxy.suspend, triton_proxy.resume),
    ]
    recording_faults = [
        make_kill_fault(collector),
        Fault("suspended", kafka, kafka.suspend, kafka.resume),
        *map(make_kill_fault, (trainer, postgresql, kafka)),
    ]
    outages = list(zip(serving_faults, recording_faults, strict=True))
    outages += [(fault,) for fault in serving_faults + recording_faults] * (ROUND_COUNT - 1)

    def inject_outage(faults):
        with contextlib.ExitStack() as stack:  # later tests use the same servers
            for fault in faults:
                fault.begin()
                stack.callback(fault.end)
            time.sleep(OUTAGE_SECONDS)
            stable_load.wait_for_increase(lambda stats: stats.source_counts.total(), increment=20)
            ended_at = time.monotonic()
        for fault in faults:
            fault.process.wait_until_ready()
        wait_for_progress(deployment, loads, trainer)
        description = " and ".join(f"{fault.name} {fault.process.log_path.stem}" for fault in faults)
        errors = dict(stable_load.stats.decide_error_counts)
        print(f"{description}: recovered in {time.monotonic() - ended_at:.1f} s; errors so far: {errors}")
        assert all(fault.process.is_running for fault in serving_faults + recording_faults)
        assert max(service.get_memory_mb() for service in services) < MAX_MEMORY_MB

    with (
        run_processes(*services),
        create_load(stable_gateway.address) as stable_load,
        create_load(killed_gateway.address) as interrupted_load,
    ):
        loads = (stable_load, interrupted_load)
        wait_for_progress(deployment, loads, trainer)
        initial_memory_mb = stable_gateway.get_memory_mb()
        for faults in outages:
            inject_outage(faults)
        memory_growth_mb = stable_gateway.get_memory_mb() - initial_memory_mb

        for load in loads:
            load.stop()
        acknowledged_ids = sorted(stable_load.acknowledged_game_ids + interrupted_load.acknowledged_game_ids)
        wait_until(lambda: deployment.dataset.get_total_game_count("doudizhu") >= len(acknowledged_ids), 0.1)
    stats = stable_load.stats
    latencies_ms = stats.build_summary(1)["call_ms"]
    print(f"{len(acknowledged_ids)} games; the gateway grew by {memory_growth_mb:.0f} MB; {latencies_ms} ms")

    batches = deployment.dataset.iterate_game_batches("doudizhu")
    assert sorted(event.game.record.game_id for batch in batches for event in batch) == acknowledged_ids
    assert DeadLetterStore(deployment.database).count_letters() == 0
    assert stats.decide_error_counts == {}
    assert stats.source_counts["rules"] > 0
    assert memory_growth_mb < MAX_MEMORY_GROWTH_MB
