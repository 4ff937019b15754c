"""Builds an off-policy rollout from recorded games, with V-trace (Espeholt et al., 2018).

Each move's importance weight is its probability under the current policy divided by its behavior probability,
clipped at 1. A decision log gives the behavior probability. For a move without one, such as a human's, it is
assumed to be the larger of the policy's probability and the uniform one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from kibitz.arrays import Bools, Floats, Ints
from kibitz.games.contract import CardGame, States
from kibitz.kernel import kernel
from kibitz.records.samples import index_decisions_by_ply
from kibitz.training.ppo.rollout import Rollout
from kibitz.training.ppo.runner import NetworkRunner
from kibitz.v1.dataset_pb2 import StoredGame
from kibitz.wire.dataset import decode_record

MIN_PROBABILITY = 1e-20  # the learner takes its logarithm


class _RecordedMoves(NamedTuple):
    """Each field has one row for each move."""

    states: States
    next_states: States
    moves: Ints
    behavior_probabilities: Floats
    """0 for a move without a decision log."""
    is_own_hand_revealed: Bools
    are_all_hands_revealed: Bools
    game_indices: Ints


def _replay_game(game: CardGame, stored_game: StoredGame, game_index: int) -> tuple[_RecordedMoves, States]:
    """Return the moves from `Replay.first_training_ply` on, and the final state."""
    replay = game.parse_record(decode_record(stored_game.record).play)
    behavior_probabilities = np.zeros(len(replay.moves), np.float32)
    for ply, decision_log in index_decisions_by_ply(replay, stored_game.decisions).items():
        if decision_log.move == game.format_move(replay.moves.item(ply)):
            behavior_probabilities[ply] = decision_log.chance
    first_ply = replay.first_training_ply
    states, move_count = States(replay.states[first_ply:-1]), len(replay.moves) - first_ply
    recorded_moves = _RecordedMoves(
        states=states,
        next_states=States(replay.states[first_ply + 1 :]),
        moves=replay.moves[first_ply:],
        behavior_probabilities=behavior_probabilities[first_ply:],
        is_own_hand_revealed=np.array(replay.cards_revealed)[game.get_current_players(states)],
        are_all_hands_revealed=np.full(move_count, all(replay.cards_revealed)),
        game_indices=np.full(move_count, game_index),
    )
    return recorded_moves, States(replay.states[-1:])


@kernel
def _compute_vtrace(
    game_indices: Ints,
    values: Floats,
    final_outcomes: Floats,
    chance_corrections: Floats,
    importance_weights: Floats,
    gae_lambda: float,
) -> Floats:
    """Return each decision's V-trace target minus its value estimate, as (decisions, outcome_width)."""
    advantages = np.empty_like(values)
    for index in range(len(game_indices) - 1, -1, -1):
        is_last = index == len(game_indices) - 1 or game_indices[index + 1] != game_indices[index]
        for component in range(values.shape[1]):
            if is_last:
                next_value = final_outcomes[game_indices[index], component]
            else:
                next_value = values[index + 1, component] + gae_lambda * advantages[index + 1, component]
            delta = next_value - chance_corrections[index, component] - values[index, component]
            advantages[index, component] = importance_weights[index] * delta
    return advantages


def _compute_importance_weights(
    recorded: _RecordedMoves, probabilities: Floats, legal_move_counts: Ints
) -> Floats:
    has_log = recorded.behavior_probabilities > 0
    denominators = np.where(has_log, recorded.behavior_probabilities, 1 / legal_move_counts)
    clipped_ratios = np.minimum(probabilities / denominators, 1)
    return np.where(recorded.is_own_hand_revealed, clipped_ratios, 1).astype(np.float32)


def _estimate_final_outcomes(runner: NetworkRunner, final_states: States) -> Floats:
    """An abandoned game is bootstrapped from the value network."""
    game = runner.game.game
    outcomes, is_abandoned = game.get_outcomes(final_states), ~game.is_terminal(final_states)
    if is_abandoned.any():
        outcomes[is_abandoned] = runner.estimate_outcomes(torch.from_numpy(final_states[is_abandoned]))[
            0
        ].numpy()
    return outcomes


def build_recorded_rollout(
    runner: NetworkRunner, games: Sequence[StoredGame], gae_lambda: float
) -> Rollout | None:
    """Return the decisions of `games` that had more than one legal move, or None if there are none."""
    if not games:
        return None
    game = runner.game.game
    moves_by_game, final_states = zip(
        *(_replay_game(game, stored_game, index) for index, stored_game in enumerate(games)), strict=True
    )
    recorded = _RecordedMoves._make(np.concatenate(column) for column in zip(*moves_by_game, strict=True))
    offsets, legal_moves = game.get_legal_moves(recorded.states)
    is_trainable = (np.diff(offsets) > 1) & (
        game.find_nearest_moves(offsets, legal_moves, recorded.moves) >= 0
    )
    if not is_trainable.any():
        return None
    recorded = _RecordedMoves._make(column[is_trainable] for column in recorded)

    positions = runner.game.encode_positions(torch.from_numpy(recorded.states))
    offsets = positions.offsets.numpy()
    move_indices = game.find_nearest_moves(offsets, positions.moves.numpy(), recorded.moves)
    log_probabilities = runner.evaluate_policy(positions).log_probabilities[torch.from_numpy(move_indices)]
    probabilities = log_probabilities.exp().clamp(min=MIN_PROBABILITY)

    final_outcomes = _estimate_final_outcomes(runner, States(np.concatenate(final_states)))
    values, state_features = runner.estimate_outcomes(positions.states)
    advantages = _compute_vtrace(
        recorded.game_indices,
        values.numpy(),
        final_outcomes,
        game.compute_chance_correction(recorded.states, recorded.next_states),
        _compute_importance_weights(recorded, probabilities.numpy(), np.diff(offsets)),
        gae_lambda,
    )
    return Rollout(
        positions=positions,
        choice_indices=torch.from_numpy(move_indices - offsets[:-1]),
        choice_probabilities=probabilities,
        state_features=state_features,
        unweighted_advantages=torch.from_numpy(advantages * recorded.is_own_hand_revealed[:, None]),
        unencoded_value_targets=values + torch.from_numpy(advantages),
        belief_loss_mask=torch.from_numpy(recorded.are_all_hands_revealed),
        policy_loss_mask=torch.ones(len(advantages), dtype=torch.bool),
    )
