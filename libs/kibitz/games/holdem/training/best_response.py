"""Local best response in heads-up Hold'em (Lisý and Bowling, 2017): a lower bound on exploitability.

The responder knows the player's strategy, and tracks the player's range: the exact probability of each pair
of hole cards. It checks or calls before the turn. From the turn on, it folds, calls, raises the pot or goes
all-in, whichever has the highest expected value if both then check down.

A hand is scored over the player's whole range, and each possible fold is weighted by its probability. This
removes most of the variance without adding bias.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.games.contract import States, Views
from kibitz.games.holdem.game import HOLDEM
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.kernels.cards import HOLE_COMBOS
from kibitz.games.holdem.kernels.rules import (
    BOARD,
    COMMITTED,
    CURRENT_SEAT,
    HOLE_CARDS,
    MAX_COMMITTED,
    POT,
    STREET,
    STREET_START_COMMITTED,
)
from kibitz.games.holdem.kernels.strength import compute_equities
from kibitz.games.holdem.training.opponents import Strategy
from kibitz.training.evaluation.arena import DealFactory, MatchStats

MIN_RELATIVE_RANGE_WEIGHT = 1e-7  # after the flop, less likely hole cards are not evaluated
MIN_REACH_PROBABILITY = 1e-9


class _RangePolicy(NamedTuple):
    """The player's strategy at one public state."""

    moves: Ints
    probabilities: Floats
    """With shape (HOLE_COMBOS, moves)."""


class _LocalBestResponder:
    """Throughout, `range_weights` has the probability that the player holds each of HOLE_COMBOS."""

    def __init__(self, strategy: Strategy, rng: np.random.Generator) -> None:
        self._strategy, self._rng = strategy, rng
        # Many deals reach the same preflop states.
        self._evaluate_range_cached = functools.lru_cache(256)(self._evaluate_range)

    def _evaluate_range(self, public_row_bytes: bytes, range_mask_bytes: bytes) -> _RangePolicy:
        row, range_mask = np.frombuffer(public_row_bytes, np.int64), np.frombuffer(range_mask_bytes, bool)
        views = np.tile(row, (range_mask.sum(), 1))
        views[:, HOLE_CARDS + row[CURRENT_SEAT]] = HOLE_COMBOS[range_mask]
        moves = HOLDEM.get_legal_moves(Views(views[:1]))[1]
        probabilities = np.zeros((len(HOLE_COMBOS), len(moves)), np.float32)
        probabilities[range_mask] = self._strategy(Views(views)).scores.reshape(-1, len(moves))
        return _RangePolicy(moves, probabilities)

    def _get_range_policy(self, state: States, range_weights: Floats) -> _RangePolicy:
        row = HOLDEM.get_views(state)[0]
        row[HOLE_CARDS + row[CURRENT_SEAT]] = 0
        if row[STREET]:
            range_mask = range_weights > MIN_RELATIVE_RANGE_WEIGHT * range_weights.max()
        else:
            range_mask = np.ones(len(HOLE_COMBOS), bool)
        return self._evaluate_range_cached(row.tobytes(), range_mask.tobytes())

    def _generate_seed(self) -> int:
        return int(self._rng.integers(1 << 63))

    def _compute_equities(self, row: Ints, seat: int) -> Floats:
        return compute_equities(row[HOLE_CARDS + seat], row[BOARD + row[STREET]], self._generate_seed())

    def _choose_move(self, state: States, range_weights: Floats) -> int:
        row, call_amount = state[0], rules.get_call_amount(state[0])
        passive_move = rules.CALL if call_amount else rules.CHECK
        if row[STREET] < rules.TURN_STREET:
            return passive_move
        equities, pot = self._compute_equities(row, row[CURRENT_SEAT]), row[POT]
        values = {passive_move: range_weights @ (equities * (pot + call_amount) - call_amount)}
        if rules.get_raise_status(row, True) == rules.RAISE_ALLOWED:
            current_bet = row[MAX_COMMITTED] - row[STREET_START_COMMITTED]
            min_raise, max_raise = rules.get_raise_bounds(row)
            pot_raise = min(max(current_bet + pot + call_amount, min_raise), max_raise)
            for move in (pot_raise, max_raise):
                policy = self._get_range_policy(HOLDEM.apply_moves(state, np.array([move])), range_weights)
                fold_probabilities, raise_increment = policy.probabilities[:, 0], move - current_bet
                values_if_called = (
                    equities * (pot + call_amount + 2 * raise_increment) - call_amount - raise_increment
                )
                values[move] = range_weights @ (
                    fold_probabilities * pot + (1 - fold_probabilities) * values_if_called
                )
        best_move = max(values, key=values.__getitem__)
        return rules.FOLD if call_amount and values[best_move] <= 0 else best_move

    def play_hand(self, state: States, seat: int) -> float:
        """Play the hand `state` from `seat`, and return the responder's expected winnings, in chips."""
        state, strategy_seat = States(state.copy()), 1 - seat
        range_weights = (HOLE_COMBOS & state[0, HOLE_CARDS + seat] == 0).astype(np.float32)
        fold_winnings, reach_probability = 0.0, 1.0  # the probability that the player has not folded
        while True:
            row = state[0]
            range_weights *= HOLE_COMBOS & row[BOARD + row[STREET]] == 0
            range_weights /= range_weights.sum()
            if row[CURRENT_SEAT] == seat:
                move = self._choose_move(state, range_weights)
            else:
                moves, probabilities = self._get_range_policy(state, range_weights)
                move_weights = (range_weights @ probabilities).astype(np.float64)
                move_weights /= move_weights.sum()
                if moves[0] == rules.FOLD:
                    forfeited_chips = row[COMMITTED + strategy_seat] + row[rules.DEAD_MONEY + strategy_seat]
                    fold_winnings += reach_probability * move_weights[0] * forfeited_chips
                    reach_probability, move_weights[0] = reach_probability * move_weights[1:].sum(), 0
                    if reach_probability < MIN_REACH_PROBABILITY:
                        return float(fold_winnings)
                move_index = self._rng.choice(len(moves), p=move_weights / move_weights.sum())
                move, range_weights = moves[move_index], range_weights * probabilities[:, move_index]
                range_weights /= range_weights.sum()
            self._resample_hidden_cards(row, strategy_seat, range_weights)
            state = HOLDEM.apply_moves(state, np.array([move]))
            if move == rules.FOLD:
                return fold_winnings + reach_probability * HOLDEM.compute_payoffs(state)[seat]
            if HOLDEM.is_terminal(state)[0]:
                stake = state[0, COMMITTED : COMMITTED + 2].min()
                equity = range_weights @ self._compute_equities(row, seat)
                return float(fold_winnings + reach_probability * stake * (2 * equity - 1))

    def _resample_hidden_cards(self, row: Ints, strategy_seat: int, range_weights: Floats) -> None:
        """Redeal the player's cards from its range, and then the rest of the board, in place."""
        cumulative_weights = range_weights.cumsum(dtype=np.float64)
        combo_index = cumulative_weights.searchsorted(self._rng.random() * cumulative_weights[-1], "right")
        row[HOLE_CARDS + strategy_seat] = HOLE_COMBOS[combo_index]
        row[BOARD + row[STREET] + 1 : BOARD + 4] = 0
        rules.deal_unknown_cards(row, self._generate_seed())


def play_match(
    strategy: Strategy, create_deal: DealFactory, deal_count: int, seed: int
) -> Iterator[MatchStats]:
    """Play each deal from both seats against `strategy`, and yield the strategy's running statistics."""
    rng, stats = np.random.default_rng(seed), MatchStats()
    responder = _LocalBestResponder(strategy, rng)
    for _ in range(deal_count):
        state = create_deal(rng)
        stats.add_deal([-responder.play_hand(state, seat) for seat in range(2)])
        yield stats
