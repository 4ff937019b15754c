"""Decision nodes: regret matching on the way down, and values and regret updates on the way up."""

from typing import Any

from kibitz.arrays import Floats
from kibitz.games.holdem.solver.kernels.layout import BEST_RESPONSE, UPDATE, Buffers, Records
from kibitz.games.holdem.solver.kernels.vectors import (
    LANE_COUNT,
    Vector,
    broadcast,
    load,
    select_greater,
    store,
)
from kibitz.kernel import inlined_kernel, jit_only_kernel

MIN_MAGNITUDE = 1e-20
"""Smaller regrets count as 0. Discounting would otherwise make them subnormal, which is slow."""


@inlined_kernel
def _compute_maximum(left: Vector, right: Vector) -> Vector:
    return select_greater(left, right, left, right)


@inlined_kernel
def _match_regrets(scores: Floats, offset: int, action_count: int) -> tuple[Vector, Vector]:
    """Return `(floor, total)` such that an action's probability is `max(score, floor) / total`."""
    total = zero = broadcast(0)
    for action in range(action_count):
        total += _compute_maximum(load(scores, offset + action * LANE_COUNT), zero)
    floor = select_greater(total, broadcast(MIN_MAGNITUDE), zero, broadcast(1))
    return floor, total + floor * broadcast(action_count)


@jit_only_kernel
def propagate_reaches(
    decisions: Records, buffers: Buffers, board_offset: int, opposing_count: int, tree_pass: Any
) -> None:
    """Compute the opponent's reach below each of its `decisions`. UPDATE adds it to the strategy sums."""
    rows, sums, row_length = buffers.rows, buffers.strategy_sums, buffers.rows.shape[1]
    is_update, strategy_weight = tree_pass.mode == UPDATE, broadcast(tree_pass.strategy_weight)
    scores = buffers.regrets if is_update else sums
    for index in range(len(decisions)):
        node = decisions[index]
        if node.player == tree_pass.player:
            continue
        action_count, reach_row, child_row = node.action_count, node.reach_row, node.child_row
        offset = board_offset + node.offset
        for column in range(0, opposing_count, LANE_COUNT):
            floor, total = _match_regrets(scores, offset, action_count)
            scale = load(rows, reach_row + column) / total
            for action in range(action_count):
                reach = _compute_maximum(load(scores, offset), floor) * scale
                store(rows, child_row + action * row_length + column, reach)
                if is_update:
                    store(sums, offset, load(sums, offset) + strategy_weight * reach)
                offset += LANE_COUNT


@jit_only_kernel
def back_up_values(
    decisions: Records, buffers: Buffers, board_offset: int, own_count: int, tree_pass: Any
) -> None:
    """Compute the traverser's values at `decisions` from their children's. UPDATE also updates regrets."""
    rows, row_length, mode = buffers.rows, buffers.rows.shape[1], tree_pass.mode
    scores = buffers.regrets if mode == UPDATE else buffers.strategy_sums
    positive_discount = broadcast(tree_pass.positive_discount)
    negative_discount = broadcast(tree_pass.negative_discount)
    zero, min_magnitude = broadcast(0), broadcast(MIN_MAGNITUDE)
    for index in range(len(decisions) - 1, -1, -1):
        node = decisions[index]
        action_count, row, child_row = node.action_count, node.row, node.child_row
        is_own = node.player == tree_pass.player
        if not is_own or mode == BEST_RESPONSE:
            for column in range(0, own_count, LANE_COUNT):
                value = load(rows, child_row + column)
                for action in range(1, action_count):
                    action_value = load(rows, child_row + action * row_length + column)
                    value = _compute_maximum(value, action_value) if is_own else value + action_value
                store(rows, row + column, value)
            continue
        offset = board_offset + node.offset
        for column in range(0, own_count, LANE_COUNT):
            floor, total = _match_regrets(scores, offset, action_count)
            value = zero
            for action in range(action_count):
                score = _compute_maximum(load(scores, offset + action * LANE_COUNT), floor)
                value += score * load(rows, child_row + action * row_length + column)
            value = value / total
            store(rows, row + column, value)
            for action in range(action_count if mode == UPDATE else 0):
                regret = load(scores, offset + action * LANE_COUNT)
                regret = regret * select_greater(regret, zero, positive_discount, negative_discount)
                regret += load(rows, child_row + action * row_length + column) - value
                magnitude = _compute_maximum(regret, zero - regret)
                regret = select_greater(magnitude, min_magnitude, regret, zero)
                store(scores, offset + action * LANE_COUNT, regret)
            offset += action_count * LANE_COUNT
