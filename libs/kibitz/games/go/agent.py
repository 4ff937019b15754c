"""The Go agent: the policy network, then PUCT search, optionally mixed with the imitation expert.

The imitation expert is a network trained only on recorded games. The gate is a network that outputs the
weights with which the expert's policy and the search's are mixed. A lead is a score margin in points.
"""

import math
import time
from typing import ClassVar, Protocol

import numpy as np

from kibitz.agents.policy import LevelConfig, SamplingConfig, rank_moves
from kibitz.agents.split_requests import split_large_requests
from kibitz.agents.types import AgentContext, AgentOutput, PositionAnalysis
from kibitz.arrays import EPSILON, Bools, Floats, Ints
from kibitz.games.contract import States, Views
from kibitz.games.go.game import GO
from kibitz.games.go.kernels.board import CELL_COUNT, PASS, RESIGN, Board, view_as_boards, view_as_grid
from kibitz.games.go.kernels.move_filters import (
    filter_katago_root_moves,
    filter_root_moves,
    is_ownership_decided,
    is_ready_to_score,
)
from kibitz.games.go.kernels.scoring import COLOR_SIGNS
from kibitz.levels import Level, Source
from kibitz.search.evaluator import Evaluator, PolicyOutput
from kibitz.search.inference import InferenceCoroutine, request_inference
from kibitz.search.puct import MAX_PV_LENGTH, PuctTree
from kibitz.settings import PlaySettings

BOARD_POINTS_PER_COST_UNIT = 10  # a cost unit is the inference time of one card game position
MAX_EVALUATED_MOVES = 16  # without search
MAX_BATCHES_WITHOUT_EXPANSION = 256  # the search stops after this many in a row
RESIGN_OUTCOME_THRESHOLD = -0.96
_NO_LEADS, _NO_VARIATIONS = np.zeros(0, np.float32), np.zeros((0, MAX_PV_LENGTH), np.int64)
# The policy imitates human players, so sampling from it yields human-like mistakes.
_LEVEL_CONFIG = LevelConfig({Level.CASUAL: SamplingConfig(1, 0.1), Level.NOVICE: SamplingConfig(2, 0.02)})


class GoEvaluator(Evaluator, Protocol):
    """An evaluator with the extra members of `GoModel`."""

    has_learned_passing: ClassVar[bool]
    """Whether the policy network predicts passes reliably, as one trained by self-play does."""

    def evaluate_expert(self, views: Views) -> PolicyOutput: ...


def mix_policies(expert_weight: float | Floats, expert_policy: Floats, search_policy: Floats) -> Floats:
    """Return the weighted mean of the two policies. `expert_weight` is the gate's output."""
    return (expert_weight * expert_policy + (1 - expert_weight) * search_policy).astype(np.float32)


def scatter_to_cells(moves: Ints, values: np.ndarray) -> Floats:
    """Return an array (CELL_COUNT,) with `values` at the indices `moves`, and zeros elsewhere."""
    cells = np.zeros(CELL_COUNT, np.float32)
    cells[moves] = values
    return cells


def _get_candidate_mask(
    view: Views, evaluator: GoEvaluator, policy_output: PolicyOutput, moves: Ints, cost: float
) -> InferenceCoroutine[Bools]:
    """Apply the root move filter that suits `evaluator` to `moves`."""
    assert policy_output.beliefs is not None
    boards, predicted_ownership = view_as_boards(view), policy_output.beliefs[0]
    if not evaluator.has_learned_passing:
        return filter_root_moves(boards, moves, predicted_ownership)
    should_pass = False
    if is_ownership_decided(boards[0], predicted_ownership):
        state_after_pass = GO.apply_moves(States(view), np.array([PASS]))
        output_after_pass = yield from request_inference(evaluator.score_moves, Views(state_after_pass), cost)
        assert output_after_pass.beliefs is not None
        predictions = np.vstack((predicted_ownership, output_after_pass.beliefs))
        should_pass = is_ready_to_score(view_as_boards(state_after_pass)[0], predictions)
    priors = scatter_to_cells(policy_output.moves, policy_output.scores)[moves]
    return filter_katago_root_moves(boards[0], moves, priors, should_pass=should_pass)


class _Decision:
    """The state of one decision. Only the candidates are evaluated; the filtered moves rank after them."""

    def __init__(
        self,
        context: AgentContext,
        evaluator: GoEvaluator,
        policy_output: PolicyOutput,
        moves: Ints,
        candidate_mask: Bools,
        position_cost: float,
    ) -> None:
        assert policy_output.beliefs is not None
        assert policy_output.values is not None
        self.context, self.evaluator, self.position_cost = context, evaluator, position_cost
        self.board: Board = view_as_boards(context.view)[0]
        self.size = int(self.board["size"])
        self.root_values, self._root_ownership = policy_output.values[0], policy_output.beliefs[0]
        candidates, self._filtered_moves = moves[candidate_mask], moves[~candidate_mask]
        priors = scatter_to_cells(policy_output.moves, policy_output.scores)[candidates]
        self.ranking = rank_moves(context, _LEVEL_CONFIG, evaluator.source, candidates, priors)

    def _convert_ownership(self, black_ownership: Floats) -> Floats:
        """Convert Black's ownership by cell to the current player's, row by row from the upper left."""
        grid = view_as_grid(black_ownership, self.size)[::-1]
        ownership: Floats = (grid * COLOR_SIGNS[self.board["to_play"]]).ravel()
        return ownership

    def _publish_output(self, output: AgentOutput, analysis: PositionAnalysis) -> None:
        """Append the filtered moves to `output`, resign if the game is lost, and set `context.output`."""
        padding = np.zeros(len(self._filtered_moves), np.float32)
        moves = np.concatenate((output.moves, self._filtered_moves))
        is_past_opening = self.board["ply_count"] > self.size**2 / 3
        is_lost = analysis.outcome < RESIGN_OUTCOME_THRESHOLD and analysis.lead < -self.size / 2
        should_resign = is_lost and is_past_opening and moves[-1] == RESIGN
        visit_counts = output.visit_counts
        if visit_counts is not None:
            visit_counts = np.concatenate((visit_counts, padding.astype(np.int64)))
        self.context.output = output._replace(
            moves=moves,
            probabilities=np.concatenate((output.probabilities, padding)),
            values=None if output.values is None else np.concatenate((output.values, padding + np.nan)),
            visit_counts=visit_counts,
            choice_index=len(moves) - 1 if should_resign else output.choice_index,
            analysis=analysis,
        )

    def publish_policy_output(self, values: Floats | None = None, leads: Floats = _NO_LEADS) -> None:
        """Publish the policy's ranking, with the candidates' `values` and `leads` if they are known."""
        outcome, lead = self.root_values.tolist()
        ownership = self._convert_ownership(self._root_ownership)
        analysis = PositionAnalysis(outcome, lead, ownership, leads, _NO_VARIATIONS)
        self._publish_output(self.ranking._replace(values=values), analysis)

    def evaluate_top_moves(self, batch_size: int) -> InferenceCoroutine[None]:
        """Value the best candidates by evaluating the position after each, `batch_size` at a time."""
        moves = self.ranking.moves
        outcomes_and_leads = np.full((2, len(moves)), np.nan, np.float32)
        move_count = min(self.context.value_count, MAX_EVALUATED_MOVES, len(moves))
        for start in range(0, move_count, batch_size):
            stop = min(start + batch_size, move_count)
            next_views = Views(GO.apply_moves(States(self.context.view), moves[start:stop]))
            next_output = yield from request_inference(
                self.evaluator.score_moves, next_views, self.position_cost
            )
            assert next_output.values is not None
            outcomes_and_leads[:, start:stop] = -next_output.values.T
            self.publish_policy_output(*outcomes_and_leads.copy())

    def publish_search_output(self, tree: PuctTree, expert_output: PolicyOutput | None) -> None:
        """Publish the ranking by visit count, or by its mixture with `expert_output`."""
        children, ranking = tree.root_children, self.ranking
        visit_counts = children["visit_count"].astype(np.int64)
        is_visited = visit_counts > 0
        selection_scores = visit_counts + children["mean_utility"] / 4 * is_visited  # utility breaks ties
        selection_scores[tree.lcb_move_index] = np.inf
        if expert_output is not None:
            assert expert_output.values is not None
            expert_scores = (
                scatter_to_cells(expert_output.moves, expert_output.scores)[ranking.moves] + EPSILON
            )
            selection_scores = mix_policies(
                expert_output.values[0, 0],
                expert_scores / expert_scores.sum(),
                visit_counts / visit_counts.sum(),
            )
        order = (-selection_scores).argsort(kind="stable")
        values = np.where(is_visited, children["mean_outcome"], np.float32(np.nan))[order]
        output = AgentOutput(
            Source.SEARCH,
            ranking.moves[order],
            ranking.probabilities[order],
            values,
            visit_counts=visit_counts[order],
        )
        top_indices = order[: max(self.context.value_count, 1)]
        leads = np.where(is_visited[top_indices], children["mean_lead"][top_indices], np.float32(np.nan))
        outcome, lead = (values[0], leads[0]) if is_visited[order[0]] else self.root_values
        ownership = self._convert_ownership(tree.mean_beliefs)
        variations = tree.get_principal_variations(top_indices)
        self._publish_output(
            output, PositionAnalysis(float(outcome), float(lead), ownership, leads, variations)
        )


class GoAgent:
    """Implements `Agent`: PUCT search at `Level.EXPERT`, and the policy network alone at the other levels."""

    def __init__(self, evaluator: GoEvaluator, settings: PlaySettings) -> None:
        self._evaluator, self._settings = evaluator, settings.puct

    def __call__(self, context: AgentContext) -> InferenceCoroutine[None]:
        return split_large_requests(self._choose_move(context), context)

    def _choose_move(self, context: AgentContext) -> InferenceCoroutine[None]:
        evaluator, area = self._evaluator, int(view_as_boards(context.view)["size"][0]) ** 2
        cost = evaluator.row_cost * area / BOARD_POINTS_PER_COST_UNIT
        policy_output = yield from request_inference(evaluator.score_moves, context.view, cost)
        moves = policy_output.moves if context.allowed_moves is None else context.allowed_moves
        candidate_mask = yield from _get_candidate_mask(context.view, evaluator, policy_output, moves, cost)
        decision = _Decision(context, evaluator, policy_output, moves, candidate_mask, cost)
        batch_size = math.ceil(self._settings.round_points / area / math.sqrt(evaluator.row_cost))
        decision.publish_policy_output()
        needs_search = len(decision.ranking.moves) > 1 or context.effort and context.value_count
        if context.level == Level.EXPERT and needs_search:
            yield from self._run_search(decision, batch_size)
        elif context.value_count:
            yield from decision.evaluate_top_moves(batch_size)

    def _run_search(self, decision: _Decision, max_batch_size: int) -> InferenceCoroutine[None]:
        """Search until the deadline or the effort limit, or until no move can overtake the best one."""
        context, ranking, cost, expert_output = (
            decision.context,
            decision.ranking,
            decision.position_cost,
            None,
        )
        if self._settings.mixture:
            expert_output = yield from request_inference(self._evaluator.evaluate_expert, context.view, cost)
        start_time = time.perf_counter()
        tree = PuctTree(
            GO,
            self._evaluator,
            self._settings,
            States(context.view),
            ranking.moves,
            ranking.probabilities,
            decision.root_values,
            decision.size,
        )
        remaining_simulations, simulation_count, batches_without_expansion = (
            float(context.effort or math.inf),
            0,
            0,
        )
        while (
            remaining_simulations >= 1
            and not tree.is_full
            and batches_without_expansion < MAX_BATCHES_WITHOUT_EXPANSION
        ):
            # Early batches are small, because the first visits determine where the later ones go.
            batch_size = int(min(max_batch_size, remaining_simulations, 2 + simulation_count // 4))
            evaluated_count = yield from tree.run_simulations(batch_size, cost)
            batches_without_expansion = 0 if evaluated_count else batches_without_expansion + 1
            decision.publish_search_output(tree, expert_output)
            simulation_count = context.effort_used = tree.simulation_count
            if context.effort:
                remaining_simulations = context.effort - simulation_count
                continue
            now = time.perf_counter()
            remaining_simulations = (context.search_deadline - now) * simulation_count / (now - start_time)
            if not (context.value_count or expert_output):
                visit_counts = tree.root_children["visit_count"]
                second_count, best_count = np.sort(visit_counts)[-2:]
                if (
                    best_count - second_count > remaining_simulations
                    and visit_counts[tree.lcb_move_index] == best_count
                ):
                    break
