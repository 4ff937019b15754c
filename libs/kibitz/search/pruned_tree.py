"""The pruned game tree: minimax over the few best moves of each node, batched over many states.

A node's value is a pair: the leaf evaluator's score, which minimax optimizes, and the points of the root's
seat at the leaf that gave that score. Partners move consecutively, so levels do not alternate between max and
min nodes, and one level may contain both.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kibitz.arrays import Bools, Floats, Ints, compute_row_indices, select_top_k
from kibitz.games.contract import CardGame, LeafEvaluator, States
from kibitz.search.evaluator import Evaluator, compute_expected_outcomes
from kibitz.search.inference import InferenceCoroutine, request_inference
from kibitz.search.settings import TreeSettings

NODE_SCORE_INDEX, NODE_POINTS_INDEX = range(2)  # indices in a node's value
MAX_BATCH_NODES = 512  # a wider level is split into chunks, which bounds memory and the latency of one call

AlphaBetaWindow = tuple[Floats, Floats]  # alpha and beta of each node


def _select_window(window: AlphaBetaWindow | None, indices: Ints) -> AlphaBetaWindow | None:
    return None if window is None else (window[0][indices], window[1][indices])


class Nodes(NamedTuple):
    states: States
    path_features: Ints

    def take(self, indices: Ints) -> Nodes:
        return Nodes(States(self.states.take(indices, axis=0)), self.path_features.take(indices, axis=0))


@dataclass
class PrunedTree:
    """Searches sampled deals. `evaluator` orders the moves and estimates the outcomes of leaves."""

    game: CardGame
    leaf_evaluator: LeafEvaluator
    evaluator: Evaluator
    settings: TreeSettings
    leaf_count: int = 0
    """The number of leaves scored so far."""
    _root_seat: int = 0

    def get_widths(self, states: States) -> Ints:
        """Return the maximum number of children of each state."""
        is_endgame = self.leaf_evaluator.get_min_hand_sizes(states) <= self.settings.endgame_cards
        return np.where(is_endgame, self.settings.endgame_width, self.settings.width)

    def evaluate_root_moves(self, deals: States, moves: Ints) -> InferenceCoroutine[Floats]:
        """Return the value of each move in each deal: (moves, deals, 2). All `deals` must share one view."""
        self._root_seat = self.game.get_current_players(deals)[0]
        roots = Nodes(deals, np.zeros((len(deals), self.leaf_evaluator.path_feature_count), np.int64))
        child_indices = np.arange(len(moves) * len(deals))
        children = self._apply_moves(roots.take(child_indices % len(deals)), moves.repeat(len(deals)))
        infinities = np.full(len(child_indices), np.inf, np.float32)
        window = (-infinities, infinities) if self.settings.alpha_beta else None
        values = yield from self._evaluate_nodes(children, self.settings.depth - 1, window)
        return values.reshape(len(moves), len(deals), 2)

    def _apply_moves(self, nodes: Nodes, moves: Ints) -> Nodes:
        path_features = nodes.path_features + self.leaf_evaluator.count_path_features(nodes.states, moves)
        return Nodes(self.game.apply_moves(nodes.states, moves, skip_forced=True), path_features)

    def _score_leaves(self, nodes: Nodes, outcomes: Floats) -> Floats:
        values = np.empty((len(outcomes), 2), np.float32)
        values[:, NODE_SCORE_INDEX] = self.leaf_evaluator.score_leaves(
            nodes.states, nodes.path_features, outcomes
        )
        values[:, NODE_POINTS_INDEX] = self.game.compute_returns(nodes.states, outcomes)[:, self._root_seat]
        return values

    def _evaluate_nodes(
        self, nodes: Nodes, depth: int, window: AlphaBetaWindow | None
    ) -> InferenceCoroutine[Floats]:
        node_count, max_nodes = len(nodes.states), math.ceil(MAX_BATCH_NODES / self.evaluator.row_cost)
        if node_count > max_nodes:
            chunk_values = []
            for chunk in np.array_split(np.arange(node_count), -(-node_count // max_nodes)):
                values = yield from self._evaluate_nodes(
                    nodes.take(chunk), depth, _select_window(window, chunk)
                )
                chunk_values.append(values)
            return np.concatenate(chunk_values)
        active_indices = (~self.game.is_terminal(nodes.states)).nonzero()[0]
        if depth == 0 or not len(active_indices):
            self.leaf_count += node_count
            outcomes = yield from compute_expected_outcomes(self.game, self.evaluator, nodes.states)
            return self._score_leaves(nodes, outcomes)
        if len(active_indices) < node_count:
            self.leaf_count += node_count - len(active_indices)
            values = self._score_leaves(nodes, self.game.get_outcomes(nodes.states))
            values[active_indices] = yield from self._expand_nodes(
                nodes.take(active_indices), depth, _select_window(window, active_indices)
            )
            return values
        return (yield from self._expand_nodes(nodes, depth, window))

    def _expand_nodes(
        self, parents: Nodes, depth: int, window: AlphaBetaWindow | None
    ) -> InferenceCoroutine[Floats]:
        views = self.game.get_views(parents.states)
        policy_output = yield from request_inference(
            self.evaluator.score_moves, views, self.evaluator.row_cost, depth
        )
        offsets, move_indices = select_top_k(
            policy_output.offsets, policy_output.scores, self.get_widths(parents.states), self.settings.floor
        )
        moves = policy_output.moves[move_indices]
        if len(moves) == len(views):  # the common case: one child per parent
            return (yield from self._evaluate_nodes(self._apply_moves(parents, moves), depth - 1, window))
        parent_indices = compute_row_indices(offsets)
        children = self._apply_moves(parents.take(parent_indices), moves)
        is_max_node = self.leaf_evaluator.is_root_side_turn(parents.states)
        if window:
            return (yield from self._run_alpha_beta(children, offsets, is_max_node, depth, window))
        # All children are evaluated together, so that a level takes one inference call.
        values = yield from self._evaluate_nodes(children, depth - 1, None)
        signed_scores = np.where(
            is_max_node[parent_indices], values[:, NODE_SCORE_INDEX], -values[:, NODE_SCORE_INDEX]
        )
        _, best_indices = select_top_k(offsets, signed_scores, np.ones(len(is_max_node), np.int64), 0.0)
        return values.take(best_indices, axis=0)

    def _run_alpha_beta(
        self, children: Nodes, offsets: Ints, is_max_node: Bools, depth: int, window: AlphaBetaWindow
    ) -> InferenceCoroutine[Floats]:
        """Evaluate every parent's first child together, then the second of those not cut off, and so on."""
        (alpha, beta), child_counts = window, np.diff(offsets)
        best_values = np.empty((len(is_max_node), 2), np.float32)
        best_values[:, NODE_SCORE_INDEX] = np.where(is_max_node, -np.inf, np.inf)
        for child_index in range(child_counts.max()):
            parent_indices = ((child_index < child_counts) & (alpha < beta)).nonzero()[0]
            if not len(parent_indices):
                break
            values = yield from self._evaluate_nodes(
                children.take(offsets[parent_indices] + child_index),
                depth - 1,
                (alpha[parent_indices], beta[parent_indices]),
            )
            scores, best_scores = values[:, NODE_SCORE_INDEX], best_values[parent_indices, NODE_SCORE_INDEX]
            is_better = np.where(is_max_node[parent_indices], scores > best_scores, scores < best_scores)
            best_values[parent_indices[is_better]] = values[is_better]
            alpha = np.where(is_max_node, np.maximum(alpha, best_values[:, NODE_SCORE_INDEX]), alpha)
            beta = np.where(is_max_node, beta, np.minimum(beta, best_values[:, NODE_SCORE_INDEX]))
        return best_values
