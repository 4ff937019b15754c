"""The bidding and doubling phases.

By default each seat has one turn to pass or to bid 1, 2 or 3, higher than any earlier bid. A bid of 3 ends
the bidding, and the highest bid is the stake. With call-and-rob, each seat has one turn to pass, to call if
no seat has called, or else to rob. After a rob, the caller may rob back. A call sets the stake to 1, and each
rob doubles it.

If all seats pass, the deal is void. Otherwise the last seat that did not pass is the landlord, and reveals
and takes the bottom. With doubling, each seat then passes or doubles, starting after the landlord.
"""

from kibitz.arrays import Ints
from kibitz.games.doudizhu.kernels.layout import (
    BID_FLAGS,
    BIDDING,
    BOTTOM,
    CALL_AND_ROB,
    DOUBLING,
    FINISHED,
    HAND,
    LANDLORD,
    MOVE_COUNT,
    PHASE,
    PLAYING,
    RULE_FLAGS,
    SEAT_COUNT,
    STAKE,
    TURN,
    WITH_DOUBLING,
)
from kibitz.games.doudizhu.kernels.moves import BID, PASS, get_rank, make_move
from kibitz.kernel import allocation_free_kernel, jit_only_kernel

# Bit indices in a seat's BID_FLAGS; bids 1 to 3 use their own value. From 1 to DOUBLE, the flag is also the
# rank of the move.
PASSED, MAX_BID, CALL, ROB, DOUBLE, NO_DOUBLE, FIRST_BIDDER = 0, 3, 4, 5, 6, 7, 8
BID_FLAG_COUNT = 9


@jit_only_kernel
def has_bid_flag(row: Ints, seat: int, flag: int) -> bool:
    return bool(row[BID_FLAGS + seat] >> flag & 1)


@jit_only_kernel
def get_bid_flag(row: Ints, move: int) -> int:
    """Return the flag that `move` sets in the bidding or doubling phase."""
    return get_rank(move) if move != PASS else PASSED if row[PHASE] == BIDDING else NO_DOUBLE


@allocation_free_kernel
def start_bidding(row: Ints, first_bidder: int) -> None:
    row[TURN] = row[LANDLORD] = first_bidder
    row[BID_FLAGS + first_bidder] = 1 << FIRST_BIDDER


@allocation_free_kernel
def assign_landlord(row: Ints, landlord: int, stake: int) -> None:
    """End the bidding: give the bottom to `landlord`, and start the doubling or the play phase."""
    row[PHASE], row[TURN], row[MOVE_COUNT] = PLAYING, landlord, 0
    row[LANDLORD], row[STAKE] = landlord, stake
    row[HAND + landlord] += row[BOTTOM]
    if row[RULE_FLAGS] & WITH_DOUBLING:
        row[PHASE], row[TURN] = DOUBLING, (landlord + 1) % SEAT_COUNT


@jit_only_kernel
def apply_bid(row: Ints, move: int) -> None:
    """Apply a legal move of the bidding or doubling phase to `row`, in place."""
    seat, flag = row[TURN], get_bid_flag(row, move)
    row[BID_FLAGS + seat] |= 1 << flag
    row[TURN] = (seat + 1) % SEAT_COUNT
    row[MOVE_COUNT] += 1
    if row[PHASE] == DOUBLING:
        if row[MOVE_COUNT] == SEAT_COUNT:
            row[PHASE], row[TURN], row[MOVE_COUNT] = PLAYING, seat, 0
        return
    if flag != PASSED:
        row[LANDLORD], row[STAKE] = seat, 2 * row[STAKE] if flag == ROB else 1 if flag == CALL else flag
    if row[MOVE_COUNT] < SEAT_COUNT and flag != MAX_BID:
        return
    if not row[STAKE]:
        row[PHASE] = FINISHED
    elif row[MOVE_COUNT] == SEAT_COUNT and has_bid_flag(row, row[LANDLORD], ROB):
        row[TURN] = (seat + (1 if has_bid_flag(row, row[TURN], CALL) else 2)) % SEAT_COUNT
    else:
        assign_landlord(row, row[LANDLORD], row[STAKE])


@jit_only_kernel
def get_legal_flag_range(row: Ints) -> tuple[int, int]:
    """Return the minimum and maximum flag of the current player's legal moves, other than the pass."""
    min_flag, max_flag = row[STAKE] + 1, MAX_BID
    if row[PHASE] == DOUBLING:
        min_flag = max_flag = DOUBLE
    elif row[RULE_FLAGS] & CALL_AND_ROB:
        min_flag = max_flag = ROB if row[STAKE] else CALL
    return min_flag, max_flag


@jit_only_kernel
def write_legal_bids(row: Ints, out: Ints, start: int) -> int:
    """Write the legal moves of the bidding or doubling phase at `out[start:]`, and return their end index."""
    min_flag, max_flag = get_legal_flag_range(row)
    out[start] = PASS
    for flag in range(min_flag, max_flag + 1):
        out[start + 1 + flag - min_flag] = make_move(BID, flag, 0)
    return int(start + 2 + max_flag - min_flag)
