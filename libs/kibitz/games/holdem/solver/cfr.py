"""`CfrEngine`: discounted CFR (Brown and Sandholm, 2019) with alternating updates, on the kernels' arrays."""

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.errors import InvalidRequestError
from kibitz.games.holdem.solver.hand_layout import HandLayoutBuilder
from kibitz.games.holdem.solver.kernels.decisions import MIN_MAGNITUDE
from kibitz.games.holdem.solver.kernels.layout import (
    BEST_RESPONSE,
    CARD_COUNT,
    EXPECTED_VALUE,
    PASS_DTYPE,
    RIVER,
    TURN,
    UPDATE,
    Buffers,
)
from kibitz.games.holdem.solver.kernels.traversal import run_passes
from kibitz.games.holdem.solver.kernels.vectors import LANE_COUNT, round_up_to_lanes
from kibitz.games.holdem.solver.spot import IP, OOP
from kibitz.games.holdem.solver.tree import Node
from kibitz.games.holdem.solver.tree_layout import TreeLayoutBuilder
from kibitz.games.holdem.solver.validation import ParsedSpot
from kibitz.intrinsics import copy_aligned

ALPHA, BETA, GAMMA = 1.5, 0.0, 4.0
"""The exponents that discount positive regrets, negative regrets and earlier strategies."""
MAX_MEMORY_BYTES = 2 << 30
VALUES_PER_CALL = 1 << 25  # bounds the time of a kernel call, which a signal cannot interrupt

_EVALUATION_PASSES = {
    mode: np.array([(player, mode, 0, 0, 0) for player in (OOP, IP)], PASS_DTYPE)
    for mode in (EXPECTED_VALUE, BEST_RESPONSE)
}


def _allocate_zeros(*shape: int) -> Floats:
    zeros: Floats = copy_aligned(np.broadcast_to(np.float32(0), shape), np.float32)
    return zeros


class CfrEngine:
    """Owns the regrets and the strategy sums of one spot."""

    def __init__(self, spot: ParsedSpot, nodes: list[Node], hands: HandLayoutBuilder) -> None:
        length, tree = hands.row_length, TreeLayoutBuilder(spot, nodes, hands.hand_counts, hands.row_length)
        regret_count = tree.street_sizes[TURN] + hands.board_count * tree.street_sizes[RIVER]
        if (byte_count := 4 * (2 * regret_count + tree.row_count * length)) > MAX_MEMORY_BYTES:
            raise InvalidRequestError(
                "tree",
                f"needs {byte_count >> 20} MiB, over the limit of {MAX_MEMORY_BYTES >> 20} MiB; "
                "use fewer sizes or narrower ranges",
            )
        self.iteration_count = 0
        self._values_per_iteration = regret_count + hands.board_count * tree.row_count * length
        self._nodes, self._offsets = nodes, tree.offsets
        self._tree, self._hands = tree.build_layout(), hands.build_layout()
        self._value_weights = self._hands.weights.astype(np.float64) / spot.deal_weight
        self._buffers = Buffers(
            regrets=_allocate_zeros(regret_count),
            strategy_sums=_allocate_zeros(regret_count),
            rows=_allocate_zeros(tree.row_count, length),
            lane_reaches=_allocate_zeros(length + 1, LANE_COUNT),
            lane_values=_allocate_zeros(length, LANE_COUNT),
            card_reaches=_allocate_zeros(CARD_COUNT, LANE_COUNT),
            orbit_sums=np.zeros(length, np.float32),
            root_values=np.zeros((2, length), np.float32),
        )

    def run_iterations(self, count: int) -> None:
        last_iteration = self.iteration_count + count
        max_count_per_call = max(VALUES_PER_CALL // self._values_per_iteration, 1)
        while (call_count := min(last_iteration - self.iteration_count, max_count_per_call)) > 0:
            completed_counts = self.iteration_count + np.arange(call_count, dtype=np.float64)[:, None]
            passes = np.empty((call_count, 2), PASS_DTYPE)
            passes["player"], passes["mode"] = (OOP, IP), UPDATE
            passes["positive_discount"] = 1 - 1 / (completed_counts**ALPHA + 1)
            passes["negative_discount"] = 1 - 1 / (completed_counts**BETA + 1)
            passes["strategy_weight"] = (completed_counts + 1) ** GAMMA
            self.iteration_count += call_count
            run_passes(self._tree, self._hands, self._buffers, passes.ravel())

    def compute_root_values(self, mode: int) -> Floats:
        """Return [player, column]: counterfactual values against the average strategy, in starting pots."""
        run_passes(self._tree, self._hands, self._buffers, _EVALUATION_PASSES[mode])
        return self._buffers.root_values.copy()

    def compute_range_values(self, mode: int) -> list[float]:
        """Return each player's expected value against the average strategy, in starting pots."""
        values: list[float] = np.vecdot(self.compute_root_values(mode), self._value_weights).tolist()
        return values

    def compute_probabilities(self, node_index: int, board: int, columns: Ints) -> Floats:
        """Return [column, action]: the average strategy of `columns` at a decision. The turn has board 0."""
        node = self._nodes[node_index]
        column_count = round_up_to_lanes(self._hands.hand_counts[node.player])
        start = self._offsets[node_index] + board * self._tree.board_stride
        vectors = self._buffers.strategy_sums[start : start + column_count * len(node.actions)]
        sums = vectors.reshape(-1, len(node.actions), LANE_COUNT)[
            columns // LANE_COUNT, :, columns % LANE_COUNT
        ]
        sums[sums.sum(axis=1) <= MIN_MAGNITUDE] = 1
        probabilities: Floats = sums / sums.sum(axis=1, keepdims=True)
        return probabilities
