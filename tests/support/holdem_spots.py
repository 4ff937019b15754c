"""Small spots for the solver's tests, and a reference evaluator that enumerates every pair of hands."""

import functools
import math

import numpy as np
from pydantic.alias_generators import to_snake

from kibitz import HoldemSolver, HoldemSpot
from kibitz.games.holdem.kernels.cards import CARDS, HOLE_COMBOS
from kibitz.games.holdem.kernels.hands import rank_hands
from kibitz.games.holdem.notation import format_cards, parse_cards
from kibitz.games.holdem.solver.ranges import parse_range

# OOP has the nuts or air, with equal probability, and IP has a bluff catcher.
SPOT_JSON = {
    "board": "2c2d7h8s3s",
    "oopRange": "AA,JJ",
    "ipRange": "QQ",
    "pot": 100,
    "stack": 100,
    "bets": "a",
    "raises": "",
}


def make_spot(**overrides):
    return HoldemSpot(**{to_snake(name): value for name, value in SPOT_JSON.items()} | overrides)


class ReferenceEvaluator:
    """Evaluates a solver's strategies with [OOP hand, IP hand] matrices, on every river card."""

    def __init__(self, spot, solver):
        self._spot, self._solver, self._board = spot, solver, sum(parse_cards(spot.board))
        ranges = (spot.oop_range, spot.ip_range)
        weights = [parse_range(entry) if isinstance(entry, str) else entry for entry in ranges]
        self.hand_indices = [np.flatnonzero((row > 0) & (HOLE_COMBOS & self._board == 0)) for row in weights]
        self._weights = [row[indices] for row, indices in zip(weights, self.hand_indices, strict=True)]
        self._masks = [HOLE_COMBOS[indices] for indices in self.hand_indices]
        self._get_strategy = functools.cache(self._read_strategy)
        self._get_compatibility = functools.cache(self._compute_compatibility)

    def compute_values(self, player, *, best_response):
        """Return the expected chips of each hand of `player`, and of its range."""
        self._player, self._is_best_response = player, best_response
        weights, opposing_weights = self._weights[player], self._weights[1 - player]
        values = self._evaluate_decision("", self._board, opposing_weights, 0, [0, 0])
        totals = self._get_compatibility(self._player, self._board) @ opposing_weights
        with np.errstate(invalid="ignore"):
            return values / totals, weights @ values / (weights @ totals)

    def _read_strategy(self, path):
        """Return the player, the actions, and [action, hand] probabilities: 0 for a blocked hand."""
        strategy = self._solver.get_strategy(path)
        rows = dict(zip(strategy.hands, strategy.probabilities, strict=True))
        blocked_row = np.zeros(len(strategy.actions))
        names = [HoldemSolver.ALL_HANDS[index] for index in self.hand_indices[strategy.player]]
        return strategy.player, strategy.actions, np.array([rows.get(name, blocked_row) for name in names]).T

    def _compute_compatibility(self, player, board):
        own_masks, opposing_masks = self._masks[player][:, None], self._masks[1 - player]
        return (own_masks & opposing_masks == 0) & ((own_masks | opposing_masks) & board == 0)

    def _evaluate_terminal(self, board, reaches, matched_bets, pot_fractions):
        pot, rake = self._spot.pot + 2 * matched_bets, self._spot.rake
        pot -= min(pot * rake.percent / 100, math.inf if rake.cap is None else rake.cap)
        return (self._get_compatibility(self._player, board) * (pot * pot_fractions - matched_bets)) @ reaches

    def _end_street(self, path, board, reaches, matched_bets):
        if board.bit_count() == 5:
            ranks = [rank_hands(masks | board) for masks in self._masks]
            signs = np.sign(ranks[self._player][:, None] - ranks[1 - self._player])
            return self._evaluate_terminal(board, reaches, matched_bets, (signs + 1) / 2)
        values = 0
        for card in CARDS[CARDS & board == 0].tolist():
            arguments = (f"{path}/{format_cards(card)}", board | card, reaches, matched_bets)
            is_all_in = matched_bets == self._spot.stack
            values += (
                self._end_street(*arguments) if is_all_in else self._evaluate_decision(*arguments, [0, 0])
            )
        return values / 44

    def _evaluate_decision(self, path, board, reaches, earlier_bets, bets):
        (actor, actions, probabilities), action_values = self._get_strategy(path), []
        for action, action_probabilities in zip(actions, probabilities, strict=True):
            child_path = f"{path}/{action}"
            child_reaches = reaches if actor == self._player else reaches * action_probabilities
            if action == "f":
                has_won = actor != self._player
                values = self._evaluate_terminal(board, child_reaches, earlier_bets + min(bets), has_won)
            elif action == "c" or (action, actor) == ("x", 1):
                values = self._end_street(child_path, board, child_reaches, earlier_bets + max(bets))
            else:
                child_bets = list(bets)
                child_bets[actor] = int(action[1:] or 0)
                values = self._evaluate_decision(child_path, board, child_reaches, earlier_bets, child_bets)
            action_values.append(values)
        if actor != self._player:
            return np.sum(action_values, axis=0)
        if self._is_best_response:
            return np.max(action_values, axis=0)
        return np.sum(probabilities * action_values, axis=0)
