"""Batching of inference requests."""

import numpy as np
import pytest

from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.search.inference import (
    InferenceRequest,
    merge_requests,
    request_inference,
    run_batched,
    run_coroutines,
)
from tests.support.inference import make_random_states


def test_run_coroutines_batches_requests_and_routes_results():
    batch_sizes = []

    def double_rows(rows):
        batch_sizes.append(len(rows))
        return rows * 2

    def double_repeatedly(initial_value, step_count):
        rows = np.array([initial_value] * initial_value)
        for _ in range(step_count):
            rows = yield from request_inference(double_rows, rows)
        return rows.tolist()

    coroutines = [double_repeatedly(*arguments) for arguments in ((1, 2), (2, 1), (3, 0), (4, 1))]
    assert sorted(run_coroutines(coroutines, concurrency=3)) == [[3, 3, 3], [4], [4, 4], [8, 8, 8, 8]]
    assert batch_sizes == [3, 5]


def test_merged_coroutines_are_one_request_each_and_still_share_batches():
    batch_sizes = []

    def double_rows(rows):
        batch_sizes.append(len(rows))
        return rows * 2

    def double_repeatedly(step_count):
        rows = np.ones(1, np.int64)
        for _ in range(step_count):
            rows = yield from request_inference(double_rows, rows)
        return rows.item()

    coroutines = [merge_requests(double_repeatedly(step_count), 10 * step_count) for step_count in (3, 1, 2)]
    requests = list(map(next, coroutines))
    assert ([request.cost for request in requests], batch_sizes) == ([30, 10, 20], [])
    for coroutine, result, expected in zip(coroutines, run_batched(requests), (8, 2, 4), strict=True):
        with pytest.raises(StopIteration) as stop:
            coroutine.send(result)
        assert stop.value.value == expected
    assert batch_sizes == [3, 2, 1]


def test_run_batched_matches_individual_network_calls(model):
    states = make_random_states(DOUDIZHU, 12, 3)
    groups = [states[:1], states[1:5], states[5:]]
    requests = [InferenceRequest(model.score_moves, DOUDIZHU.get_views(group), 1) for group in groups]
    requests.insert(1, InferenceRequest(model.estimate_outcomes, states, 1))
    results, expected_results = (
        run_batched(requests),
        [request.function(request.rows) for request in requests],
    )
    np.testing.assert_allclose(results.pop(1), expected_results.pop(1), atol=1e-4)
    for result, expected in zip(results, expected_results, strict=True):
        for field in ("offsets", "moves"):
            np.testing.assert_array_equal(getattr(result, field), getattr(expected, field))
        for field in ("scores", "beliefs"):
            np.testing.assert_allclose(getattr(result, field), getattr(expected, field), atol=1e-4)
