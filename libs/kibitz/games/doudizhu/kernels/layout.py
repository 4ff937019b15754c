"""The column layout of a state or view row, and its accessors."""

from kibitz.arrays import Ints
from kibitz.games.doudizhu.kernels.cards import DECK, RANK_COUNT, count_cards
from kibitz.games.doudizhu.kernels.moves import PASS
from kibitz.kernel import allocation_free_kernel, jit_only_kernel

SEAT_COUNT, DEALT_HAND_SIZE, BOTTOM_SIZE = 3, 17, 3
BIDDING, DOUBLING, PLAYING, FINISHED = range(4)
RECENT_MOVE_COUNT = 18

# Each of these has one column per seat. HAND and PLAYED_CARDS are card sets. BID_FLAGS has a bit for each bid
# that the seat made. The last two mark the ranks that it played or skipped, and what it passed on or led.
HAND, PLAYED_CARDS, BID_FLAGS, PLAYED_OR_SKIPPED_FLAGS, PASSED_OR_LED_FLAGS = range(0, 15, SEAT_COUNT)
# During the bidding, LANDLORD is the highest bidder so far, or the first bidder if there is none.
# BOTTOM is the part of the bottom (the three undealt cards) that the landlord is known to still hold.
PHASE, TURN, LANDLORD, STAKE, BOTTOM, RULE_FLAGS, MAX_MULTIPLIER = range(15, 22)
# LAST_PLAYER is the last seat to play cards. MOVE_COUNT restarts in each phase. In self-play, a seat whose
# bit is set in HIGH_TEMPERATURE_SEAT_MASK samples from a flattened policy, to simulate a weak player.
MOVE_TO_BEAT, LAST_PLAYER, BOMB_COUNT, LANDLORD_PLAY_COUNT, MOVE_COUNT, HIGH_TEMPERATURE_SEAT_MASK = range(
    22, 28
)
# A ring buffer of the most recent plays and passes.
RECENT_MOVE_BUFFER = 28
# INITIAL_BOTTOM is the bottom as it was revealed. PLAYED_MOVE_NUMBERS has one column per rank,
# with one byte per played card that holds the 1-based number of the move that played it.
INITIAL_BOTTOM = RECENT_MOVE_BUFFER + RECENT_MOVE_COUNT
PLAYED_MOVE_NUMBERS = INITIAL_BOTTOM + 1
ROW_WIDTH = PLAYED_MOVE_NUMBERS + RANK_COUNT

# Bits of RULE_FLAGS. The lower five bits are the kicker rules, defined in moves.py.
CALL_AND_ROB, WITH_DOUBLING, NO_SHUFFLE = 32, 64, 128


@allocation_free_kernel
def get_hand_size(row: Ints, seat: int) -> int:
    """Return the number of cards that `seat` holds. It uses public columns only, so `row` may be a view."""
    dealt_count = DEALT_HAND_SIZE + BOTTOM_SIZE * (row[PHASE] != BIDDING and seat == row[LANDLORD])
    return int(dealt_count - count_cards(row[PLAYED_CARDS + seat]))


@jit_only_kernel
def get_unseen_cards(row: Ints) -> int:
    """Return the cards that are neither played nor in the current player's hand."""
    return int(
        DECK - row[HAND + row[TURN]] - row[PLAYED_CARDS] - row[PLAYED_CARDS + 1] - row[PLAYED_CARDS + 2]
    )


@jit_only_kernel
def get_recent_move(row: Ints, moves_ago: int) -> int:
    """Return the move made `moves_ago` moves ago (1 to RECENT_MOVE_COUNT), or PASS before the first play."""
    if moves_ago > row[MOVE_COUNT]:
        return PASS
    return int(row[RECENT_MOVE_BUFFER + (row[MOVE_COUNT] - moves_ago) % RECENT_MOVE_COUNT])


@jit_only_kernel
def are_opponents(row: Ints, seat: int, other_seat: int) -> bool:
    return bool((seat == row[LANDLORD]) != (other_seat == row[LANDLORD]))


@jit_only_kernel
def get_opponent_hand_sizes(row: Ints, seat: int) -> tuple[int, int]:
    """Return the minimum and maximum hand size among the opponents of `seat`."""
    if seat != row[LANDLORD]:
        return get_hand_size(row, row[LANDLORD]), get_hand_size(row, row[LANDLORD])
    next_size = get_hand_size(row, (seat + 1) % SEAT_COUNT)
    previous_size = get_hand_size(row, (seat + 2) % SEAT_COUNT)
    return min(next_size, previous_size), max(next_size, previous_size)


@jit_only_kernel
def get_spring_flags(row: Ints) -> tuple[bool, bool]:
    """Return whether a win now would be a spring for the landlord, and an anti-spring for the peasants."""
    played_cards = row[PLAYED_CARDS] + row[PLAYED_CARDS + 1] + row[PLAYED_CARDS + 2]
    return played_cards == row[PLAYED_CARDS + row[LANDLORD]], row[LANDLORD_PLAY_COUNT] <= 1
