"""Scripted bidders, for training and the arena. They count a hand's twos, jokers and bombs: its strength."""

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.doudizhu.kernels.bidding import get_legal_flag_range
from kibitz.games.doudizhu.kernels.cards import ACE, count_bombs, count_cards, get_ranks_above
from kibitz.games.doudizhu.kernels.layout import HAND, PHASE, PLAYING, TURN
from kibitz.games.doudizhu.kernels.moves import BID, PASS, make_move
from kibitz.kernel import jit_only_kernel, kernel

MIN_STRENGTH_BY_BIDDER = {"timid": 4, "reckless": 0, "absent": 100}
"""The strength at which each bidder bids 1 or calls. A bid of 2 or a rob needs 1 more; 3 or a double, 2."""

NO_MOVE = -1  # not the encoding of any move


@jit_only_kernel
def choose_scripted_bid(row: Ints, min_strength: int) -> int:
    """Return the highest bid that the current player's strength allows, or NO_MOVE in the play phase."""
    if row[PHASE] >= PLAYING:
        return NO_MOVE
    hand, (min_flag, max_flag) = row[HAND + row[TURN]], get_legal_flag_range(row)
    strength = count_cards(hand & 7 * get_ranks_above(ACE)) + count_bombs(hand)
    for flag in range(max_flag, min_flag - 1, -1):
        if strength >= min_strength + (flag - 1) % 3:
            return make_move(BID, flag, 0)
    return PASS


@kernel
def choose_scripted_bids(rows: Ints, min_strength: int) -> Ints:
    """Return the result of `choose_scripted_bid` for each of `rows`, which may be views."""
    moves = np.empty(len(rows), np.int64)
    for index in range(len(rows)):
        moves[index] = choose_scripted_bid(rows[index], min_strength)
    return moves
