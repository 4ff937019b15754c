"""Validates a sequence of plays without knowing who held the cards."""

import numpy as np

from kibitz.arrays import Ints
from kibitz.games.doudizhu.kernels.cards import DECK, count_cards, subtract_cards
from kibitz.games.doudizhu.kernels.layout import BOTTOM_SIZE, DEALT_HAND_SIZE, SEAT_COUNT
from kibitz.games.doudizhu.kernels.moves import PASS, classify_play
from kibitz.kernel import kernel

INVALID_PLAY = -1  # replaces the card set of a bid, or of text that cannot be parsed


@kernel
def validate_plays(
    plays: Ints, landlord: int, rule_flags: int, allow_terminal: bool
) -> tuple[int, int, tuple[int, int, int], tuple[int, int, int]]:
    """Convert the card sets in `plays` to moves, in place, stopping at the first invalid one.

    The last play may empty a hand only with `allow_terminal`. Returns the number of valid plays and, after
    those, the move to beat and each seat's played cards and hand size.
    """
    played_cards, hand_sizes = np.zeros(SEAT_COUNT, np.int64), np.full(SEAT_COUNT, DEALT_HAND_SIZE)
    hand_sizes[landlord] += BOTTOM_SIZE
    valid_count, move_to_beat, pass_count = 0, PASS, 0
    for cards in plays:
        seat = (landlord + valid_count) % SEAT_COUNT
        if cards == INVALID_PLAY or not cards and move_to_beat == PASS:
            break
        if cards:
            move, hand_size = (
                classify_play(cards, move_to_beat, rule_flags),
                hand_sizes[seat] - count_cards(cards),
            )
            min_size = 0 if allow_terminal and valid_count == len(plays) - 1 else 1
            if move == PASS or hand_size < min_size or subtract_cards(cards, DECK - int(played_cards.sum())):
                break
            plays[valid_count], move_to_beat, pass_count, hand_sizes[seat] = move, move, 0, hand_size
            played_cards[seat] += cards
        else:
            plays[valid_count], pass_count = PASS, pass_count + 1
            move_to_beat = PASS if pass_count == SEAT_COUNT - 1 else move_to_beat
        valid_count += 1
    return (
        valid_count,
        move_to_beat,
        (played_cards[0], played_cards[1], played_cards[2]),
        (hand_sizes[0], hand_sizes[1], hand_sizes[2]),
    )
