"""Counterfactual values of folds and showdowns, in time linear in the number of hands.

A sweep over the hands in rank order keeps the opponent's reach so far, in total and for each card.
Subtracting a hand's two cards from the total removes the opposing hands that it blocks. The sweep is
sequential, so the SIMD lanes hold different terminal nodes of the same board.
"""

from typing import Any

from kibitz.arrays import Floats
from kibitz.games.holdem.solver.kernels.layout import CARD_COUNT, Buffers, HandLayout, Records, TreeLayout
from kibitz.games.holdem.solver.kernels.vectors import (
    LANE_COUNT,
    Vector,
    broadcast,
    gather_tile,
    load,
    scatter_tile,
    store,
)
from kibitz.kernel import inlined_kernel, jit_only_kernel


@inlined_kernel
def _add_reach(hand: Any, reaches: Floats, card_reaches: Floats) -> Vector:
    """Add the reach of the opponent's `hand` to both of its cards, and return it."""
    reach, low_card, high_card = load(reaches, hand.offset), hand.low_card, hand.high_card
    store(card_reaches, low_card, load(card_reaches, low_card) + reach)
    store(card_reaches, high_card, load(card_reaches, high_card) + reach)
    return reach


@inlined_kernel
def _remove_blocked(hand: Any, total: Vector, card_reaches: Floats) -> Vector:
    """Return `total` minus the reach that `hand` blocks. The identical hand is subtracted twice."""
    return total - load(card_reaches, hand.low_card) - load(card_reaches, hand.high_card)


@inlined_kernel
def _sweep_hands(
    own_hands: Records,
    own_count: int,
    opposing_hands: Records,
    opposing_count: int,
    payoffs: Floats,
    has_showdown: bool,
    reaches: Floats,
    card_reaches: Floats,
    values: Floats,
) -> None:
    """Set `values` to (win - tie) * weaker + (tie - loss) * weaker or equal + loss * all opposing reach."""
    win, tie, loss = load(payoffs, 0), load(payoffs, LANE_COUNT), load(payoffs, 2 * LANE_COUNT)
    total = zero = broadcast(0)
    for card in range(CARD_COUNT):
        store(card_reaches, card * LANE_COUNT, zero)
    group_start = opposing_index = 0
    while has_showdown and group_start < own_count:
        rank, group_end = own_hands[group_start].rank, group_start
        while opposing_hands[opposing_index].rank < rank:
            total += _add_reach(opposing_hands[opposing_index], reaches, card_reaches)
            opposing_index += 1
        while own_hands[group_end].rank == rank:
            hand = own_hands[group_end]
            store(values, hand.offset, (win - tie) * _remove_blocked(hand, total, card_reaches))
            group_end += 1
        while opposing_hands[opposing_index].rank == rank:
            total += _add_reach(opposing_hands[opposing_index], reaches, card_reaches)
            opposing_index += 1
        for index in range(group_start, group_end):
            hand = own_hands[index]
            increment = (tie - loss) * _remove_blocked(hand, total, card_reaches)
            store(values, hand.offset, load(values, hand.offset) + increment)
        group_start = group_end
    for index in range(opposing_index, opposing_count):
        total += _add_reach(opposing_hands[index], reaches, card_reaches)
    for index in range(own_count):
        hand = own_hands[index]
        value = loss * _remove_blocked(hand, total, card_reaches) + tie * load(reaches, hand.same_hand)
        store(values, hand.offset, value + load(values, hand.offset) if has_showdown else value)


@jit_only_kernel
def evaluate_terminals(
    tree: TreeLayout, hands: HandLayout, buffers: Buffers, player: int, street: int, board: int
) -> None:
    """Write the counterfactual values of `player` to the rows of the terminal nodes of `street`."""
    own_count, opposing_count = hands.hand_counts[player], hands.hand_counts[1 - player]
    for batch in range(tree.batch_starts[street], tree.batch_starts[street + 1]):
        reach_rows, value_rows = tree.terminal_rows[player, batch, 0], tree.terminal_rows[player, batch, 1]
        for column in range(0, opposing_count, LANE_COUNT):
            gather_tile(buffers.rows, reach_rows, column, buffers.lane_reaches)
        _sweep_hands(
            hands.sorted_hands[board, player],
            own_count,
            hands.sorted_hands[board, 1 - player],
            opposing_count,
            tree.payoffs[player, batch],
            tree.has_showdown[batch],
            buffers.lane_reaches,
            buffers.card_reaches,
            buffers.lane_values,
        )
        for column in range(0, own_count, LANE_COUNT):
            scatter_tile(buffers.rows, value_rows, column, buffers.lane_values)
