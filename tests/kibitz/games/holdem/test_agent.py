import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from kibitz import Advisor, Client, GameRecord, InvalidRequestError, Level, PlayerStats, Request, Source
from kibitz.adapters.onnx_runtime import load_model
from kibitz.games.holdem.game import HOLDEM
from tests.support.holdem_positions import (
    choose_random_move,
    make_holdem_view,
    make_random_holdem_table,
    play_random_hand,
)
from tests.support.inference import FaultInjectingRuntime

LONG_BUDGET = {"budget_ms": 10_000}
RIVER_SHOVE = {"actions": "raise 6, call, check, check, check, check, raise 194", "stacks": (200, 200)}


def request_decision(advisor, view, **options):
    return advisor.decide(Request(view, **LONG_BUDGET | options))


def get_probabilities(advisor, view, **options):
    answer = request_decision(advisor, view, candidate_count=9, **options)
    return {candidate.move: candidate.probability for candidate in answer.candidates}


def create_advisor_with_logits(transform_logits):
    """Return an advisor whose policy logits pass through `transform_logits(logits, move_features)`."""
    model = load_model(HOLDEM)

    class TransformingRuntime:
        def run(self, network, inputs):
            outputs = model.runtime.run(network, inputs)
            return (
                [transform_logits(outputs[0], inputs["moves"]), outputs[1]]
                if network == "policy"
                else outputs
            )

    return Advisor({"holdem": replace(model, runtime=TransformingRuntime())}, games=["holdem"])


@pytest.fixture(scope="module")
def mixed_strategy_view(advisor):
    """A view in which no move has a probability of 2/3 or more."""
    flops = (
        make_holdem_view(1, "raise 5, call, check", (200, 200), hole, board="Kh7c5d")
        for hole in ("As9d", "8s6s", "7s6s", "QsJs")
    )
    return next(flop for flop in flops if max(get_probabilities(advisor, flop).values()) < 2 / 3)


@pytest.mark.parametrize("level", Level)
def test_decide_returns_only_legal_candidates(advisor, level):
    for seed in range(25):
        table, rng = make_random_holdem_table(seed), random.Random(seed)
        while not table.finished:
            answer = request_decision(advisor, table.view(), level=level, candidate_count=9)
            assert {candidate.move for candidate in answer.candidates} == set(table.legal_moves())
            assert sum(candidate.probability for candidate in answer.candidates) == pytest.approx(1)
            assert (answer.move_number, answer.source != Source.SEARCH) == (table.move_count, True)
            table.play(choose_random_move(table, rng))


def test_decide_samples_moves_by_probability(advisor, mixed_strategy_view):
    random.seed(0)
    moves = [request_decision(advisor, mixed_strategy_view, game_id="g").move for _ in range(1500)]
    random.seed(0)
    repeated_moves = [request_decision(advisor, mixed_strategy_view, game_id="g").move for _ in range(100)]
    assert repeated_moves != moves[:100]
    for move, probability in get_probabilities(advisor, mixed_strategy_view).items():
        assert Counter(moves)[move] / len(moves) == pytest.approx(probability, abs=0.07)


def test_decide_with_seed_is_repeatable_but_varies_by_view(advisor, mixed_strategy_view):
    assert len({request_decision(advisor, mixed_strategy_view, seed=1).move for _ in range(20)}) == 1
    deeper_views = (replace(mixed_strategy_view, stacks=[200, 200 + extra]) for extra in range(40))
    assert len({request_decision(advisor, view, seed=1).move for view in deeper_views}) > 1


def test_expert_level_equals_strong_level(advisor, mixed_strategy_view):
    assert get_probabilities(advisor, mixed_strategy_view, level=Level.EXPERT) == get_probabilities(
        advisor, mixed_strategy_view, level=Level.STRONG
    )


@pytest.mark.parametrize("level", Level)
def test_postprocessing_removes_blunders(level):
    folding_advisor, calling_advisor = (
        create_advisor_with_logits(lambda logits, moves, kind=kind: logits + moves[:, kind])
        for kind in (0, 1)
    )
    nuts = make_holdem_view(1, hole_cards="AhKh", board="QhJhTh3c2d", **RIVER_SHOVE)
    aces = make_holdem_view(0, "raise 200", (200, 200), "AsAd")
    weak_hand = make_holdem_view(1, hole_cards="5s4s", board="QhJhTh3c2d", **RIVER_SHOVE)
    assert (
        get_probabilities(folding_advisor, nuts, level=level)["fold"]
        == get_probabilities(folding_advisor, aces, level=level)["fold"]
        == 0
    )
    assert get_probabilities(calling_advisor, weak_hand, level=level)["call"] == 0


@pytest.mark.parametrize(("hole_cards", "blunder"), [("AhKh", "fold"), ("5s4s", "call")])
def test_postprocessing_keeps_blunder_that_is_the_only_allowed_move(advisor, hole_cards, blunder):
    view = make_holdem_view(1, hole_cards=hole_cards, board="QhJhTh3c2d", **RIVER_SHOVE)
    assert get_probabilities(advisor, view, allowed_moves=[blunder], review=True) == {blunder: 1}


def test_postprocessing_replaces_blunder_call_with_fold():
    calling_advisor = create_advisor_with_logits(
        lambda logits, moves: np.where(moves[:, 1], 5, 0).astype(np.float32)
    )
    actions = RIVER_SHOVE["actions"].replace("194", "120")
    weak_hand = make_holdem_view(1, actions, (200, 200), "5s4s", board="QhJhTh3c2d")
    probabilities = get_probabilities(calling_advisor, weak_hand, level=Level.NOVICE)
    assert probabilities["fold"] == pytest.approx(1, abs=1e-9)


def test_postprocessing_prunes_unlikely_moves():
    noisy_advisor = create_advisor_with_logits(
        lambda logits, moves: np.where(moves[:, 0], 0, -5).astype(np.float32)
    )
    probabilities = get_probabilities(noisy_advisor, make_holdem_view(2, hole_cards="9s5d"))
    assert probabilities["fold"] == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    ("allowed", "expected_move"),
    [
        (["fold", "Raise to 7", "raise 3", "raise 999"], "raise 7"),
        (["fold", "call"], "call"),
        (["all-in", "fold"], "raise 200"),
    ],
)
def test_allowed_moves_accept_any_legal_raise_size(advisor, allowed, expected_move):
    assert (
        request_decision(advisor, make_holdem_view(2, hole_cards="AsAd"), allowed_moves=allowed).move
        == expected_move
    )


def test_allowed_moves_resolve_bare_raise_and_free_fold(advisor):
    assert len(get_probabilities(advisor, make_holdem_view(2), allowed_moves=["raise"])) == 5
    assert (
        request_decision(advisor, make_holdem_view(1, "call, call"), allowed_moves=["fold", "call"]).move
        == "check"
    )
    with pytest.raises(InvalidRequestError, match="no move that is legal"):
        request_decision(advisor, make_holdem_view(2), allowed_moves=["check", "raise 3"])


def test_candidate_values_are_net_chips(advisor):
    answer = request_decision(
        advisor, make_holdem_view(1, hole_cards="AhKh", board="QhJhTh3c2d", **RIVER_SHOVE), candidate_count=2
    )
    assert [(candidate.move, candidate.value) for candidate in answer.candidates] == [
        ("call", 200),
        ("fold", -6),
    ]


def test_policy_adapts_bluffs_to_opponent_stats(advisor):
    def get_bluff_probability(opponent_stats):
        missed_draw = make_holdem_view(
            1, "raise 5, call, check, check, check, check, check", (200, 200), "6s4s", board="KhTc9d2c3h"
        )
        return (
            1
            - get_probabilities(advisor, replace(missed_draw, stats=[opponent_stats, PlayerStats()]))["check"]
        )

    frequent_folder = PlayerStats(hands=300, vpip=90, pfr=30, folds=140, checks=200, calls=20, raises=20)
    calling_station = PlayerStats(hands=300, vpip=290, pfr=10, folds=5, checks=500, calls=350, raises=20)
    assert get_bluff_probability(frequent_folder) > get_bluff_probability(calling_station) + 0.3


def test_decide_falls_back_to_heuristic_when_inference_fails():
    runtime = FaultInjectingRuntime(load_model(HOLDEM))
    failing_advisor = Advisor(runtime.models, games=["holdem"])
    runtime.before_run = lambda *_: 1 / 0
    answers = [
        request_decision(failing_advisor, make_holdem_view(0, "raise 200", (200, 200), hole))
        for hole in ("AsAd", "7s2d")
    ]
    assert [(answer.move, answer.source) for answer in answers] == [
        ("call", Source.RULES),
        ("fold", Source.RULES),
    ]


def test_server_matches_library_for_decide_and_record(server, advisor, mixed_strategy_view):
    request = Request(
        replace(mixed_strategy_view, stats=[PlayerStats(9, 8, 7, 6, 5, 4, 3)] * 2), seed=3, **LONG_BUDGET
    )
    record = play_random_hand(5, "holdem-5")
    with Client(server.grpc_target) as client:
        assert client.decide(request) == advisor.decide(request)
        points = client.record_game(record)
        stored = client.get_game("holdem-5")
        with pytest.raises(InvalidRequestError, match=r"holdem\.board"):
            client.record_game(GameRecord("holdem-6", replace(record.play, board="2c")))
    replay = HOLDEM.parse_record(record.play)
    assert (stored.record.play, stored.points) == (replay.record, points)
    assert points == HOLDEM.compute_payoffs(replay.states[-1:])


def test_http_decide_requires_button_and_keeps_64_bit_chips(server):
    table = {"seat": 1, "stacks": [str(2**59 + 1)] * 2, "smallBlind": 1, "bigBlind": 2, "holeCards": "AsAd"}
    error_response = server.http.post("/v1/decide", json={"holdem": table})
    assert (error_response.status_code, error_response.json()["message"]) == (
        400,
        "holdem.button: is missing",
    )
    answer = server.http.post(
        "/v1/decide", json={"holdem": table | {"button": 1}, "allowedMoves": ["all-in"]}
    )
    assert answer.json()["move"] == f"raise {2**59 + 1}"
