"""Determinized search: runs the pruned tree on rounds of sampled deals, eliminating root moves as it goes."""

import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kibitz.agents.determinization import DeterminizationSampler, ImportanceWeights
from kibitz.agents.types import AgentContext, AgentOutput
from kibitz.arrays import Bools, Floats, Ints
from kibitz.games.contract import States
from kibitz.levels import Source
from kibitz.search.inference import InferenceCoroutine
from kibitz.search.pruned_tree import NODE_POINTS_INDEX, NODE_SCORE_INDEX, PrunedTree

FIRST_ROUND_DEALS, MAX_DEALS = 4, 4096
# Under load, or with less than this time left, the first round is shorter.
SHORT_FIRST_ROUND_DEALS, SHORT_SEARCH_SECONDS = 2, 0.013
LEAVES_PER_ROUND = 192  # takes a few milliseconds, which bounds the delay to other tables
MIN_ELIMINATION_DEALS = 16
ELIMINATION_Z_SCORE = 3.0  # a move is eliminated when it trails the best by this many standard errors
TIE_MARGIN = 1e-3  # ranks a move just below another
ROUND_TIME_FRACTION = 0.8  # the next round is sized to take at most this fraction of the remaining time


class RootMoves(NamedTuple):
    """The moves that a search compares, and how it selects among them."""

    indices: Ints
    """Their indices in the policy's output."""
    bonuses: Floats
    """Added to their mean scores, whatever the number of deals."""
    default_move: int | None = None
    """A move with a lower mean value than this one is never chosen."""
    deals_per_effort: int = 1
    """The number of deals in one unit of effort. It is larger for a shallow tree."""


def _get_active_mask(scores: Floats, score_gaps: Floats, normalized_weights: ImportanceWeights) -> Bools:
    """Return which moves may still be the best.

    `scores` is (moves, deals), `score_gaps` is each move's selection score minus the best one, and
    `normalized_weights` has one element per deal.
    """
    if (effective_sample_size := 1 / (normalized_weights @ normalized_weights)) < MIN_ELIMINATION_DEALS:
        return np.ones(len(score_gaps), np.bool_)
    differences = scores - scores[score_gaps.argmax()]
    variances = (differences - (differences @ normalized_weights)[:, None]) ** 2 @ normalized_weights
    # The second term allows for a rare deal, not yet sampled, that would change the result.
    standard_errors = np.sqrt(variances / effective_sample_size) + 0.25 / effective_sample_size
    is_active: Bools = score_gaps + ELIMINATION_Z_SCORE * standard_errors > 0
    return is_active


def get_first_round_deals(context: AgentContext) -> int:
    """Return the size of a search's first round, in units of effort."""
    if context.effort is not None:
        return min(context.effort, FIRST_ROUND_DEALS)
    is_short = context.is_under_load or context.search_deadline - time.perf_counter() < SHORT_SEARCH_SECONDS
    return SHORT_FIRST_ROUND_DEALS if is_short else FIRST_ROUND_DEALS


class TreeSearch:
    """Searches the `root` moves of the policy's output `prior`. Each round sets `context.output`."""

    def __init__(
        self,
        tree: PrunedTree,
        context: AgentContext,
        prior: AgentOutput,
        root: RootMoves,
        sampler: DeterminizationSampler,
    ) -> None:
        self._tree, self._context, self._prior, self._root, self._sampler = (
            tree,
            context,
            prior,
            root,
            sampler,
        )
        move_count = len(prior.moves)
        self._prior_bonuses = tree.settings.prior_weight * np.log(prior.probabilities)
        self._bonuses = np.zeros(move_count, np.float32)
        self._bonuses[root.indices] = root.bonuses
        self._values = (
            np.full(move_count, np.nan, np.float32) if prior.values is None else prior.values.copy()
        )
        self._score_gaps = np.full(move_count, -np.inf, np.float32)
        self._visit_counts = np.zeros(move_count, np.int64)
        self._active_indices = root.indices
        self._deal_values = np.empty((len(root.indices), 0, 2), np.float32)
        self._next_round_size, self._seconds_per_deal = 0, 0.0

    def run_first_round(self) -> InferenceCoroutine[None]:
        started_at, deal_count = time.perf_counter(), get_first_round_deals(self._context)
        deals = self._sampler.sample_initial(deal_count * self._root.deals_per_effort)
        yield from self._run_round(deals, started_at)

    def run_later_rounds(self) -> InferenceCoroutine[None]:
        """Stops at the search deadline, after `context.effort`, or when one of several moves is left."""
        while round_size := self._limit_by_deadline(self._next_round_size):
            yield from self._sampler.fill_pool(round_size)
            if not (round_size := self._limit_by_deadline(round_size)):
                return
            started_at = time.perf_counter()
            yield from self._run_round(self._sampler.sample_from_pool(round_size), started_at)

    def _limit_by_deadline(self, deal_count: int) -> int:
        if self._context.effort is not None or not deal_count:
            return deal_count
        remaining_seconds = max(self._context.search_deadline - time.perf_counter(), 0)
        return int(min(deal_count, ROUND_TIME_FRACTION * remaining_seconds / self._seconds_per_deal))

    def _run_round(self, deals: States, started_at: float) -> InferenceCoroutine[None]:
        """Search `deals`, publish the result, eliminate moves, and size the next round."""
        tree, indices = self._tree, self._active_indices
        previous_leaf_count, moves = tree.leaf_count, self._prior.moves[indices]
        round_values = yield from tree.evaluate_root_moves(deals, moves)
        deal_values = np.concatenate((self._deal_values, round_values), axis=1)
        weights, is_default = (
            self._sampler.weights / self._sampler.weights.sum(),
            moves == self._root.default_move,
        )
        self._publish_output(weights @ deal_values, weights, is_default)

        is_active = _get_active_mask(deal_values[:, :, NODE_SCORE_INDEX], self._score_gaps[indices], weights)
        if is_active.sum() == 1 < len(self._prior.moves):
            self._next_round_size = 0
            return
        is_active |= is_default
        self._active_indices, self._deal_values = indices[is_active], deal_values[is_active]
        max_deals = (self._context.effort or MAX_DEALS) * self._root.deals_per_effort
        round_size = max(LEAVES_PER_ROUND * len(deals) // (tree.leaf_count - previous_leaf_count), 1)
        self._next_round_size = min(round_size, max_deals - len(weights))
        self._seconds_per_deal = (time.perf_counter() - started_at) / len(deals)

    def _publish_output(
        self, mean_values: NDArray[Any], weights: ImportanceWeights, is_default: Bools
    ) -> None:
        """Rank the moves. `mean_values` and `is_default` are per active move, and `weights` per deal."""
        indices, prior, points = self._active_indices, self._prior, mean_values[:, NODE_POINTS_INDEX]
        # The prior's bonus is divided by the effective sample size, 1 / (weights @ weights).
        bonuses = self._bonuses + self._prior_bonuses * (weights @ weights)
        scores = mean_values[:, NODE_SCORE_INDEX] + bonuses[indices]
        if is_default.any():
            is_worse = points < points[is_default]
            scores[is_worse] = np.minimum(scores[is_worse], scores[is_default] - TIE_MARGIN)
        self._score_gaps[indices], self._values[indices] = scores - scores.max(), points
        self._visit_counts[indices] = len(weights)
        self._context.effort_used = len(weights) // self._root.deals_per_effort
        order = (-self._score_gaps).argsort(kind="stable")
        self._context.output = AgentOutput(
            Source.SEARCH,
            prior.moves[order],
            prior.probabilities[order],
            self._values[order],
            visit_counts=self._visit_counts[order],
        )
