"""The networks' input features, as bytes of 0 or 1. Seats are ordered from the current player.

Each `_write_*` function writes at `out[offset:]` and returns the next offset. Widths are padded to multiples
of 16. Any change to the encoding requires a new FEATURE_VERSION and a new model.
"""

import numpy as np

from kibitz.arrays import Bytes, Ints
from kibitz.games.doudizhu.kernels.bidding import BID_FLAG_COUNT, get_bid_flag
from kibitz.games.doudizhu.kernels.cards import (
    ALL_RANKS,
    RANK_COUNT,
    count_bombs,
    count_cards,
    get_ranks_with_min_count,
)
from kibitz.games.doudizhu.kernels.hand_features import (
    compute_min_play_counts,
    count_beatable_sets,
    get_beatable_flags,
)
from kibitz.games.doudizhu.kernels.layout import (
    BID_FLAGS,
    BOMB_COUNT,
    BOTTOM,
    CALL_AND_ROB,
    HAND,
    HIGH_TEMPERATURE_SEAT_MASK,
    LANDLORD,
    LAST_PLAYER,
    MOVE_TO_BEAT,
    PASSED_OR_LED_FLAGS,
    PHASE,
    PLAYED_CARDS,
    PLAYED_OR_SKIPPED_FLAGS,
    PLAYING,
    RULE_FLAGS,
    SEAT_COUNT,
    TURN,
    are_opponents,
    get_hand_size,
    get_opponent_hand_sizes,
    get_recent_move,
    get_spring_flags,
    get_unseen_cards,
)
from kibitz.games.doudizhu.kernels.moves import (
    PASS,
    find_higher_body_ranks,
    get_cards,
    get_kind,
    get_rank,
    is_bomb,
)
from kibitz.games.doudizhu.kernels.scoring import is_multiplier_capped
from kibitz.kernel import inlined_kernel, jit_only_kernel, kernel

FEATURE_VERSION = 2
VIEW_WIDTH, MOVE_WIDTH, STATE_WIDTH = 816, 176, 512
MOVE_CONTEXT_WIDTH = 8
BID_FEATURE_OFFSET = 160  # in a move's feature row; the play features come first


@jit_only_kernel
def _write_bits(out: Bytes, offset: int, bits: int, width: int) -> int:
    for bit_index in range(width):
        out[np.uint64(offset + bit_index)] = bits >> bit_index & 1  # an unsigned index allows vectorization
    return offset + width


@jit_only_kernel
def _write_thermometer(out: Bytes, offset: int, value: int, width: int) -> int:
    return _write_bits(out, offset, (1 << max(int(value), 0)) - 1, width)  # `value` may be a bool


@jit_only_kernel
def _write_one_hot(out: Bytes, offset: int, value: int, width: int) -> int:
    """`value` is clamped to `range(width)`."""
    out[offset + min(max(value, 0), width - 1)] = 1
    return offset + width


@jit_only_kernel
def _write_cards(out: Bytes, offset: int, cards: int) -> int:
    """Write four thermometer bits per rank, and one bit per joker."""
    bits = (
        get_ranks_with_min_count(cards, 1)
        | get_ranks_with_min_count(cards, 2) << 1
        | get_ranks_with_min_count(cards, 3) << 2
        | get_ranks_with_min_count(cards, 4) << 3
    )
    return _write_bits(out, offset, bits | bits >> 56 << 53, 54)


@jit_only_kernel
def _write_move(out: Bytes, offset: int, move: int) -> int:
    """Write the kind, rank and card count of `move`."""
    if move == PASS:
        return _write_one_hot(out, offset, 0, 15) + 21
    offset = _write_one_hot(out, offset, get_kind(move), 15)
    offset = _write_thermometer(out, offset, get_rank(move), 14)
    return _write_thermometer(out, offset, count_cards(get_cards(move)) - 5, 7)


@jit_only_kernel
def _write_hand(
    out: Bytes, offset: int, hand: int, beatable_flags: int, min_play_counts: tuple[int, int, int]
) -> int:
    play_count, beatable_play_count, lead_deficit = min_play_counts
    beatable_solos, beatable_pairs, _ = count_beatable_sets(hand, beatable_flags)
    offset = _write_cards(out, offset, hand)
    offset = _write_thermometer(out, offset, play_count, 10)
    offset = _write_thermometer(out, offset, beatable_play_count, 8)
    offset = _write_thermometer(out, offset, lead_deficit + 3, 10)
    offset = _write_thermometer(out, offset, beatable_solos, 4)
    offset = _write_thermometer(out, offset, beatable_pairs, 4)
    offset = _write_thermometer(out, offset, count_cards(hand & 7 * (ALL_RANKS & ~beatable_flags)), 4)
    return _write_thermometer(out, offset, count_bombs(hand), 2)


@jit_only_kernel
def _write_public_state(out: Bytes, row: Ints) -> int:
    """Write, at offset 0, the state of play that every seat can see."""
    player = row[TURN]
    is_against_opponent = row[MOVE_TO_BEAT] != PASS and are_opponents(row, player, row[LAST_PLAYER])
    relative_last_player = (row[LAST_PLAYER] - player) % SEAT_COUNT if row[MOVE_TO_BEAT] else 0
    offset = _write_one_hot(out, 0, (player - row[LANDLORD]) % SEAT_COUNT, SEAT_COUNT)
    offset = _write_move(out, offset, row[MOVE_TO_BEAT])
    offset = _write_one_hot(out, offset, relative_last_player, SEAT_COUNT)
    offset = _write_thermometer(out, offset, is_against_opponent, 1)
    offset = _write_thermometer(out, offset, row[BOMB_COUNT], 3)
    is_spring, is_anti_spring = get_spring_flags(row)
    offset = _write_bits(out, offset, is_spring + 2 * is_anti_spring, 2)
    for relative_seat in range(SEAT_COUNT):
        hand_size = get_hand_size(row, (player + relative_seat) % SEAT_COUNT)
        offset = _write_thermometer(out, offset, hand_size - 1, 19)
    return offset


@jit_only_kernel
def _write_rules_and_bids(out: Bytes, offset: int, row: Ints) -> int:
    """All these features are zero under the default rules without bidding."""
    offset = _write_bits(out, offset, 1 << row[PHASE], PLAYING)
    offset = _write_bits(out, offset, row[RULE_FLAGS] // CALL_AND_ROB, 3)
    for extra_doublings in range(3):
        offset = _write_thermometer(out, offset, is_multiplier_capped(row, extra_doublings), 1)
    for relative_seat in range(SEAT_COUNT):
        seat = (row[TURN] + relative_seat) % SEAT_COUNT
        offset = _write_bits(out, offset, row[BID_FLAGS + seat], BID_FLAG_COUNT)
    return offset


@inlined_kernel
def write_view_features(row: Ints, out: Bytes) -> tuple[int, ...]:
    """Encode the view `row` into the zeroed `out`. Returns MOVE_CONTEXT_WIDTH values for its moves."""
    player, unseen_cards = row[TURN], get_unseen_cards(row)
    hand, max_opponent_size = row[HAND + player], get_opponent_hand_sizes(row, player)[1]
    beatable_flags = get_beatable_flags(unseen_cards, 0, max_opponent_size)
    min_play_counts = compute_min_play_counts(hand, beatable_flags, unseen_cards, 0, max_opponent_size)
    offset = _write_hand(out, _write_public_state(out, row), hand, beatable_flags, min_play_counts)
    offset = _write_cards(out, offset, unseen_cards)
    offset = _write_cards(out, offset, row[BOTTOM])
    offset = _write_thermometer(out, offset, count_bombs(unseen_cards), 3)
    offset = _write_move(out, offset, get_recent_move(row, 3))
    next_seat, previous_seat = (player + 1) % SEAT_COUNT, (player + 2) % SEAT_COUNT
    for seat in (next_seat, previous_seat):
        offset = _write_cards(out, offset, row[PLAYED_CARDS + seat])
        offset = _write_move(out, offset, get_recent_move(row, (player - seat) % SEAT_COUNT))
        offset = _write_bits(out, offset, row[PLAYED_OR_SKIPPED_FLAGS + seat], 4 * RANK_COUNT)
        offset = _write_bits(out, offset, row[PASSED_OR_LED_FLAGS + seat], 4 * RANK_COUNT)
    _write_rules_and_bids(out, offset, row)
    next_size, previous_size = get_hand_size(row, next_seat), get_hand_size(row, previous_seat)
    return (unseen_cards, beatable_flags, max_opponent_size, next_size, previous_size) + min_play_counts  # noqa: RUF005


@inlined_kernel
def write_move_features(row: Ints, move: int, context: tuple[int, ...] | Ints, out: Bytes) -> None:
    """Encode `move`, and the hand that remains after it, into the zeroed `out`.

    `context` is the result of `write_view_features` for `row`.
    """
    if row[PHASE] < PLAYING:
        out[BID_FEATURE_OFFSET + get_bid_flag(row, move)] = 1
        return
    hand, unseen_cards, beatable_flags = row[HAND + row[TURN]], context[0], context[1]
    max_opponent_size, next_size, previous_size = context[2], context[3], context[4]
    min_play_counts = context[5], context[6], context[7]
    move_size, remaining_hand = count_cards(get_cards(move)), hand - get_cards(move)
    min_play_counts_after = (
        min_play_counts
        if move == PASS
        else compute_min_play_counts(remaining_hand, beatable_flags, unseen_cards, 0, max_opponent_size)
    )
    offset = _write_hand(out, 0, remaining_hand, beatable_flags, min_play_counts_after)
    offset = _write_move(out, offset, move)
    for component in range(3):
        offset = _write_one_hot(
            out, offset, min_play_counts_after[component] - min_play_counts[component] + 2, 5
        )
    broken_bombs = count_bombs(hand) - count_bombs(remaining_hand) - is_bomb(move)
    offset = _write_thermometer(out, offset, broken_bombs, 1)
    split_ranks = get_ranks_with_min_count(remaining_hand, 1) & get_ranks_with_min_count(get_cards(move), 1)
    offset = _write_thermometer(out, offset, count_cards(split_ranks), 2)
    size_bits = (remaining_hand == 0) + 2 * (move_size == next_size) + 4 * (move_size == previous_size)
    offset = _write_bits(out, offset, size_bits, 3)
    if move != PASS:
        higher_ranks = find_higher_body_ranks(unseen_cards, move) if move_size <= max_opponent_size else 0
        _write_one_hot(out, offset, count_cards(higher_ranks), 7)


@kernel
def encode_views(views: Ints, offsets: Ints, moves: Ints) -> tuple[Bytes, Bytes]:
    """Return the policy's inputs: (views, VIEW_WIDTH) and (moves, MOVE_WIDTH)."""
    view_features = np.zeros((len(views), VIEW_WIDTH), np.uint8)
    move_features = np.zeros((len(moves), MOVE_WIDTH), np.uint8)
    for index in range(len(views)):
        row = views[index]
        context = write_view_features(row, view_features[index])
        for move_index in range(offsets[index], offsets[index + 1]):
            write_move_features(row, moves[move_index], context, move_features[move_index])
    return view_features, move_features


@inlined_kernel
def write_state_features(row: Ints, out: Bytes) -> None:
    """Encode the state `row`, including all three hands, into the zeroed `out`."""
    move_to_beat = row[MOVE_TO_BEAT]
    offset = _write_cards(out, _write_public_state(out, row), row[HAND] + row[HAND + 1] + row[HAND + 2])
    for relative_seat in range(SEAT_COUNT):
        seat = (row[TURN] + relative_seat) % SEAT_COUNT
        hand, max_opponent_size = row[HAND + seat], get_opponent_hand_sizes(row, seat)[1]
        next_hand = row[HAND + (seat + 1) % SEAT_COUNT]
        opponent_hand, other_opponent_hand = row[HAND + row[LANDLORD]], 0
        if seat == row[LANDLORD]:
            opponent_hand, other_opponent_hand = next_hand, row[HAND + (seat + 2) % SEAT_COUNT]
        beatable_flags = get_beatable_flags(opponent_hand, other_opponent_hand, max_opponent_size)
        min_play_counts = compute_min_play_counts(
            hand, beatable_flags, opponent_hand, other_opponent_hand, max_opponent_size
        )
        offset = _write_hand(out, offset, hand, beatable_flags, min_play_counts)
        higher_body_count = (
            count_cards(find_higher_body_ranks(hand, move_to_beat)) if move_to_beat != PASS else 0
        )
        offset = _write_thermometer(out, offset, higher_body_count, 3)
        # Whether this seat can lead a single, or a pair, that the next seat can beat.
        has_beatable_solo = get_ranks_with_min_count(hand, 1) & get_beatable_flags(next_hand, 0, 1) != 0
        has_beatable_pair = get_ranks_with_min_count(hand, 2) & get_beatable_flags(next_hand, 0, 2) >> 1 != 0
        offset = _write_bits(out, offset, has_beatable_solo + 2 * has_beatable_pair, 2)
    offset = _write_rules_and_bids(out, offset, row)
    rotated_mask = (row[HIGH_TEMPERATURE_SEAT_MASK] | row[HIGH_TEMPERATURE_SEAT_MASK] << SEAT_COUNT) >> row[
        TURN
    ]
    _write_bits(out, offset, rotated_mask, SEAT_COUNT)


@kernel
def encode_states(states: Ints) -> Bytes:
    """Return the value network's input: (states, STATE_WIDTH)."""
    state_features = np.zeros((len(states), STATE_WIDTH), np.uint8)
    for index in range(len(states)):
        write_state_features(states[index], state_features[index])
    return state_features
