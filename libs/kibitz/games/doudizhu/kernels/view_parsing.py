"""Validates views, and parses a batch of them from canonical text."""

import numpy as np

from kibitz.arrays import Bools, Ints
from kibitz.games.doudizhu.kernels.cards import (
    DECK,
    MAX_HAND_SIZE,
    RANKS,
    count_cards,
    count_rank,
    make_card,
    subtract_cards,
)
from kibitz.games.doudizhu.kernels.layout import (
    BIDDING,
    BOTTOM_SIZE,
    DEALT_HAND_SIZE,
    LANDLORD,
    PHASE,
    RULE_FLAGS,
    SEAT_COUNT,
    TURN,
)
from kibitz.games.doudizhu.kernels.play_sequence import INVALID_PLAY, validate_plays
from kibitz.games.doudizhu.kernels.rules import replay_to_view
from kibitz.kernel import allocation_free_kernel, jit_only_kernel, kernel

# The results of `find_view_error`.
NO_ERROR, BOTTOM_DURING_BIDDING, WRONG_SEAT, WRONG_HAND_SIZE, HAND_NOT_IN_DECK = range(5)
WRONG_BOTTOM_SIZE, BOTTOM_NOT_IN_HAND, BOTTOM_NOT_IN_DECK, BOTTOM_EXCEEDS_HAND_SIZE = range(5, 9)

FIELD_SEPARATOR = "\n"
_SEPARATOR_BYTE = ord(FIELD_SEPARATOR)
_PASS_BYTES = tuple(b"pass")
_RANK_BY_BYTE = np.array([RANKS.find(chr(byte)) for byte in range(256)])


@allocation_free_kernel
def find_view_error(
    row: Ints,
    seat: int,
    hand: int,
    bottom: int,
    play_count: int,
    played_cards: tuple[int, int, int],
    hand_sizes: tuple[int, int, int],
) -> tuple[int, int]:
    """Check a view whose bids and plays are valid. `row` is the state before the plays.

    Returns NO_ERROR or the first error, and for an error in the bottom the cards that cause it.
    """
    landlord, is_bidding = row[LANDLORD], row[PHASE] == BIDDING
    if is_bidding and bottom:
        return BOTTOM_DURING_BIDDING, 0
    if seat != (row[TURN] + play_count) % SEAT_COUNT:
        return WRONG_SEAT, 0
    if count_cards(hand) != (DEALT_HAND_SIZE if is_bidding else hand_sizes[seat]):
        return WRONG_HAND_SIZE, 0
    if is_bidding:
        return NO_ERROR, 0
    unplayed_cards = DECK - played_cards[0] - played_cards[1] - played_cards[2]
    if subtract_cards(hand, unplayed_cards):
        return HAND_NOT_IN_DECK, 0
    if count_cards(bottom) != BOTTOM_SIZE:
        return WRONG_BOTTOM_SIZE, 0
    unplayed_bottom = subtract_cards(bottom, played_cards[landlord])
    is_landlord = seat == landlord
    excess_cards = subtract_cards(unplayed_bottom, hand if is_landlord else unplayed_cards - hand)
    if excess_cards:
        return BOTTOM_NOT_IN_HAND if is_landlord else BOTTOM_NOT_IN_DECK, excess_cards
    if count_cards(unplayed_bottom) > hand_sizes[landlord]:
        return BOTTOM_EXCEEDS_HAND_SIZE, unplayed_bottom
    return NO_ERROR, 0


@jit_only_kernel
def _parse_cards(text: bytes, start: int, stop: int) -> int:
    """Return the card set of the rank letters in `text[start:stop]`, or INVALID_PLAY."""
    cards = 0
    for index in range(start, stop):
        rank = _RANK_BY_BYTE[text[index]]
        if rank < 0 or index - start == MAX_HAND_SIZE or count_rank(cards, rank) == count_rank(DECK, rank):
            return INVALID_PLAY
        cards += make_card(rank)
    return cards


@jit_only_kernel
def _is_pass(text: bytes, start: int, stop: int) -> bool:
    return (
        stop - start == len(_PASS_BYTES)
        and (text[start], text[start + 1], text[start + 2], text[start + 3]) == _PASS_BYTES
    )


@jit_only_kernel
def _parse_fields(text: bytes, start: int, stop: int, card_sets: Ints) -> bool:
    """Parse the hand, the bottom and the plays. Returns whether they are valid and fill `card_sets`."""
    for field_index in range(len(card_sets)):
        end = start
        while end < stop and text[end] != _SEPARATOR_BYTE:
            end += 1
        is_pass = field_index >= 2 and _is_pass(text, start, end)
        card_sets[field_index] = 0 if is_pass else _parse_cards(text, start, end)
        if card_sets[field_index] == INVALID_PLAY:
            return False
        start = end + 1
    return start == stop + 1


@kernel
def parse_view(row: Ints, seat: int, play_count: int, text: bytes, start: int, stop: int) -> bool:
    """Turn `row`, the state before the plays, into its view. Returns whether the view is valid.

    `text[start:stop]` is the hand, the bottom and the plays, joined by FIELD_SEPARATOR.
    """
    card_sets = np.empty(2 + play_count, np.int64)
    if not _parse_fields(text, start, stop, card_sets):
        return False
    hand, bottom, plays = card_sets[0], card_sets[1], card_sets[2:]
    valid_count, _, played_cards, hand_sizes = validate_plays(plays, row[LANDLORD], row[RULE_FLAGS], False)
    if valid_count < play_count:
        return False
    if find_view_error(row, seat, hand, bottom, play_count, played_cards, hand_sizes)[0] != NO_ERROR:
        return False
    replay_to_view(row, plays, hand, bottom)
    return True


@kernel
def parse_views(rows: Ints, headers: Ints, text: bytes) -> Bools:
    """Apply `parse_view` to each of `rows`. `headers` has rows of seats, play counts and text lengths."""
    is_valid, stop = np.zeros(len(rows), np.bool_), 0
    for index in range(len(rows)):
        start, stop = stop, stop + headers[2, index]
        is_valid[index] = parse_view(rows[index], headers[0, index], headers[1, index], text, start, stop)
    return is_valid
