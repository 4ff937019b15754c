"""Each margin of `DeadlinePolicy`, on an injected clock."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kibitz.advisor.deadlines import DeadlinePolicy, Deadlines, LatencyMargin
from tests.support.clock import ManualClock


@pytest.mark.parametrize(
    ("budget_ms", "rpc_timeout_ms", "expected_response_ms", "expected_search_ms"),
    [(20, math.inf, 20, 18), (4, math.inf, 4, 3), (20, 1000, 20, 18), (10_000, 100, 88, 86)],
    ids=["budget", "short_budget", "long_rpc_timeout", "short_rpc_timeout"],
)
def test_create_deadlines_subtracts_margins(
    budget_ms, rpc_timeout_ms, expected_response_ms, expected_search_ms
):
    deadlines = DeadlinePolicy(ManualClock(5)).create_deadlines(
        budget_ms / 1000, 5, 5 + rpc_timeout_ms / 1000
    )
    assert [1000 * (deadline - 5) for deadline in deadlines] == pytest.approx(
        [expected_response_ms, expected_search_ms, expected_search_ms]
    )


@pytest.mark.parametrize(
    ("now", "rpc_deadline", "expected_fallback"),
    [(0, math.inf, 0.013), (0.05, math.inf, 0.06), (0.05, 0.06, 0.052)],
    ids=["within_budget", "budget_exhausted", "limited_by_rpc_deadline"],
)
def test_batch_margin_allows_one_inference_call(now, rpc_deadline, expected_fallback):
    policy = DeadlinePolicy(ManualClock(now))
    (deadlines,) = policy.apply_batch_margin([policy.create_deadlines(0.02, 0)], 100, rpc_deadline)
    assert deadlines == pytest.approx((0.02, expected_fallback, 0.013))


@pytest.mark.parametrize(("search_deadline", "expected_deadline"), [(0.02, 0.014), (1, 0.985)])
def test_concurrency_margin_is_capped(search_deadline, expected_deadline):
    deadlines = Deadlines(2, search_deadline, search_deadline)
    assert DeadlinePolicy(ManualClock()).apply_concurrency_margin(deadlines) == pytest.approx(
        (2, expected_deadline, expected_deadline)
    )


def test_event_loop_lag_shortens_only_the_search_and_only_where_margins_apply():
    deadlines = Deadlines(2, 1, 1)
    assert DeadlinePolicy(ManualClock()).apply_concurrency_margin(deadlines, 0.001) == pytest.approx(
        (2, 0.985, 0.973)
    )
    assert DeadlinePolicy(applies_margins=False).apply_concurrency_margin(deadlines, 0.001) == deadlines


@pytest.mark.parametrize(("overlap_fraction", "expected_deadline"), [(0, 0.035), (0.5, 0.035), (1, 0.03)])
def test_refinement_deadline_falls_as_more_calls_overlap(overlap_fraction, expected_deadline):
    deadline = DeadlinePolicy().get_refinement_deadline(Deadlines(0.05, 0.035, 0.035), overlap_fraction)
    assert deadline == pytest.approx(expected_deadline)


def test_search_service_reserves_the_round_trip_for_a_first_round():
    deadline = DeadlinePolicy(applies_margins=False).get_refinement_deadline(Deadlines(1, 1, 1), 0)
    assert deadline == pytest.approx(0.996)


@pytest.mark.parametrize(
    ("overruns_seconds", "job_count", "expected_timeout_seconds"),
    [
        ([], 1, 0.045),
        ([0.008], 1, 0.038),
        ([60], 1, 0.020),
        ([60] + [-0.001] * 100, 1, 0.045),
        ([], 200, 0.04),
    ],
    ids=["minimum_margin", "late_response", "maximum_margin", "recovered", "large_batch"],
)
def test_latency_margin_sets_search_timeout(overruns_seconds, job_count, expected_timeout_seconds):
    policy, margin = DeadlinePolicy(ManualClock()), LatencyMargin()
    for overrun_seconds in overruns_seconds:
        margin.record_overrun(overrun_seconds)
    timeout_seconds = policy.get_search_timeout(Deadlines(1, 0.05, 0.05), job_count, margin.seconds)
    assert timeout_seconds == pytest.approx(expected_timeout_seconds)


def test_latency_margin_is_capped_by_fraction_of_remaining_time():
    timeout_seconds = DeadlinePolicy(ManualClock()).get_search_timeout(Deadlines(1, 0.02, 0.02), 1, 0.03)
    assert timeout_seconds == pytest.approx(0.008)


@given(st.floats(0.001, 10), st.floats(0.001, 20), st.integers(1, 256))
def test_policy_without_margins_uses_whole_timeout(budget_seconds, rpc_deadline, batch_size):
    policy = DeadlinePolicy(ManualClock(), applies_margins=False)
    deadlines = policy.create_deadlines(budget_seconds, 0, rpc_deadline)
    (deadlines,) = policy.apply_batch_margin([deadlines], batch_size, rpc_deadline)
    assert deadlines.search == deadlines.response == min(budget_seconds, rpc_deadline)
    assert deadlines.search <= deadlines.fallback <= rpc_deadline
