"""The solver against closed-form games and a brute-force evaluator."""

import numpy as np
import pytest

from kibitz import HoldemSolver, InvalidRequestError, Rake
from kibitz.games.holdem.kernels.cards import CARDS, HOLE_COMBOS
from kibitz.games.holdem.notation import format_cards
from kibitz.games.holdem.solver import hand_layout, isomorphism
from kibitz.games.holdem.solver.validation import parse_spot
from tests.support.holdem_spots import ReferenceEvaluator, make_spot

TURN_FIELDS = {"board": "Ks9s5s2s", "oop_range": "AA,KQ,76s", "ip_range": "QQ,AK,55", "stack": 200}


def get_frequency(solver, path, hand, action):
    strategy = solver.get_strategy(path)
    return strategy.probabilities[strategy.hands.index(hand), strategy.actions.index(action)]


def get_mean_frequency(solver, path, rank, action):
    hands = [hand for hand in solver.get_strategy(path).hands if hand.startswith(rank)]
    return np.mean([get_frequency(solver, path, hand, action) for hand in hands])


def assert_matches_reference(spot, iteration_count):
    solver = HoldemSolver(spot)
    solver.run_iterations(iteration_count)
    reference, solution, total_gain = ReferenceEvaluator(spot, solver), solver.evaluate(), 0
    for player in (0, 1):
        range_values = {}
        for best_response in (False, True):
            expected, range_values[best_response] = reference.compute_values(
                player, best_response=best_response
            )
            values = solver.compute_hand_values(best_response=best_response)[player]
            np.testing.assert_allclose(values[reference.hand_indices[player]], expected, atol=0.01)
            assert np.isnan(np.delete(values, reference.hand_indices[player])).all()
        assert solution[player] == pytest.approx(range_values[False], abs=1e-3)
        total_gain += range_values[True] - range_values[False]
    assert solution.exploitability_percent == pytest.approx(100 * total_gain / 2 / spot.pot, abs=1e-3)


@pytest.mark.parametrize("bet", [50, 100, 300])
def test_polarized_game_reaches_closed_form_equilibrium(bet):
    solver = HoldemSolver(make_spot(stack=bet))
    solution = solver.solve(0.02)
    bluff_frequency = bet / (100 + bet)
    assert solution.exploitability_percent <= 0.02
    assert solution.oop_value == pytest.approx(50 * (1 + bluff_frequency), abs=0.04)
    assert get_mean_frequency(solver, "", "J", f"b{bet}") == pytest.approx(bluff_frequency, abs=0.01)
    assert get_mean_frequency(solver, f"/b{bet}", "Q", "c") == pytest.approx(1 - bluff_frequency, abs=0.01)


@pytest.mark.parametrize(
    ("rake", "expected_value"), [(Rake(), 50), (Rake(5), 42.5), (Rake(5, 4), 48), (Rake(5, 0), 50)]
)
def test_rake_is_deducted_from_a_split_pot(rake, expected_value):
    spot = make_spot(board="AsKsQsJsTs", tree={"": ["b100"], "/b100": ["c"]}, rake=rake)
    assert HoldemSolver(spot).evaluate()[:3] == pytest.approx((expected_value, expected_value, 0), abs=1e-4)


def test_rake_excludes_an_uncalled_bet():
    spot = make_spot(tree={"": ["b100"], "/b100": ["f"]}, rake=Rake(5))
    assert HoldemSolver(spot).evaluate()[:2] == pytest.approx((95, 0), abs=1e-4)


@pytest.mark.parametrize("seed", range(24))
def test_random_spot_matches_brute_force(seed):
    rng, is_turn = np.random.default_rng(seed), seed % 8 == 0
    deck = CARDS[-rng.choice([16, 28, 52]) :]  # a short deck makes blockers and ties frequent
    is_in_deck = HOLE_COMBOS & ~deck.sum() == 0
    ranges = [
        rng.uniform(0.1, 3, len(HOLE_COMBOS)) * (rng.random(len(HOLE_COMBOS)) < density) * is_in_deck
        for density in rng.uniform(20, 90, 2) / is_in_deck.sum()
    ]
    spot = make_spot(
        board=format_cards(int(rng.choice(deck, 4 if is_turn else 5, replace=False).sum())),
        oop_range=ranges[0],
        ip_range=ranges[1],
        stack=int(rng.integers(80, 600)),
        bets="70%" if is_turn else "30%,100%,a",
        raises="a" if is_turn else "60%,a",
        rake=Rake(10, 25) if seed % 3 == 0 else Rake(),
    )
    assert_matches_reference(spot, int(rng.integers(0, 30)))


def test_full_ranges_match_brute_force():
    weights = np.ones(len(HOLE_COMBOS))
    assert_matches_reference(make_spot(oop_range=weights, ip_range=weights), 5)


def test_fully_blocked_hand_has_no_value():
    solver = HoldemSolver(make_spot(oop_range="AsAh,JJ", ip_range="AsKs"))
    assert solver.solve().oop_value == pytest.approx(100, abs=1)
    assert np.isnan(solver.compute_hand_values()[0, HoldemSolver.ALL_HANDS.index("AsAh")])


@pytest.mark.parametrize(
    ("overrides", "expected_board_count"),
    [
        ({}, 22),
        ({"board": "KsKh7s7h"}, 24),
        ({"board": "Ks9s5h2h"}, 35),
        ({"board": "Ks9h5d2c"}, 48),
        ({"ip_range": "QQ,AK,55,AcKc:0.5"}, 35),
    ],
    ids=["monotone", "double_paired", "two_tone", "rainbow", "asymmetric_range"],
)
def test_isomorphic_boards_match_brute_force(overrides, expected_board_count):
    spot = make_spot(**TURN_FIELDS | {"bets": "50%", "tree": {"/x": ["x"]}} | overrides)
    assert hand_layout.HandLayoutBuilder(parse_spot(spot)).board_count == expected_board_count
    assert_matches_reference(spot, 20)


def test_isomorphism_preserves_the_solution(monkeypatch):
    spot = make_spot(**TURN_FIELDS, bets="50%", raises="a")
    solution = HoldemSolver(spot).solve(0.05)
    monkeypatch.setattr(isomorphism, "_PERMUTATIONS", [])
    assert solution.exploitability_percent <= 0.05
    assert solution.oop_value == pytest.approx(HoldemSolver(spot).solve(0.05).oop_value, abs=0.2)


def test_slices_and_queries_do_not_change_the_result():
    spot = make_spot(**TURN_FIELDS)
    solver, sliced_solver = HoldemSolver(spot), HoldemSolver(spot)
    solver.run_iterations(12)
    for count in (1, 0, 4, 7):
        sliced_solver.run_iterations(count)
        sliced_solver.evaluate()
        sliced_solver.get_strategy("/x")
    assert sliced_solver.evaluate()[:4] == solver.evaluate()[:4]


def test_solve_stops_at_max_iterations():
    reports = []
    solution = HoldemSolver(make_spot()).solve(0, 40, lambda *report: reports.append(report))
    assert reports[-1] == (40, solution.exploitability_percent)
    assert solution.iterations == 40


def test_strategy_is_uniform_before_the_first_iteration():
    assert (HoldemSolver(make_spot()).get_strategy().probabilities == 0.5).all()


def test_strategy_reach_is_the_product_of_own_probabilities():
    solver = HoldemSolver(make_spot(**TURN_FIELDS | {"oop_range": "AA:0.5,KQ"}))
    solver.run_iterations(3)
    strategy = solver.get_strategy("/x/x/Ad/x/b200")
    expected = 0.5 * get_frequency(solver, "", "AsAh", "x") * get_frequency(solver, "/x/x/Ad", "AsAh", "x")
    assert strategy.reaches[strategy.hands.index("AsAh")] == pytest.approx(expected)
    assert "AsAd" not in strategy.hands


@pytest.mark.parametrize(
    ("path", "expected_reason"),
    [
        ("/b7", "has 'b7' after /; expected x, b200"),
        ("/x/x", "needs a river card"),
        ("/x/x/Ks", "expected a river card that is not on the board"),
        ("/x/x/*", "expected a river card"),
        ("/b200/f", "ends the hand"),
        ("/b200/f/x", "expected the end of the path"),
    ],
)
def test_get_strategy_rejects_invalid_path(path, expected_reason):
    with pytest.raises(InvalidRequestError, match=expected_reason):
        HoldemSolver(make_spot(**TURN_FIELDS)).get_strategy(path)
