"""Proves forced wins from a view: wins in every deal that is consistent with it, against any play.

The other seats may play any of the unseen cards that fit in their hands. That turns all the deals into one
perfect-information game, which an AND/OR search solves. The partner is not assumed to cooperate. A proof is
always sound; one that exceeds the limits below is not found. Seats are relative to the view's current player.
"""

import numpy as np

from kibitz.arrays import EPSILON, Bools, Floats, Ints
from kibitz.games.doudizhu.kernels.cards import (
    JOKERS,
    MAX_HAND_SIZE,
    count_cards,
    get_ranks_with_min_count,
    subtract_cards,
)
from kibitz.games.doudizhu.kernels.layout import (
    BOTTOM,
    HAND,
    LANDLORD,
    LAST_PLAYER,
    MOVE_TO_BEAT,
    PHASE,
    PLAYING,
    RULE_FLAGS,
    SEAT_COUNT,
    TURN,
    get_hand_size,
    get_unseen_cards,
)
from kibitz.games.doudizhu.kernels.moves import (
    MAX_LEGAL_MOVES,
    PASS,
    find_higher_body_ranks,
    get_cards,
    is_bomb,
    write_legal_plays,
)
from kibitz.kernel import allocation_free_kernel, jit_only_kernel, kernel

# The limits of `get_forced_win_mask`. The quick ones cost a few microseconds a decision, on average.
QUICK_MAX_UNSEEN_CARDS, QUICK_MAX_NODES = 8, 600
THOROUGH_MAX_UNSEEN_CARDS, THOROUGH_MAX_NODES = MAX_HAND_SIZE, 8000
UNPROVEN_MOVE_WEIGHT = 1e-6  # relative to the least likely winning move

# The workspace has these fields, then a transposition table, then a stack of move lists.
_RULE_FLAGS, _LANDLORD, _IS_EXACT, _REMAINING_NODES, _SALT, _TABLE_START = range(6)
_TABLE_BITS = 11
_STACK_START = _TABLE_START + 2**_TABLE_BITS
_WORKSPACE_SIZE = _STACK_START + 3 * MAX_LEGAL_MOVES


@jit_only_kernel
def _mix_hash(key: int, value: int) -> int:
    product = np.uint64(key ^ value) * np.uint64(0x9E37_79B9_7F4A_7C15)
    return int(np.int64(product ^ product >> np.uint64(32)))


@jit_only_kernel
def _may_beat(cards: int, hand_size: int, move: int) -> bool:
    """Return whether `hand_size` of `cards` may beat `move`. It does not check for kickers."""
    if hand_size >= 2 and cards & JOKERS == JOKERS:
        return True
    if hand_size >= 4 and not is_bomb(move) and get_ranks_with_min_count(cards, 4):
        return True
    return hand_size >= count_cards(get_cards(move)) and find_higher_body_ranks(cards, move) != 0


@allocation_free_kernel
def _has_forced_win(
    hand: int,
    unseen_cards: int,
    bottom: int,
    next_hand_size: int,
    seat: int,
    move: int,
    move_to_beat: int,
    last_player: int,
    workspace: Ints,
    stack_top: int,
) -> bool:
    """Return whether seat 0 has a forced win after `seat` makes `move`.

    `bottom` is the part of `unseen_cards` that the landlord is known to hold.
    """
    landlord, cards = workspace[_LANDLORD], get_cards(move)
    if move != PASS:
        move_to_beat, last_player = move, seat
    if seat == 0:
        hand -= cards
    else:
        unseen_cards -= cards
        next_hand_size -= count_cards(cards) * (seat == 1)
        bottom = subtract_cards(bottom, cards * (seat == landlord))
    previous_hand_size = count_cards(unseen_cards) - next_hand_size
    if not hand or not next_hand_size or not previous_hand_size:
        return bool((seat == landlord) == (landlord == 0))
    workspace[_REMAINING_NODES] -= 1
    if workspace[_REMAINING_NODES] < 0 or stack_top + MAX_LEGAL_MOVES > len(workspace):
        return False

    seat = (seat + 1) % SEAT_COUNT
    if seat == last_player:
        move_to_beat = PASS
    key = _mix_hash(_mix_hash(_mix_hash(0, hand), unseen_cards), move_to_beat)
    key = _mix_hash(_mix_hash(key, bottom), next_hand_size << 4 | last_player << 2 | seat)
    entry_index = _TABLE_START + (key & 2**_TABLE_BITS - 1)
    key = _mix_hash(key, workspace[_SALT])  # the index is unsalted, so a result does not depend on its batch
    if workspace[entry_index] | 1 == key | 1:
        return bool(workspace[entry_index] & 1)
    hand_size = count_cards(hand) if seat == 0 else next_hand_size if seat == 1 else previous_hand_size
    pool = hand if seat == 0 else unseen_cards if seat == landlord else unseen_cards - bottom
    if seat != 0 and move_to_beat != PASS and not _may_beat(pool, hand_size, move_to_beat):
        workspace[stack_top], end = PASS, stack_top + 1
    elif seat != 0 and not workspace[_IS_EXACT]:
        return False
    else:
        end = write_legal_plays(pool, move_to_beat, workspace[_RULE_FLAGS], workspace, stack_top)

    is_own_side = (seat == landlord) == (landlord == 0)
    known_cards, move_count = bottom * (seat == landlord), 0
    for index in range(stack_top, end):
        cards = get_cards(workspace[index])
        if count_cards(cards + subtract_cards(known_cards, cards)) <= hand_size:
            if count_cards(cards) == hand_size and (seat == 0 or not is_own_side):
                return seat == 0
            workspace[stack_top + move_count], move_count = workspace[index], move_count + 1
    end, is_won = stack_top + move_count, False
    for offset in range(move_count):
        # The last moves are the strongest, so the partner's first moves are the most likely to refute.
        move = workspace[stack_top + offset if is_own_side and seat != 0 else end - 1 - offset]
        is_won = _has_forced_win(
            hand, unseen_cards, bottom, next_hand_size, seat, move, move_to_beat, last_player, workspace, end
        )
        if is_won == (seat == 0):
            break
    if workspace[_REMAINING_NODES] >= 0:
        workspace[entry_index] = key & ~1 | is_won
    return is_won


@kernel
def get_forced_win_mask(
    views: Ints, offsets: Ints, moves: Ints, max_unseen_cards: int, max_nodes: int
) -> Bools:
    """Return which of `moves`, a ragged array of legal moves for each of `views`, provably win.

    The first pass finds wins in which no play before the last can be beaten. A view with at most
    `max_unseen_cards` (up to 20) gets a second, exact pass. A view's moves share `max_nodes` in each pass.
    """
    mask, workspace = np.zeros(len(moves), np.bool_), np.zeros(_WORKSPACE_SIZE, np.int64)
    for view_index in range(len(views)):
        row, start, stop = views[view_index], offsets[view_index], offsets[view_index + 1]
        if row[PHASE] != PLAYING:
            continue
        player, unseen_cards = row[TURN], get_unseen_cards(row)
        workspace[_RULE_FLAGS], workspace[_LANDLORD] = row[RULE_FLAGS], (row[LANDLORD] - player) % SEAT_COUNT
        for is_exact in range(1 + (count_cards(unseen_cards) <= max_unseen_cards)):
            workspace[_IS_EXACT] = is_exact
            workspace[_SALT] += 1  # invalidates the table
            for index in range(start, stop):
                workspace[_REMAINING_NODES] = max_nodes // (stop - start)
                mask[index] = mask[index] or _has_forced_win(
                    row[HAND + player],
                    unseen_cards,
                    row[BOTTOM] * (player != row[LANDLORD]),
                    get_hand_size(row, (player + 1) % SEAT_COUNT),
                    0,
                    moves[index],
                    row[MOVE_TO_BEAT],
                    (row[LAST_PLAYER] - player) % SEAT_COUNT,
                    workspace,
                    _STACK_START,
                )
    return mask


@kernel
def promote_forced_wins(views: Ints, offsets: Ints, moves: Ints, scores: Floats) -> None:
    """In each view that has a forced win, lower the `scores` of the other moves below every winning move's.

    Both groups keep their order. The arguments are ragged as for `get_forced_win_mask`.
    """
    mask = get_forced_win_mask(views, offsets, moves, QUICK_MAX_UNSEEN_CARDS, QUICK_MAX_NODES)
    for view_index in range(len(views)):
        start, stop = offsets[view_index], offsets[view_index + 1]
        winning_total, min_winning_score = 0.0, np.inf
        for index in range(start, stop):
            if mask[index]:
                winning_total += scores[index] + EPSILON
                min_winning_score = min(min_winning_score, scores[index] + EPSILON)
        for index in range(start, stop if winning_total else start):
            weight = 1.0 if mask[index] else UNPROVEN_MOVE_WEIGHT * min_winning_score
            scores[index] = weight * (scores[index] + EPSILON) / winning_total
