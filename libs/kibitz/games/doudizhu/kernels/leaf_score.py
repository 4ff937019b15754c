"""The pruned tree's leaf score for DouDizhu: a weighted sum of eight factors."""

import numpy as np

from kibitz.arrays import Floats, Ints
from kibitz.games.doudizhu.kernels.cards import count_bombs
from kibitz.games.doudizhu.kernels.decomposition import MAX_PLAYS_PER_HAND, find_best_decomposition
from kibitz.games.doudizhu.kernels.layout import (
    HAND,
    LANDLORD,
    LAST_PLAYER,
    MOVE_COUNT,
    MOVE_TO_BEAT,
    SEAT_COUNT,
    TURN,
    are_opponents,
    get_hand_size,
)
from kibitz.games.doudizhu.kernels.moves import PASS, find_higher_body_ranks, get_cards, is_bomb
from kibitz.games.doudizhu.kernels.scoring import (
    BOMB_BONUS_INDEX,
    SPRING_BONUS_INDEX,
    WIN_INDEX,
    get_bomb_factor,
)
from kibitz.kernel import kernel

# Path features, which count the root side's moves on the path to a leaf.
PARTNER_BOMBED, BOMB_LED, PASSED_ON_BEATABLE_PLAY, PARTNER_BEATEN = range(4)
PATH_FEATURE_COUNT = 4
MAX_PENALTY_FRACTION = 0.9  # the total penalty is clipped to this fraction of the weight of a win


@kernel
def count_path_features(states: Ints, moves: Ints, root_seat: int) -> Ints:
    """Return each move's increments, (states, PATH_FEATURE_COUNT); zeros for opponents of `root_seat`."""
    counts, plays = (
        np.zeros((len(states), PATH_FEATURE_COUNT), np.int64),
        np.empty(MAX_PLAYS_PER_HAND, np.int64),
    )
    for index in range(len(states)):
        row = states[index]
        move, player, move_to_beat = moves[index], row[TURN], row[MOVE_TO_BEAT]
        if are_opponents(row, root_seat, player):
            continue
        hand = row[HAND + player]
        remaining_hand = hand - get_cards(move)
        is_against_partner = move_to_beat != PASS and not are_opponents(row, player, row[LAST_PLAYER])
        if move == PASS:
            # Saving a bomb is not penalized, so only a higher play of the same kind counts.
            counts[index, PASSED_ON_BEATABLE_PLAY] = (
                not is_against_partner
                and not is_bomb(move_to_beat)
                and find_higher_body_ranks(hand, move_to_beat) != 0
            )
        elif is_against_partner and is_bomb(move):
            counts[index, PARTNER_BOMBED] = 1
        elif is_against_partner or (move_to_beat == PASS and is_bomb(move)):
            is_finishing = find_best_decomposition(remaining_hand, plays) - count_bombs(remaining_hand) <= 1
            counts[index, PARTNER_BEATEN if is_against_partner else BOMB_LED] = not is_finishing
    return counts


@kernel
def get_min_hand_sizes(states: Ints) -> Ints:
    """Return the size of the smallest hand in each state."""
    min_sizes = np.empty(len(states), np.int64)
    for index in range(len(states)):
        row = states[index]
        min_sizes[index] = min(get_hand_size(row, 0), get_hand_size(row, 1), get_hand_size(row, 2))
    return min_sizes


@kernel
def score_leaves(root: Ints, states: Ints, path_features: Ints, outcomes: Floats, weights: Floats) -> Floats:
    """Score `states` for the side to move in the row `root`. `weights` are the fields of `LeafWeights`."""
    (
        win_weight,
        bomb_weight,
        spring_weight,
        partner_bombed_weight,
        bomb_led_weight,
        passed_on_beatable_weight,
        partner_beaten_weight,
        round_weight,
    ) = weights
    sign = 1 if root[TURN] == root[LANDLORD] else -1
    scores = np.empty(len(states), np.float32)
    for index in range(len(states)):
        row = states[index]
        expected_win, counts = min(max(sign * outcomes[index, WIN_INDEX], -1.0), 1.0), path_features[index]
        penalty = (
            partner_bombed_weight * counts[PARTNER_BOMBED] * (1 - expected_win) / 2
            + bomb_led_weight * counts[BOMB_LED]
            + passed_on_beatable_weight * counts[PASSED_ON_BEATABLE_PLAY]
            + partner_beaten_weight * counts[PARTNER_BEATEN]
            # Prefers short wins and long losses.
            + round_weight * expected_win * (row[MOVE_COUNT] - root[MOVE_COUNT]) / SEAT_COUNT
        )
        bonus = sign * (
            bomb_weight * outcomes[index, BOMB_BONUS_INDEX]
            + spring_weight * outcomes[index, SPRING_BONUS_INDEX]
        )
        # Normalized by the stake at the root, so that the weights do not depend on earlier bombs.
        reward = (win_weight * expected_win + bonus) / get_bomb_factor(root)
        max_penalty = MAX_PENALTY_FRACTION * win_weight / get_bomb_factor(root)
        scores[index] = reward - min(max(penalty, -max_penalty), max_penalty)
    return scores
