"""The pruned minimax tree, on literal trees and on DouDizhu states."""

import numpy as np
import pytest

from kibitz import LeafWeights, TreeSettings
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.leaf_evaluator import DoudizhuLeafEvaluator
from kibitz.search import pruned_tree
from kibitz.search.evaluator import BlendedEvaluator, HeuristicEvaluator, PolicyOutput
from kibitz.search.pruned_tree import NODE_POINTS_INDEX, NODE_SCORE_INDEX, PrunedTree
from tests.support.doudizhu_positions import apply_moves, format_moves, make_state
from tests.support.inference import make_random_states, run_coroutine

HEURISTIC = HeuristicEvaluator(DOUDIZHU)


class LiteralTreeGame:
    """A fake game, leaf evaluator and evaluator over a tree literal. Earlier children score higher as moves.

    In the literal, a leaf is a number, and an inner node is ("max" or "min", child, ...).
    """

    path_feature_count, row_cost = 0, 1

    def __init__(self, root, min_hand_size=17):
        self.nodes, self.children, self.min_hand_size = [], [], min_hand_size
        self._add_node(root)

    def _add_node(self, node):
        index = len(self.nodes)
        self.nodes.append(node)
        self.children.append([])
        if isinstance(node, tuple):
            self.children[index] = [self._add_node(child) for child in node[1:]]
        return index

    def _map_nodes(self, states, function, dtype):
        return np.array([function(self.nodes[index]) for index in states[:, 0]], dtype)

    def is_terminal(self, states):
        return self._map_nodes(states, lambda node: not isinstance(node, tuple), bool)

    def get_outcomes(self, states):
        return self._map_nodes(states, lambda node: [0 if isinstance(node, tuple) else node], np.float32)

    estimate_outcomes = get_outcomes

    def is_root_side_turn(self, states):
        return self._map_nodes(states, lambda node: node[0] == "max", bool)

    def score_moves(self, views):
        move_lists = [self.children[index] for index in views[:, 0]]
        scores = np.concatenate([100 - np.arange(len(moves), dtype=np.float32) for moves in move_lists])
        return PolicyOutput(np.cumsum([0, *map(len, move_lists)]), np.concatenate(move_lists), scores)

    def apply_moves(self, states, moves, skip_forced):
        return moves[:, None]

    def get_views(self, states):
        return states

    def get_current_players(self, states):
        return [0]

    def compute_returns(self, states, outcomes):
        return outcomes

    def get_min_hand_sizes(self, states):
        return np.full(len(states), self.min_hand_size)

    def count_path_features(self, states, moves):
        return np.zeros((len(states), 0), np.int64)

    def score_leaves(self, states, path_features, outcomes):
        return outcomes[:, 0]

    def run_search(self, **settings):
        """Return the value of each root move, and the number of leaves scored."""
        tree = PrunedTree(self, self, self, TreeSettings(**{"floor": 0} | settings))
        values = run_coroutine(
            tree.evaluate_root_moves(np.zeros((1, 1), np.int64), np.array(self.children[0]))
        )
        return values[:, 0, NODE_SCORE_INDEX].tolist(), tree.leaf_count


def compute_minimax(node, width):
    if not isinstance(node, tuple):
        return node
    return {"max": max, "min": min}[node[0]](compute_minimax(child, width) for child in node[1 : 1 + width])


def make_complete_tree(depth, branching_factor):
    return ("max", *[make_complete_tree(depth - 1, branching_factor)] * branching_factor) if depth else 1


def make_doudizhu_tree(state, evaluator=HEURISTIC, **settings):
    leaf_evaluator = DoudizhuLeafEvaluator(DOUDIZHU.get_views(state), LeafWeights())
    return PrunedTree(DOUDIZHU, leaf_evaluator, evaluator, TreeSettings(**settings))


@pytest.mark.parametrize(("min_hand_size", "expected_width"), [(6, 3), (5, 5)], ids=["midgame", "endgame"])
def test_tree_prunes_inner_node_to_width(min_hand_size, expected_width):
    game = LiteralTreeGame(("max", ("max", *range(1, 9))), min_hand_size)
    assert game.run_search() == ([expected_width], expected_width)


def test_tree_leaf_count_is_width_to_the_power_of_depth():
    assert LiteralTreeGame(make_complete_tree(7, 3)).run_search(depth=5)[1] == 243


def test_tree_prunes_moves_below_floor():
    assert LiteralTreeGame(("max", ("max", 1, 2, 3))).run_search(floor=0.985) == ([2], 2)


@pytest.mark.parametrize("alpha_beta", [False, True])
def test_tree_matches_published_example_with_landlord_at_root(alpha_beta):
    game = LiteralTreeGame(("max", ("min", ("min", 50, 100)), ("min", ("min", -150, 50)), -1000))
    assert game.run_search(alpha_beta=alpha_beta)[0] == [50, -150, -1000]


@pytest.mark.parametrize("alpha_beta", [False, True])
def test_tree_maximizes_on_consecutive_partner_levels(alpha_beta):
    partner_nodes = [
        ("max", ("min", -9, 4), ("min", -5, 1)),
        ("max", ("min", 7, 8), 2),
        ("max", 3, ("min", 9, 7)),
    ]
    assert LiteralTreeGame(("max", *partner_nodes)).run_search(alpha_beta=alpha_beta)[0] == [-5, 7, 7]


def test_pruning_with_alpha_beta_reduces_leaf_count():
    def make_min_node(value):
        return (
            "min",
            ("max", value, value - 1, value - 2),
            ("max", value + 5, 0, 0),
            ("max", value + 9, 0, 0),
        )

    game = LiteralTreeGame(("max", make_min_node(50), make_min_node(20)))
    assert game.run_search() == ([50, 20], 18)
    assert game.run_search(width=2, alpha_beta=True) == ([50, 20], 6)


def test_tree_matches_reference_minimax_on_random_trees(monkeypatch):
    monkeypatch.setattr(pruned_tree, "MAX_BATCH_NODES", 7)  # so that levels are also searched in chunks
    rng, total_leaf_counts = np.random.default_rng(0), np.zeros(2)

    def make_random_tree(depth):
        if depth == 0 or rng.random() < 0.1:
            return int(rng.integers(-20, 20))
        return (rng.choice(["max", "min"]), *(make_random_tree(depth - 1) for _ in range(rng.integers(1, 5))))

    for _ in range(60):
        root = ("max", make_random_tree(5), make_random_tree(5))
        minimax_values, minimax_leaf_count = LiteralTreeGame(root).run_search(depth=6)
        alpha_beta_values, alpha_beta_leaf_count = LiteralTreeGame(root).run_search(depth=6, alpha_beta=True)
        assert minimax_values == alpha_beta_values == [compute_minimax(child, 3) for child in root[1:]]
        assert alpha_beta_leaf_count <= minimax_leaf_count
        total_leaf_counts += minimax_leaf_count, alpha_beta_leaf_count
    assert total_leaf_counts[1] < 0.7 * total_leaf_counts[0]


@pytest.mark.parametrize("evaluator_name", ["heuristic", "network"])
def test_alpha_beta_matches_minimax_with_fewer_leaves_in_doudizhu(evaluator_name, model):
    evaluator = HEURISTIC if evaluator_name == "heuristic" else model
    rng, total_leaf_counts = np.random.default_rng(0), np.zeros(2)
    for state in [*make_random_states(DOUDIZHU, 6, 4), *make_random_states(DOUDIZHU, 8, 24)]:
        deals = DOUDIZHU.sample_states(DOUDIZHU.get_views(state[None]), None, 3, rng)
        moves = DOUDIZHU.get_legal_moves(state[None])[1][:3]
        trees = [
            make_doudizhu_tree(state[None], evaluator, floor=0, depth=5, alpha_beta=alpha_beta)
            for alpha_beta in (False, True)
        ]
        minimax_values, alpha_beta_values = (
            run_coroutine(tree.evaluate_root_moves(deals, moves)) for tree in trees
        )
        assert alpha_beta_values[..., NODE_SCORE_INDEX] == pytest.approx(
            minimax_values[..., NODE_SCORE_INDEX], abs=1e-4
        )
        total_leaf_counts += [tree.leaf_count for tree in trees]
    assert total_leaf_counts[1] < 0.7 * total_leaf_counts[0]


def test_tree_finds_peasant_block_of_landlord():
    state = apply_moves(make_state("9", "445", "3TA", turn=1), "5")
    moves = DOUDIZHU.get_legal_moves(state)[1]
    values = run_coroutine(make_doudizhu_tree(state, depth=9).evaluate_root_moves(state, moves))
    points_by_move = dict(zip(format_moves(moves), values[:, 0, NODE_POINTS_INDEX].tolist(), strict=True))
    assert points_by_move == {"pass": -1, "T": 1, "A": 1}


def test_blended_evaluator_matches_published_example():
    class ConstantEvaluator:
        def __init__(self, score):
            self.score_moves = lambda views: PolicyOutput(None, None, np.array([score], np.float32))

    evaluator = BlendedEvaluator(ConstantEvaluator(0.8), ConstantEvaluator(10), 9, 1)
    assert evaluator.score_moves(None).scores[0] == pytest.approx(17.2)
