import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from kibitz import (
    Advisor,
    DoudizhuRules,
    DoudizhuView,
    InvalidRequestError,
    Level,
    PlaySettings,
    Request,
    Source,
)
from kibitz.agents.types import AgentContext
from kibitz.games.doudizhu.agent import DoudizhuAgent
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels.layout import STAKE
from tests.support.doudizhu_positions import EXAMPLE_MOVES, iterate_random_turns, make_example_view
from tests.support.inference import make_deterministic_request, run_coroutine

TWO_BOMBS_VIEW = DoudizhuView(
    seat=0,
    hand="6666BR",
    landlord=0,
    bottom="56B",
    plays=["89TJQKA", "pass", "pass", "333444", "pass", "pass", "5", "pass", "pass"],
)


@pytest.mark.parametrize("level", Level)
@pytest.mark.parametrize("options", [None, DoudizhuRules(bomb_as_kickers=True, body_rank_as_kicker=True)])
def test_candidates_equal_legal_moves(advisor, level, options):
    for table in iterate_random_turns(2, seed=level, options=options):
        answer = advisor.decide(
            make_deterministic_request(table.view(), level=level, effort=2, candidate_count=1000)
        )
        legal_moves = table.legal_moves()
        assert sorted(candidate.move for candidate in answer.candidates) == sorted(legal_moves)
        assert sum(candidate.probability for candidate in answer.candidates) == pytest.approx(1, abs=1e-4)
        assert answer.move in (legal_moves if level < Level.STRONG else [answer.candidates[0].move])
        assert (answer.source == Source.FORCED) == (len(legal_moves) == 1)
        assert all((candidate.value is None) == (len(legal_moves) == 1) for candidate in answer.candidates)


@pytest.mark.parametrize(("level", "source"), [(Level.EXPERT, Source.SEARCH), (Level.STRONG, Source.NETWORK)])
def test_answer_reports_source_and_model_version(advisor, model, level, source):
    answer = advisor.decide(make_deterministic_request(make_example_view(), level=level))
    assert (answer.source, answer.model_version, answer.move_number) == (source, model.name, 1)
    assert answer.move in EXAMPLE_MOVES
    assert answer.candidates == ()


@pytest.mark.parametrize("level", [Level.STRONG, Level.EXPERT])
def test_decide_plays_bombs_without_splitting_them(advisor, level):
    assert advisor.decide(make_deterministic_request(TWO_BOMBS_VIEW, level=level)).move in {"6666", "BR"}


def test_candidate_value_scales_with_stake(advisor, model):
    # Two bombs and a spring give a multiplier of 8, which each peasant pays to the landlord.
    for view, expected_value in ((TWO_BOMBS_VIEW, 16), (replace(TWO_BOMBS_VIEW, bids=["bid 3"]), 48)):
        answer = advisor.decide(make_deterministic_request(view, candidate_count=1))
        assert answer.candidates[0].value == expected_value
    # Only the stake changes here, as a bid would also change the networks' inputs.
    contexts = [
        AgentContext(DOUDIZHU.parse_view(make_example_view()).view, effort=12, seed=1, value_count=4)
        for _ in range(2)
    ]
    contexts[1].view[0, STAKE] = 3
    for context in contexts:
        run_coroutine(DoudizhuAgent(model, PlaySettings())(context))
    stake_1_values, stake_3_values = (context.output.values[:4] for context in contexts)
    assert stake_3_values == pytest.approx(3 * stake_1_values, abs=1e-4)


def test_decide_is_deterministic_across_threads(advisor):
    request = make_deterministic_request(make_example_view(), effort=40, candidate_count=3)
    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(advisor.decide, [request] * 8))) == 1
    assert advisor.decide(request) != advisor.decide(
        make_deterministic_request(make_example_view(), effort=40, candidate_count=3, seed=2)
    )


def test_candidate_count_does_not_change_move(advisor):
    for table in iterate_random_turns(1, seed=5):
        plain_answer, answer_with_candidates = (
            advisor.decide(make_deterministic_request(table.view(), effort=4, candidate_count=count))
            for count in (0, 5)
        )
        assert plain_answer.move == answer_with_candidates.move


@pytest.mark.parametrize("level", Level)
def test_decide_restricts_answer_to_allowed_moves(advisor, level):
    answer = advisor.decide(
        make_deterministic_request(
            make_example_view(), level=level, allowed_moves=["2 2", "k,k", "AA"], candidate_count=9
        )
    )
    assert {candidate.move for candidate in answer.candidates} == {"22", "KK"} >= {answer.move}
    forced_answer = advisor.decide(
        make_deterministic_request(make_example_view(), level=level, allowed_moves=["22"])
    )
    assert (forced_answer.move, forced_answer.source, forced_answer.model_version) == (
        "22",
        Source.FORCED,
        "",
    )


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"allowed_moves": ["33"]}, "allowed_moves"),
        ({"allowed_moves": ["TT", "zz"]}, "allowed_moves[1]"),
        ({"allowed_moves": ["TT"] * 1025}, "allowed_moves"),
        ({"budget_ms": 0}, "budget_ms"),
        ({"budget_ms": 10_001}, "budget_ms"),
        ({"effort": 0}, "effort"),
        ({"effort": 1.5}, "effort"),
        ({"seed": -1}, "seed"),
        ({"candidate_count": -1}, "candidate_count"),
        ({"level": "strong"}, "level"),
        ({"game_id": "x" * 129}, "game_id"),
    ],
)
def test_decide_rejects_invalid_options(advisor, options, field):
    with pytest.raises(InvalidRequestError) as error_info:
        advisor.decide(Request(make_example_view(), **options))
    assert error_info.value.field == field


@pytest.mark.parametrize(
    ("hand", "expected_bids"), [("3456789TJAA2222BR", {"bid 3"}), ("33445679TTJJQ8866", {"pass"})]
)
@pytest.mark.parametrize(("level", "source"), [(Level.NOVICE, Source.NETWORK), (Level.EXPERT, Source.SEARCH)])
def test_decide_bids_by_hand_strength(advisor, hand, expected_bids, level, source):
    answer = advisor.decide(Request(DoudizhuView(seat=0, hand=hand), level=level, seed=1, budget_ms=9999))
    assert answer.move in expected_bids
    assert answer.source == source


def test_weaker_levels_deviate_more_from_best_move(advisor):
    views = [table.view() for table in iterate_random_turns(6)]
    novice_moves, casual_moves, strong_moves = (
        np.array(
            [
                advisor.decide(make_deterministic_request(view, level=level, seed=seed)).move
                for seed, view in enumerate(views)
            ]
        )
        for level in (Level.NOVICE, Level.CASUAL, Level.STRONG)
    )
    assert 0 < (casual_moves != strong_moves).sum() < (novice_moves != strong_moves).sum() < len(views) / 2


def test_suggested_delay_is_independent_of_cards(advisor):
    forced_view = make_example_view(hand="33445566778TJQKA2", plays=["99"])
    answers = [
        [advisor.decide(make_deterministic_request(view, effort=1, seed=seed)) for seed in range(20)]
        for view in (make_example_view(), forced_view)
    ]
    assert answers[1][0].source == Source.FORCED
    unforced_delays, forced_delays = (
        [answer.suggested_delay_ms for answer in view_answers] for view_answers in answers
    )
    assert unforced_delays == forced_delays
    assert 600 < min(forced_delays) < max(forced_delays) < 3200


@pytest.mark.parametrize(
    "tree_settings", [{"network_weight": 0, "rule_weight": 1, "alpha_beta": True}, {"rule_weight": 0.01}]
)
def test_search_supports_heuristic_and_blended_evaluators(model, tree_settings):
    advisor = Advisor({"doudizhu": model}, PlaySettings(tree=tree_settings))
    answer = advisor.decide(make_deterministic_request(TWO_BOMBS_VIEW, effort=2))
    assert (answer.move in {"6666", "BR"}, answer.source) == (True, Source.SEARCH)


def test_warm_up_loads_every_kernel_that_requests_use():
    script = """
import pickle, sys, kibitz
from numba.core.dispatcher import Dispatcher

def get_loaded_signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("kibitz.")]
    kernels = [value for module in modules for value in vars(module).values()
               if isinstance(value, Dispatcher)]
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

advisor = kibitz.Advisor()
warmed_up_signatures = get_loaded_signatures()
requests = [kibitz.Request(view, level=level, effort=2, candidate_count=3, allowed_moves=moves)
            for view in pickle.load(sys.stdin.buffer)
            for level in kibitz.Level for moves in ([], ["pass", "3", "2"])]
for start in range(0, len(requests), 50):
    advisor.batch_decide(requests[start : start + 50])
print(sorted(get_loaded_signatures() - warmed_up_signatures))
"""
    views = [table.view() for table in iterate_random_turns(1)] + [
        make_example_view(plays=["333"]),
        make_example_view(bottom="9QB"),
    ]
    process = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(views), capture_output=True)
    assert process.stdout == b"[]\n", process.stderr
