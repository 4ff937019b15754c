"""The arrays that the kernels work on.

Every node has one row of `Buffers.rows`, with one column for each hand. In a pass for one player, the
traverser, a row first holds the opponent's reach probabilities and then the traverser's counterfactual
values. Fields that end in `row` are element offsets into `rows`. The river's nodes exist once, and are
traversed once for each board. A river spot has a chance node at its root, with one board.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kibitz.arrays import Bools, Floats, Ints

Records = NDArray[Any]

CARD_COUNT = 52
TURN, RIVER = range(2)
UPDATE, EXPECTED_VALUE, BEST_RESPONSE = range(3)
SENTINEL_RANK = np.iinfo(np.int32).max

DECISION_DTYPE = np.dtype(
    [(name, np.int64) for name in ("player", "action_count", "row", "reach_row", "child_row", "offset")]
)
"""The children's rows are consecutive. `offset` locates the node's regrets and strategy sums on board 0."""
CHANCE_DTYPE = np.dtype([(name, np.int64) for name in ("reach_row", "child_row", "sum_row")])
"""`sum_row` is an extra row that accumulates the child's values over the boards."""
HAND_DTYPE = np.dtype([(name, np.int32) for name in ("rank", "offset", "same_hand", "low_card", "high_card")])
"""The last four are vector offsets: of the hand, of the opponent's identical hand, and of the two cards."""
PASS_DTYPE = np.dtype(
    [("player", np.int64), ("mode", np.int64)]
    + [(name, np.float32) for name in ("positive_discount", "negative_discount", "strategy_weight")],
    align=True,
)
"""One traversal. Only the mode UPDATE uses the discounts of the regrets and the weight of the strategy."""


class TreeLayout(NamedTuple):
    """The betting tree. Terminal nodes are evaluated in batches, one in each SIMD lane."""

    decisions: Records
    """[traverser, decision], parents first."""
    turn_decision_count: int
    """The turn's decisions precede the river's."""
    chances: Records
    """[traverser, chance node]"""
    turn_leaf_rows: Ints
    """[leaf, 2]: the row that receives the values of a turn fold or a chance node, and its own row."""
    terminal_rows: Ints
    """[traverser, batch, 2, lane]: the reach row and the node's own row."""
    payoffs: Floats
    """[traverser, batch, 3, lane]: for a win, a tie and a loss, in starting pots."""
    has_showdown: Bools
    """[batch]"""
    batch_starts: Ints
    """[street + 1]"""
    board_stride: int
    """The number of regrets of one board."""


class HandLayout(NamedTuple):
    """Both ranges, padded to the same multiple of LANE_COUNT columns. Isomorphic boards are stored once."""

    hand_counts: Ints
    """[player]"""
    weights: Floats
    """[player, column]"""
    sorted_hands: Records
    """[board, player, column + 1], weakest first, then SENTINEL_RANK."""
    is_live: Floats
    """[board, player, column]: 0 if the hand has the river card, otherwise 1."""
    board_probabilities: Floats
    """[board]: the probability of the board or an isomorphic one, given both players' hands."""
    orbits: Ints
    """[player, column]: the lowest column among the hand's isomorphic hands."""
    orbit_sizes: Floats
    """[player, column]"""


class Buffers(NamedTuple):
    regrets: Floats
    """For each board and decision: [vector of hands, action, lane]."""
    strategy_sums: Floats
    """Laid out like `regrets`."""
    rows: Floats
    lane_reaches: Floats
    """[column + 1, lane]: a batch's reach rows, transposed. The last vector stays 0."""
    lane_values: Floats
    """[column, lane]"""
    card_reaches: Floats
    """[card, lane]"""
    orbit_sums: Floats
    """[column]"""
    root_values: Floats
    """[player, column]: the counterfactual values from each player's last pass."""
