"""A pass over the whole tree: down the turn, down and up the river for each board, then up the turn."""

from kibitz.games.holdem.solver.kernels.decisions import back_up_values, propagate_reaches
from kibitz.games.holdem.solver.kernels.layout import RIVER, TURN, Buffers, HandLayout, Records, TreeLayout
from kibitz.games.holdem.solver.kernels.terminals import evaluate_terminals
from kibitz.games.holdem.solver.kernels.vectors import LANE_COUNT, broadcast, load, store
from kibitz.kernel import allocation_free_kernel, jit_only_kernel


@jit_only_kernel
def _deal_river(chances: Records, hands: HandLayout, buffers: Buffers, player: int, board: int) -> None:
    """Copy the opponent's reach from each chance node to its child, without the hands that `board` blocks."""
    rows, is_live = buffers.rows, hands.is_live[board, 1 - player]
    for index in range(len(chances)):
        node = chances[index]
        for column in range(0, hands.hand_counts[1 - player], LANE_COUNT):
            store(rows, node.child_row + column, load(rows, node.reach_row + column) * load(is_live, column))


@jit_only_kernel
def _sum_river_values(chances: Records, hands: HandLayout, buffers: Buffers, player: int, board: int) -> None:
    rows, is_live = buffers.rows, hands.is_live[board, player]
    probability = broadcast(hands.board_probabilities[board])
    for index in range(len(chances)):
        node = chances[index]
        for column in range(0, hands.hand_counts[player], LANE_COUNT):
            value = probability * load(is_live, column) * load(rows, node.child_row + column)
            store(rows, node.sum_row + column, value + load(rows, node.sum_row + column) if board else value)


@jit_only_kernel
def _average_orbits(tree: TreeLayout, hands: HandLayout, buffers: Buffers, player: int) -> None:
    """Give isomorphic hands their mean value at each leaf of the turn.

    At a chance node, this accounts for the boards that are not stored. At a fold it removes differences in
    rounding, so that the turn's strategy stays exactly symmetric.
    """
    rows, sums, row_length = buffers.rows, buffers.orbit_sums, buffers.rows.shape[1]
    orbits, orbit_sizes = hands.orbits[player], hands.orbit_sizes[player]
    for leaf in range(len(tree.turn_leaf_rows)):
        source = rows[tree.turn_leaf_rows[leaf, 0] // row_length]
        target = rows[tree.turn_leaf_rows[leaf, 1] // row_length]
        for column in range(row_length):
            sums[column] = 0  # no earlier column belongs to an orbit that starts here
            sums[orbits[column]] += source[column]
        for column in range(row_length):
            target[column] = sums[orbits[column]] / orbit_sizes[column]


@allocation_free_kernel
def run_passes(tree: TreeLayout, hands: HandLayout, buffers: Buffers, passes: Records) -> None:
    """Run each of `passes` in order, and write its values at the root to `buffers.root_values`."""
    row_length, river_start = buffers.rows.shape[1], tree.turn_decision_count
    for pass_index in range(len(passes)):
        tree_pass = passes[pass_index]
        player = tree_pass.player
        own_count, opposing_count = hands.hand_counts[player], hands.hand_counts[1 - player]
        turn, river = tree.decisions[player][:river_start], tree.decisions[player][river_start:]
        for column in range(0, row_length, LANE_COUNT):
            store(buffers.rows, column, load(hands.weights[1 - player], column))
        propagate_reaches(turn, buffers, 0, opposing_count, tree_pass)
        for board in range(len(hands.board_probabilities)):
            _deal_river(tree.chances[player], hands, buffers, player, board)
            propagate_reaches(river, buffers, board * tree.board_stride, opposing_count, tree_pass)
            evaluate_terminals(tree, hands, buffers, player, RIVER, board)
            back_up_values(river, buffers, board * tree.board_stride, own_count, tree_pass)
            _sum_river_values(tree.chances[player], hands, buffers, player, board)
        evaluate_terminals(tree, hands, buffers, player, TURN, 0)
        _average_orbits(tree, hands, buffers, player)
        back_up_values(turn, buffers, 0, own_count, tree_pass)
        for column in range(0, row_length, LANE_COUNT):
            store(buffers.root_values[player], column, load(buffers.rows, column))
