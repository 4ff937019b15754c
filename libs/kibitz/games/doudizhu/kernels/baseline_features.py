"""The baselines' input features: 15 x 20 x 22 for imitation, and 6 x 5 x 15 for the DQNs."""

import numpy as np
from numpy.typing import NDArray

from kibitz.arrays import Ints
from kibitz.games.doudizhu.kernels.baseline_actions import get_body_ranks
from kibitz.games.doudizhu.kernels.cards import (
    ALL_RANKS,
    JOKERS,
    MAX_RUN_LENGTH,
    RANK_COUNT,
    count_cards,
    count_rank,
    find_run_start_ranks,
    get_lowest_rank,
    get_ranks_with_min_count,
    make_card,
    make_run,
)
from kibitz.games.doudizhu.kernels.layout import (
    HAND,
    LANDLORD,
    MOVE_COUNT,
    PLAYED_CARDS,
    RECENT_MOVE_COUNT,
    SEAT_COUNT,
    TURN,
    get_recent_move,
    get_unseen_cards,
)
from kibitz.games.doudizhu.kernels.moves import (
    BOMB,
    CARDS_PER_BODY_RANK,
    CARDS_PER_KICKER,
    KICKERS_PER_BODY_RANK,
    MIN_BODY_LENGTH,
    MOVE_KIND_PROPERTIES,
    PASS,
    ROCKET,
    SOLO,
    get_cards,
    get_kicker_pool,
    get_kind,
    is_bomb,
)
from kibitz.kernel import jit_only_kernel, kernel

Planes = NDArray[np.int8]

# (ranks, columns, planes). The columns are the count in thermometer code, the bomb flag and the move kinds.
IMITATION_INPUT_SHAPE = (RANK_COUNT, 20, RECENT_MOVE_COUNT + 4)
BOMB_COLUMN = 4
KIND_COLUMNS = np.array([19, 5, 7, 9, 6, 8, 10, 11, 13, 12, 14, 15, 16, 17, 18])
PLAYED_PLANE = 0  # followed by one plane per recent move, newest first
UNSEEN_PLANE, HAND_PLANE, SEAT_PLANE = range(RECENT_MOVE_COUNT + 1, RECENT_MOVE_COUNT + 4)

DQN_PLANES_SHAPE = (6, 5, RANK_COUNT)
DQN_INPUT_WIDTH = 6 * 5 * RANK_COUNT + 1  # the last element is the seat's offset from the landlord


@jit_only_kernel
def _set_ranks(planes: Planes, plane_index: int, column: int, ranks: int) -> None:
    while ranks:
        planes[get_lowest_rank(ranks), column, plane_index] = 1
        ranks &= ranks - 1


@jit_only_kernel
def _encode_counts(planes: Planes, plane_index: int, cards: int) -> None:
    for column in range(4):
        _set_ranks(planes, plane_index, column, get_ranks_with_min_count(cards, column + 1))


@jit_only_kernel
def find_playable_start_ranks(cards: int, kind: int, length: int) -> int:
    """Return the set of ranks at which `cards` has a play of `kind` and `length`, kickers included."""
    unchecked_ranks = start_ranks = find_run_start_ranks(
        cards, MOVE_KIND_PROPERTIES[kind, CARDS_PER_BODY_RANK], length
    )
    while unchecked_ranks and MOVE_KIND_PROPERTIES[kind, KICKERS_PER_BODY_RANK]:
        rank = get_lowest_rank(unchecked_ranks)
        pool = get_kicker_pool(cards, kind, make_run(rank, length), 0)
        if MOVE_KIND_PROPERTIES[kind, CARDS_PER_KICKER] == 1:
            available_kickers = count_cards(pool) - (pool & JOKERS == JOKERS)
        else:
            available_kickers = count_cards(get_ranks_with_min_count(pool, 2))
        if available_kickers < MOVE_KIND_PROPERTIES[kind, KICKERS_PER_BODY_RANK] * length:
            start_ranks -= make_card(rank)
        unchecked_ranks &= unchecked_ranks - 1
    return start_ranks


@jit_only_kernel
def _encode_card_set(planes: Planes, plane_index: int, cards: int) -> None:
    """Encode the count of each rank, and every kind of play whose body can contain that rank."""
    _encode_counts(planes, plane_index, cards)
    for kind in range(SOLO, BOMB + 1):
        min_length, body_ranks = MOVE_KIND_PROPERTIES[kind, MIN_BODY_LENGTH], 0
        for length in range(min_length, (1 if min_length == 1 else MAX_RUN_LENGTH) + 1):
            if not find_run_start_ranks(cards, MOVE_KIND_PROPERTIES[kind, CARDS_PER_BODY_RANK], length):
                break
            start_ranks = find_playable_start_ranks(cards, kind, length)
            for offset in range(length):
                body_ranks |= start_ranks << 4 * offset
        _set_ranks(planes, plane_index, KIND_COLUMNS[kind], body_ranks)
    rocket_ranks = JOKERS if cards & JOKERS == JOKERS else 0
    _set_ranks(planes, plane_index, KIND_COLUMNS[ROCKET], rocket_ranks)
    _set_ranks(planes, plane_index, BOMB_COLUMN, get_ranks_with_min_count(cards, 4) | rocket_ranks)


@kernel
def encode_imitation_planes(views: Ints) -> Planes:
    """Return the imitation networks' input, of shape (views, *IMITATION_INPUT_SHAPE)."""
    features = np.zeros((len(views), *IMITATION_INPUT_SHAPE), np.int8)
    for index in range(len(views)):
        row = views[index]
        planes = features[index]
        _encode_card_set(
            planes, PLAYED_PLANE, row[PLAYED_CARDS] + row[PLAYED_CARDS + 1] + row[PLAYED_CARDS + 2]
        )
        for moves_ago in range(1, min(row[MOVE_COUNT], RECENT_MOVE_COUNT) + 1):
            move = get_recent_move(row, moves_ago)
            kind_ranks = ALL_RANKS if move == PASS else get_body_ranks(move)
            _encode_counts(planes, moves_ago, get_cards(move))
            _set_ranks(planes, moves_ago, KIND_COLUMNS[get_kind(move)], kind_ranks)
            _set_ranks(planes, moves_ago, BOMB_COLUMN, get_body_ranks(move) * is_bomb(move))
        _encode_card_set(planes, UNSEEN_PLANE, get_unseen_cards(row))
        _encode_card_set(planes, HAND_PLANE, row[HAND + row[TURN]])
        planes[:, :, SEAT_PLANE] = (row[TURN] - row[LANDLORD] + 1) % SEAT_COUNT - 1
    return features


@kernel
def encode_dqn_planes(views: Ints) -> Planes:
    """Return the DQNs' input, of shape (views, DQN_INPUT_WIDTH).

    The planes are one-hot counts by rank of the hand, the last three moves, the played and the unseen cards.
    """
    features = np.zeros((len(views), DQN_INPUT_WIDTH), np.int8)
    for index in range(len(views)):
        row = views[index]
        card_sets = (
            row[HAND + row[TURN]],
            get_cards(get_recent_move(row, 1)),
            get_cards(get_recent_move(row, 2)),
            get_cards(get_recent_move(row, 3)),
            row[PLAYED_CARDS] + row[PLAYED_CARDS + 1] + row[PLAYED_CARDS + 2],
            get_unseen_cards(row),
        )
        for plane_index in range(len(card_sets)):
            for rank in range(RANK_COUNT):
                copies = count_rank(card_sets[plane_index], rank)
                features[index, (plane_index * DQN_PLANES_SHAPE[1] + copies) * RANK_COUNT + rank] = 1
        features[index, -1] = (row[TURN] - row[LANDLORD]) % SEAT_COUNT
    return features
