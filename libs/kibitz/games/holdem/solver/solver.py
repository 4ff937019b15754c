"""`HoldemSolver`: the public interface of the solver."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np

from kibitz.arrays import Floats
from kibitz.errors import InvalidRequestError, NotationError, truncate_repr
from kibitz.games.holdem.kernels.cards import HOLE_COMBOS
from kibitz.games.holdem.notation import parse_cards
from kibitz.games.holdem.solver.cfr import CfrEngine
from kibitz.games.holdem.solver.hand_layout import HandLayoutBuilder
from kibitz.games.holdem.solver.kernels.layout import BEST_RESPONSE, EXPECTED_VALUE, RIVER
from kibitz.games.holdem.solver.ranges import HAND_NAMES, compute_opposing_weights
from kibitz.games.holdem.solver.spot import (
    DEFAULT_EXPLOITABILITY_PERCENT,
    DEFAULT_MAX_ITERATIONS,
    IP,
    MAX_ITERATIONS,
    OOP,
    HoldemSolution,
    HoldemSpot,
    HoldemStrategy,
)
from kibitz.games.holdem.solver.tree import NodeKind, build_tree
from kibitz.games.holdem.solver.validation import check_number, parse_spot

FIRST_CHECK_INTERVAL, MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL = 16, 3, 100


@functools.cache
def _load_kernels() -> None:
    """Load or compile the kernels by solving a minimal spot, so that `cpu_seconds` does not include it."""
    spot = parse_spot(
        HoldemSpot(board="2c3c4c5c", oop_range="AA", ip_range="KK", pot=1, stack=1, bets="", raises="")
    )
    CfrEngine(spot, build_tree(spot), HandLayoutBuilder(spot)).run_iterations(1)


def _choose_check_interval(iteration_count: int, exploitability: float, target: float) -> int:
    """Return the iterations to run before the next best response, which costs about as much as one.

    Exploitability rarely falls faster than 1 / iterations ** 2, so the interval rarely overshoots `target`.
    """
    growth = math.sqrt(exploitability / target) - 1 if 9 * target > exploitability else 2
    return min(max(round(growth * iteration_count), MIN_CHECK_INTERVAL), MAX_CHECK_INTERVAL)


class HoldemSolver:
    """Approximates an equilibrium of `spot`, or raises InvalidRequestError. It is not thread-safe.

    Every query is valid after any number of iterations, and does not affect later ones.
    """

    ALL_HANDS: ClassVar[tuple[str, ...]] = HAND_NAMES
    """The order of the 1,326 hands in an array of weights or values."""

    def __init__(self, spot: HoldemSpot) -> None:
        self._spot, self._cpu_seconds = parse_spot(spot), 0.0
        with self._measure_cpu_time():
            self._nodes, self._hands = build_tree(self._spot), HandLayoutBuilder(self._spot)
        _load_kernels()
        with self._measure_cpu_time():
            self._engine = CfrEngine(self._spot, self._nodes, self._hands)

    @contextlib.contextmanager
    def _measure_cpu_time(self) -> Iterator[None]:
        started_at = time.thread_time()
        yield
        self._cpu_seconds += time.thread_time() - started_at

    @property
    def iteration_count(self) -> int:
        return self._engine.iteration_count

    def run_iterations(self, count: int) -> None:
        """Run `count` more iterations. The result depends only on the total, not on how it is split."""
        count = int(check_number("count", count, 0, MAX_ITERATIONS - self.iteration_count, is_integer=True))
        with self._measure_cpu_time():
            self._engine.run_iterations(count)

    def solve(
        self,
        exploitability_percent: float = DEFAULT_EXPLOITABILITY_PERCENT,
        max_iterations: int = DEFAULT_MAX_ITERATIONS,
        on_progress: Callable[[int, float], None] | None = None,
    ) -> HoldemSolution:
        """Iterate until the exploitability is at most `exploitability_percent`, or up to `max_iterations`.

        `on_progress` receives the iteration count and the exploitability each time that it is computed.
        """
        target = check_number("exploitability_percent", exploitability_percent, 0, 100)
        limit = int(check_number("max_iterations", max_iterations, 0, MAX_ITERATIONS, is_integer=True))
        interval = 0 if self.iteration_count else FIRST_CHECK_INTERVAL
        while True:
            self.run_iterations(max(min(interval, limit - self.iteration_count), 0))
            exploitability = self._compute_exploitability()
            if on_progress:
                on_progress(self.iteration_count, exploitability)
            if exploitability <= target or self.iteration_count >= limit:
                return self._create_solution(exploitability)
            interval = _choose_check_interval(self.iteration_count, exploitability, target)

    def evaluate(self) -> HoldemSolution:
        """Return the values and the exact exploitability of the current average strategies."""
        return self._create_solution(self._compute_exploitability())

    def _create_solution(self, exploitability: float) -> HoldemSolution:
        oop_value, ip_value = (value * self._spot.pot for value in self._compute_range_values(EXPECTED_VALUE))
        return HoldemSolution(oop_value, ip_value, exploitability, self.iteration_count, self._cpu_seconds)

    def _compute_range_values(self, mode: int) -> list[float]:
        """Return each player's expected value, in starting pots."""
        with self._measure_cpu_time():
            return self._engine.compute_range_values(mode)

    def _compute_exploitability(self) -> float:
        total_value = sum(self._compute_range_values(EXPECTED_VALUE)) if self._spot.rake_fraction else 1
        return max(100 * (sum(self._compute_range_values(BEST_RESPONSE)) - total_value) / 2, 0.0)

    def compute_hand_values(self, *, best_response: bool = False) -> Floats:
        """Return [player, hand of ALL_HANDS]: expected chips at the root, or NaN if the hand is never dealt.

        The hand plays its average strategy, or a `best_response`, against the opponent's average strategy.
        """
        with self._measure_cpu_time():
            root_values = self._engine.compute_root_values(BEST_RESPONSE if best_response else EXPECTED_VALUE)
        values = np.full((2, len(HAND_NAMES)), np.nan, np.float32)
        for player in (OOP, IP):
            hands = self._hands.hand_indices[player]
            weights = compute_opposing_weights(self._spot.weights[1 - player])[hands]
            weights[weights < 1e-9] = np.nan  # zero, up to float64 rounding
            values[player, hands] = self._spot.pot * root_values[player, : len(hands)] / weights
        return values

    def get_strategy(self, path: str = "") -> HoldemStrategy:
        """Return the average strategy at the decision node `path`, such as `/x/b100/c/Ks/x`."""
        steps, index, river_card = self._follow_path(path)
        node = self._nodes[index]
        hands = np.flatnonzero((self._spot.weights[node.player] > 0) & (HOLE_COMBOS & river_card == 0))

        def compute_probabilities(node_index: int) -> Floats:
            board, columns = 0, self._hands.columns[node.player, hands]
            if self._nodes[node_index].street == RIVER:
                board, columns = self._hands.find_board(river_card, node.player, hands)
            return self._engine.compute_probabilities(node_index, board, columns)

        reaches = self._spot.weights[node.player, hands]
        for ancestor, action in steps:
            if self._nodes[ancestor].player == node.player:
                reaches *= compute_probabilities(ancestor)[:, action]
        names = [HAND_NAMES[hand] for hand in hands.tolist()]
        return HoldemStrategy(node.player, node.actions, names, reaches, compute_probabilities(index))

    def _follow_path(self, path: str) -> tuple[list[tuple[int, int]], int, int]:
        """Return the (node, action) indices of the decisions on `path`, its last node, and its river card."""
        steps, river_card = [], 0
        index = 0 if self._spot.is_turn else self._nodes[0].first_child
        for token in filter(None, path.split("/")):
            node, action = self._nodes[index], 0
            if node.kind is NodeKind.CHANCE:
                river_card = self._parse_river_card(token)
            elif token in node.actions:
                action = node.actions.index(token)
                steps.append((index, action))
            else:
                expected = ", ".join(node.actions) or "the end of the path"
                raise InvalidRequestError(
                    "path", f"has {truncate_repr(token)} after {node.path or '/'}; expected {expected}"
                )
            index = node.first_child + action
        if (kind := self._nodes[index].kind) is not NodeKind.DECISION:
            reason = "needs a river card next" if kind is NodeKind.CHANCE else "ends the hand"
            raise InvalidRequestError("path", f"is not a decision node: it {reason}")
        return steps, index, river_card

    def _parse_river_card(self, text: str) -> int:
        with contextlib.suppress(NotationError):
            if len(cards := parse_cards(text)) == 1 and not cards[0] & self._spot.board:
                return cards[0]
        raise InvalidRequestError(
            "path", f"has {truncate_repr(text)}; expected a river card that is not on the board"
        )
