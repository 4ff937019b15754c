"""Bulk jobs must answer exactly as single jobs do."""

import dataclasses
import itertools
import random

import numpy as np
import pytest

from kibitz import (
    Advisor,
    DoudizhuRules,
    DoudizhuView,
    InvalidRequestError,
    Level,
    Objective,
    Request,
    Source,
)
from kibitz.advisor import admission
from kibitz.advisor.bulk_admission import admit_batch, read_bulk_fields
from kibitz.advisor.bulk_job import INITIAL_MAX_REQUEST_COST, BulkJob, ScoredRows
from kibitz.advisor.deadlines import read_clock
from kibitz.advisor.job import VersionedAgent
from kibitz.advisor.routing import ModelRouter, ModelRoutes
from kibitz.advisor.scheduler import Scheduler
from kibitz.errors import UnavailableError
from kibitz.games.doudizhu.agent import DoudizhuAgent
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.validation.view import parse_views
from kibitz.settings import PlaySettings
from kibitz.wire.advisor import convert_or_error, encode_request
from kibitz.wire.bulk import decode_bulk_fields
from tests.support.doudizhu_positions import iterate_random_turns, make_example_view
from tests.support.inference import FaultInjectingRuntime
from tests.support.mutation import mutate_document

PLATFORM_RULES = DoudizhuRules(call_and_rob=True, doubling=True, bomb_as_kickers=True, max_multiplier=16)


@pytest.fixture(scope="module")
def views():
    tables = itertools.chain(iterate_random_turns(2), iterate_random_turns(2, 1, PLATFORM_RULES))
    return [table.view() for table in tables][:250]


def make_request(view, **options):
    return Request(view, **{"level": Level.STRONG, "budget_ms": 10_000, "seed": 1} | options)


def admit_requests(requests):
    received_at = read_clock()
    return list(
        admit_batch(requests, read_bulk_fields, lambda request: admission.admit_request(request, received_at))
    )


def mutate_view(view, rng):
    fields = {field.name: getattr(view, field.name) for field in dataclasses.fields(view)}
    fields = {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}
    name = rng.choice(["seat", "hand", "bottom", "landlord", "first_bidder", "plays", "plays", "bids"])
    value = mutate_document(fields[name], rng)
    is_list = isinstance(fields[name], list)
    return view if is_list != isinstance(value, list) else DoudizhuView(**fields | {name: value})


def describe_results(results):
    return [str(result) if isinstance(result, InvalidRequestError) else result for result in results]


def test_parse_views_accepts_only_what_parse_view_accepts(views):
    rng = random.Random(0)
    mutated_views = [mutate_view(view, rng) for view in views * 8]
    mutated_views += [
        make_example_view(plays=plays) for plays in (["99\npass"], ["9", "pass\n"], ["pass"] * 161)
    ]
    mutated_views += [make_example_view(hand="3345678TTJQKKA22B\n9QR", bottom="99", plays=[])]
    all_views = views + mutated_views
    parsed = parse_views([read_bulk_fields(make_request(view))[3] for view in all_views])
    assert all(parsed.is_valid[: len(views)])
    assert 0.1 < np.mean(parsed.is_valid[len(views) :]) < 0.5
    for view, row, phase, move_number, is_valid in zip(all_views, *parsed, strict=True):
        if is_valid:
            # A leading space selects the parser of other notations.
            expected = DOUDIZHU.parse_view(dataclasses.replace(view, hand=f" {view.hand}"))
            assert (row.tolist(), phase, move_number) == (expected.view[0].tolist(), *expected[1:])


def test_message_has_same_bulk_fields_as_request(views):
    for view in views[::10]:
        request = make_request(view, game_id="g", objective=Objective.WINS, model="m", effort=3)
        *fields, view_fields = decode_bulk_fields(encode_request(request))
        *expected_fields, expected_view_fields = read_bulk_fields(request)
        assert fields == expected_fields
        assert view_fields == tuple(
            list(value) if isinstance(value, tuple) else value for value in expected_view_fields
        )


def test_batch_equals_single_answers_and_errors(advisor, views):
    rng = random.Random(1)
    options = [{}] * 6 + [
        {"objective": Objective.WINS},
        {"seed": 7},
        {"seed": -1},
        {"game_id": "\x00"},
        {"budget_ms": 0},
        {"budget_ms": 10_000.0},
        {"model": "doudizhu/0"},
        {"level": Level.NOVICE},
        {"allowed_moves": ["pass"]},
    ]
    requests = [
        make_request(mutate_view(view, rng) if rng.random() < 0.2 else view, **rng.choice(options))
        for view in views
    ]
    requests.append(make_request(make_example_view(plays=["9 9"])))
    assert len({entry for entry in admit_requests(requests) if isinstance(entry, BulkJob)}) >= 2
    expected = [convert_or_error(advisor.decide, request) for request in requests]
    assert describe_results(advisor.batch_decide(requests)) == describe_results(expected)


@pytest.fixture(scope="module")
def failing_model(model):
    def raise_error(*_):
        raise UnavailableError("injected")

    runtime = FaultInjectingRuntime(model)
    runtime.before_run = raise_error
    return runtime.models["doudizhu"]


@pytest.mark.parametrize("does_canary_fail", [False, True])
def test_rows_are_routed_and_logged_as_single_jobs(model, failing_model, views, does_canary_fail):
    router, canary_model = ModelRouter(), failing_model if does_canary_fail else model
    router.routes["doudizhu"] = ModelRoutes(
        VersionedAgent(DoudizhuAgent(model, PlaySettings()), "live"),
        VersionedAgent(DoudizhuAgent(canary_model, PlaySettings()), "canary"),
        0.5,
    )
    requests = [make_request(view, game_id=f"game {index}") for index, view in enumerate(views[:120])]
    (bulk_job,) = set(admit_requests(requests))
    single_jobs = [admit_requests([request])[0] for request in requests]
    router.start_jobs(jobs := admission.prepare_batch([bulk_job, *single_jobs]))
    Scheduler().run_to_completion(jobs)

    bulk_result = bulk_job.get_result()
    assert set(zip(bulk_result.sources, bulk_result.model_versions, strict=True)) == {
        (Source.FORCED, ""),
        (Source.NETWORK, "live"),
        (Source.RULES, "") if does_canary_fail else (Source.NETWORK, "canary"),
    }
    for index, job in enumerate(single_jobs):
        result, expected = bulk_job.get_row_result(bulk_result, index), job.get_result()
        assert result._replace(output=None) == expected._replace(output=None)
        assert (result.output.source, result.output.moves[0]) == (
            expected.output.source,
            expected.output.moves[0],
        )
        assert result.output.probabilities == pytest.approx(expected.output.probabilities, abs=1e-4)


def test_failed_inference_falls_back_to_heuristic(model):
    def raise_error(*_):
        raise UnavailableError("injected")

    runtime = FaultInjectingRuntime(model)
    advisor = Advisor(runtime.models, games=["doudizhu"])
    runtime.before_run = raise_error
    request = make_request(make_example_view())
    assert advisor.batch_decide([request] * 8) == [advisor.decide(request)] * 8
    assert advisor.decide(request).source == Source.RULES


def test_stopped_job_keeps_the_rows_that_it_has_scored(model):
    router, (job,) = ModelRouter(), set(admit_requests([make_request(make_example_view())] * 100))
    router.routes["doudizhu"] = ModelRoutes(VersionedAgent(DoudizhuAgent(model, PlaySettings()), "live"))
    router.start_jobs([job])
    job.resume(job.pending_inference.function(job.pending_inference.rows))
    expected_sources = [Source.NETWORK] * INITIAL_MAX_REQUEST_COST + [Source.RULES] * (
        100 - INITIAL_MAX_REQUEST_COST
    )
    assert job.get_result().sources == expected_sources


def test_scores_from_another_process_must_match_legal_moves():
    (job,) = set(admit_requests([make_request(make_example_view())] * 4))
    moves = DOUDIZHU.get_legal_moves(job.rows.views[:1])[1]
    valid_rows = ScoredRows("v", np.array([3]), moves, np.ones(len(moves), np.float32))
    assert job.matches_legal_moves(valid_rows)
    for changes in (
        {"row_indices": np.array([4])},
        {"row_indices": np.array([-1])},
        {"moves": moves[::-1]},
        {"scores": valid_rows.scores[1:]},
    ):
        assert not job.matches_legal_moves(valid_rows._replace(**changes))
