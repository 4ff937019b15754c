"""Fallback from search to the policy network, and then to the heuristic, with faults in real networks."""

import asyncio
import contextlib
import threading
import time
from collections import Counter

import pytest

from kibitz import Advisor, AsyncAdvisor, DoudizhuView, Level, PlaySettings, Request, Source
from kibitz.advisor import admission
from kibitz.advisor.engine import LocalEngine
from kibitz.advisor.job import VersionedAgent
from kibitz.advisor.routing import ModelRouter, ModelRoutes
from kibitz.advisor.scheduler import MAX_STEP_COST, Scheduler
from kibitz.agents import tree_search
from kibitz.games.doudizhu.agent import DoudizhuAgent
from tests.support.clock import ManualClock
from tests.support.doudizhu_positions import EXAMPLE_MOVES, make_example_view
from tests.support.inference import FaultInjectingRuntime, make_deterministic_request
from tests.support.waiting import TEST_TIMEOUT_SECONDS

GAME_NAMES = ["doudizhu"]


@pytest.fixture
def runtime(model):
    return FaultInjectingRuntime(model)


@pytest.fixture
def release_event():
    """An event for injected hooks to block on. It is set at teardown, so that no thread stays blocked."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def clock(monkeypatch):
    """Replaces the clock of the deadline policy, the scheduler and the agents."""
    clock = ManualClock()
    monkeypatch.setattr(time, "perf_counter", clock)
    return clock


@pytest.fixture
def timed_advisor(runtime, clock, monkeypatch):
    """An advisor whose inference advances `clock`, and whose search ends only at its deadline."""
    advisor, runtime.before_run = Advisor(runtime.models, games=GAME_NAMES), clock.advance_by_rows
    monkeypatch.setattr(tree_search, "MIN_ELIMINATION_DEALS", tree_search.MAX_DEALS)
    return advisor


@pytest.mark.parametrize(
    ("failing_network", "expected_source"), [("policy", Source.RULES), ("value", Source.NETWORK)]
)
def test_decide_falls_back_when_inference_fails(runtime, failing_network, expected_source, caplog):
    advisor = Advisor(runtime.models, games=GAME_NAMES)

    def fail_inference(network, _):
        if network == failing_network:
            raise RuntimeError("injected")

    runtime.before_run = fail_inference
    answer = advisor.decide(make_deterministic_request(make_example_view(), candidate_count=9))
    assert answer.source == expected_source
    assert {candidate.move for candidate in answer.candidates} == EXAMPLE_MOVES
    assert bool(answer.model_version) == (expected_source == Source.NETWORK)
    assert "injected" in caplog.text
    runtime.before_run = lambda *_: None
    assert advisor.decide(make_deterministic_request(make_example_view())).source == Source.SEARCH


@pytest.mark.parametrize(
    ("blocked_network", "expected_source"), [("policy", Source.RULES), ("value", Source.NETWORK)]
)
def test_decide_falls_back_at_deadline_when_inference_blocks(
    runtime, release_event, clock, blocked_network, expected_source
):
    blocked_event = threading.Event()

    def block_inference(network, _):
        if network == blocked_network:
            blocked_event.set()
            release_event.wait(TEST_TIMEOUT_SECONDS)

    async def decide_while_blocked(advisor, view):
        task = asyncio.create_task(advisor.decide(Request(view, budget_ms=20)))
        await asyncio.sleep(0)  # so that the request is admitted before the clock advances
        await asyncio.to_thread(blocked_event.wait, TEST_TIMEOUT_SECONDS)
        clock.now += 0.0179
        await asyncio.wait([task], timeout=0)
        assert not task.done()
        clock.now += 0.0002  # past the fallback deadline, which is 2 ms before the end of the budget
        return await task

    async def run_scenario():
        asyncio.get_running_loop().time = clock
        async with AsyncAdvisor(runtime.models, games=GAME_NAMES) as advisor:
            runtime.before_run = block_inference
            blocked_answer = await decide_while_blocked(advisor, make_example_view())
            queued_answer = await decide_while_blocked(
                advisor, DoudizhuView(seat=0, hand="3456789TJAA2222BR")
            )
            release_event.set()
            recovered_answer = await advisor.decide(make_deterministic_request(make_example_view()))
            return blocked_answer, queued_answer, recovered_answer

    blocked_answer, queued_answer, recovered_answer = asyncio.run(run_scenario())
    assert (blocked_answer.source, blocked_answer.move in EXAMPLE_MOVES) == (expected_source, True)
    assert (queued_answer.source, queued_answer.move) == (Source.RULES, "bid 3")
    assert recovered_answer.source == Source.SEARCH


def test_expired_job_falls_back_to_heuristic(model):
    request = make_deterministic_request(make_example_view(), allowed_moves=["KK", "22"])
    job = admission.admit_request(request, received_at=5, rpc_deadline=4)
    job.start(VersionedAgent(DoudizhuAgent(model, PlaySettings()), model.name))
    Scheduler(clock=ManualClock(5)).run_to_completion([job])
    answer = job.build_answer()
    assert (answer.source, answer.move in {"KK", "22"}) == (Source.RULES, True)


@pytest.mark.parametrize("budget_ms", [20, 200])
def test_search_uses_most_of_its_budget(timed_advisor, clock, budget_ms):
    answer = timed_advisor.decide(Request(make_example_view(), budget_ms=budget_ms, seed=0))
    assert answer.source == Source.SEARCH
    assert 0.7 * budget_ms < 1000 * clock.now <= budget_ms


def test_overload_cuts_search_before_any_heuristic_fallback(timed_advisor, clock):
    requests = [Request(make_example_view(), budget_ms=40, seed=seed) for seed in range(200)]
    source_counts = Counter(answer.source for answer in timed_advisor.batch_decide(requests))
    assert source_counts.keys() == {Source.SEARCH, Source.NETWORK}
    assert clock.now <= 0.040


def test_search_recovers_from_a_stall_within_a_short_budget(timed_advisor, runtime, clock):
    runtime.before_run = lambda *_: setattr(clock, "now", clock.now + 0.3)
    timed_advisor.batch_decide([make_deterministic_request(make_example_view(), level=Level.CASUAL)] * 16)
    runtime.before_run = clock.advance_by_rows
    answers = (timed_advisor.decide(Request(make_example_view(), budget_ms=10)) for _ in range(300))
    assert next(answers).source == Source.NETWORK
    assert any(answer.source == Source.SEARCH for answer in answers)


def test_overlapping_calls_get_one_round_each_and_a_lone_call_gets_more(runtime, clock):
    async def search(engine):
        job = admission.admit_request(Request(make_example_view(), budget_ms=18, seed=0), clock.now)
        await engine.execute_jobs([job])
        return job.agent_context.effort_used

    async def run_scenario(engine):
        asyncio.get_running_loop().time = clock
        idle_effort = await search(engine)
        return idle_effort, (await asyncio.gather(*(search(engine) for _ in range(24))))[-1]

    router, agent = ModelRouter(), DoudizhuAgent(runtime.models["doudizhu"], PlaySettings())
    router.routes["doudizhu"] = ModelRoutes(VersionedAgent(agent, "model"))
    runtime.before_run = lambda *_: setattr(clock, "now", clock.now + 2e-4)
    with contextlib.closing(LocalEngine(router)) as engine:
        idle_effort, loaded_effort = asyncio.run(run_scenario(engine))
    assert loaded_effort == tree_search.SHORT_FIRST_ROUND_DEALS
    assert idle_effort > tree_search.FIRST_ROUND_DEALS


@pytest.mark.usefixtures("clock")  # it stands still, so no time slice or step limit is reached
def test_concurrent_requests_share_inference_calls(runtime, release_event):
    batch_sizes, blocked_event = [], threading.Event()
    request = make_deterministic_request(make_example_view(), level=Level.STRONG)

    def block_inference(_, inputs):
        batch_sizes.append(len(inputs["views"]))
        blocked_event.set()
        release_event.wait(TEST_TIMEOUT_SECONDS)

    async def run_scenario():
        async with AsyncAdvisor(runtime.models, games=GAME_NAMES) as advisor:
            runtime.before_run = block_inference
            first_call = asyncio.create_task(advisor.decide(request))
            await asyncio.to_thread(blocked_event.wait, TEST_TIMEOUT_SECONDS)
            queued_calls = asyncio.gather(*(advisor.decide(request) for _ in range(300)))
            await asyncio.sleep(0)
            release_event.set()
            return [await first_call, *await queued_calls]

    assert {answer.source for answer in asyncio.run(run_scenario())} == {Source.NETWORK}
    assert batch_sizes == [1, MAX_STEP_COST, 300 - MAX_STEP_COST]


def test_cancelled_request_stops_its_search(runtime, release_event):
    called_networks, blocked_event = [], threading.Event()

    def block_inference(network, _):
        called_networks.append(network)
        blocked_event.set()
        release_event.wait(TEST_TIMEOUT_SECONDS)

    async def run_scenario():
        async with AsyncAdvisor(runtime.models, games=GAME_NAMES) as advisor:
            runtime.before_run, view = block_inference, make_example_view()
            cancelled_call = asyncio.create_task(
                advisor.decide(make_deterministic_request(view, effort=4096))
            )
            await asyncio.to_thread(blocked_event.wait, TEST_TIMEOUT_SECONDS)
            cancelled_call.cancel()
            await asyncio.wait([cancelled_call])
            release_event.set()
            await advisor.decide(make_deterministic_request(view, level=Level.STRONG))

    asyncio.run(run_scenario())
    assert called_networks == ["policy", "policy"]
