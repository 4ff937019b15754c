"""Move selection without search: the heuristic, the policy network, and sampling for the weaker levels."""

import random
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from kibitz.agents.types import AgentContext, AgentOutput
from kibitz.arrays import Bools, Floats, Ints, sort_by_score
from kibitz.games.contract import CardGame, Game, States
from kibitz.levels import Level, Source
from kibitz.search.evaluator import Evaluator, HeuristicEvaluator, PolicyOutput, compute_expected_outcomes
from kibitz.search.inference import InferenceCoroutine, request_inference

VALUE_BATCH_SIZE, MAX_DEALS_PER_MOVE_VALUE = 256, 64


class SamplingConfig(NamedTuple):
    """How a weaker level samples its move from the policy."""

    temperature: float
    min_probability_ratio: float
    """A move is excluded if its probability is less than this times the best move's (min-p sampling)."""


class LevelConfig(NamedTuple):
    """A game's weaker levels. A level that is not in `sampling_by_level` plays the best move."""

    sampling_by_level: Mapping[Level, SamplingConfig]
    get_blunder_mask: Callable[[Ints, Ints], Bools] | None = None
    """Takes a view's row and its moves. A masked move is sampled only if the policy ranks it first."""


def run_heuristic(game: Game, context: AgentContext) -> AgentOutput:
    """Rank the allowed moves by the game's heuristic, and choose the best."""
    policy_output = HeuristicEvaluator(game).score_moves(context.view)
    moves, scores = context.restrict_to_allowed(game, policy_output.moves, policy_output.scores)
    return AgentOutput.create_greedy(Source.RULES, moves[np.argsort(-scores, kind="stable")])


def rank_moves(
    context: AgentContext, level_config: LevelConfig, source: Source, moves: Ints, scores: Floats
) -> AgentOutput:
    """Sort `moves` by `scores`, and choose one as `level_config` specifies for `context.level`."""
    (moves, probabilities), choice_index, choice_probability = sort_by_score(moves, scores), 0, 1.0
    if context.level in level_config.sampling_by_level:
        temperature, min_ratio = level_config.sampling_by_level[context.level]
        sampling_weights = probabilities[probabilities >= min_ratio * probabilities[0]] ** (1 / temperature)
        if level_config.get_blunder_mask:
            blunder_mask = level_config.get_blunder_mask(context.view[0], moves)
            sampling_weights[1:][blunder_mask[1 : len(sampling_weights)]] = 0
        cumulative_weights = sampling_weights.cumsum()
        # Creating a numpy Generator would take longer than the inference call.
        uniform = random.random() if context.seed is None else random.Random(int(context.seed)).random()
        choice_index = int(cumulative_weights.searchsorted(np.float32(uniform) * cumulative_weights[-1]))
        choice_probability = float(sampling_weights[choice_index] / cumulative_weights[-1])
    return AgentOutput(source, moves, probabilities, None, choice_index, choice_probability)


def apply_policy_output(
    game: Game, level_config: LevelConfig, context: AgentContext, source: Source, policy_output: PolicyOutput
) -> tuple[AgentOutput, Floats | None]:
    """Set `context.output` from the scores of `context.view`. Returns it, and the belief logits if any."""
    moves, scores = context.restrict_to_allowed(game, policy_output.moves, policy_output.scores)
    context.output = rank_moves(context, level_config, source, moves, scores)
    return context.output, None if policy_output.beliefs is None else policy_output.beliefs[0]


def run_policy(
    game: Game, evaluator: Evaluator, level_config: LevelConfig, context: AgentContext
) -> InferenceCoroutine[tuple[AgentOutput, Floats | None]]:
    """Request the scores of `evaluator`, and return the result of `apply_policy_output` for them."""
    policy_output = yield from request_inference(evaluator.score_moves, context.view, evaluator.row_cost)
    return apply_policy_output(game, level_config, context, evaluator.source, policy_output)


def estimate_move_values(
    game: CardGame, evaluator: Evaluator, context: AgentContext, output: AgentOutput, beliefs: Floats | None
) -> InferenceCoroutine[AgentOutput]:
    """Set and return `context.output`: `output` with values for its first `context.value_count` moves.

    A move's value is the mean, over sampled deals, of the expected points after it.
    """
    moves, rng = output.moves[: context.value_count], np.random.default_rng(context.seed)
    totals = np.zeros(len(moves), np.float32)
    target_deal_count, deal_count = min(max(VALUE_BATCH_SIZE // len(moves), 2), MAX_DEALS_PER_MOVE_VALUE), 0
    if len(output.moves) == 1:  # a review's request for the value of one move
        target_deal_count = context.effort or target_deal_count
    while batch_size := min(target_deal_count - deal_count, VALUE_BATCH_SIZE):
        states = States(np.tile(game.sample_states(context.view, beliefs, batch_size, rng), (len(moves), 1)))
        next_states = game.apply_moves(states, moves.repeat(batch_size), skip_forced=True)
        outcomes = yield from compute_expected_outcomes(game, evaluator, next_states)
        outcomes = outcomes - game.compute_chance_correction(states, next_states)
        returns = game.compute_returns(next_states, outcomes)[:, game.get_current_players(context.view)[0]]
        totals += returns.reshape(-1, batch_size).sum(axis=1)
        deal_count += batch_size
    values = np.full(len(output.moves), np.nan, np.float32)
    values[: len(moves)] = totals / deal_count
    context.output = output._replace(values=values)
    return context.output
