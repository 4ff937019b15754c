"""Scores the leaves of DouDizhu's pruned tree."""

import numpy as np

from kibitz.arrays import Bools, Floats, Ints
from kibitz.games.contract import States, Views
from kibitz.games.doudizhu.kernels import leaf_score
from kibitz.games.doudizhu.kernels.layout import LANDLORD, TURN
from kibitz.games.doudizhu.kernels.scoring import POINTS_INDEX, STAKES_PER_OUTPUT_UNIT, get_multiplier
from kibitz.games.doudizhu.leaf_weights import LeafWeights


class DoudizhuLeafEvaluator:
    """Implements `LeafEvaluator` for the side that moves in `root`."""

    path_feature_count = leaf_score.PATH_FEATURE_COUNT

    def __init__(self, root: Views, weights: LeafWeights) -> None:
        self._root = root[0]
        self._weights = np.array(list(weights.model_dump().values()), np.float32)

    def is_root_side_turn(self, states: States) -> Bools:
        landlord = self._root[LANDLORD]
        mask: Bools = (states[:, TURN] == landlord) == (self._root[TURN] == landlord)
        return mask

    def get_min_hand_sizes(self, states: States) -> Ints:
        return leaf_score.get_min_hand_sizes(states)

    def count_path_features(self, states: States, moves: Ints) -> Ints:
        return leaf_score.count_path_features(states, moves, self._root[TURN])

    def score_leaves(self, states: States, path_features: Ints, outcomes: Floats) -> Floats:
        return leaf_score.score_leaves(self._root, states, path_features, outcomes, self._weights)


class BidLeafEvaluator(DoudizhuLeafEvaluator):
    """For a bid or a double, when the sides may not be known: a leaf's score is the root seat's points."""

    def count_path_features(self, states: States, moves: Ints) -> Ints:
        return np.zeros((len(states), self.path_feature_count), np.int64)

    def score_leaves(self, states: States, path_features: Ints, outcomes: Floats) -> Floats:
        unit = np.float32(STAKES_PER_OUTPUT_UNIT * get_multiplier(self._root, 0))
        return outcomes[:, POINTS_INDEX + self._root[TURN]] / unit
