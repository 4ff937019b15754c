"""Collects rollouts by self-play: a few decisions in each of thousands of games that persist between them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kibitz.training.devices import sample_uniforms
from kibitz.training.ppo.population import Population
from kibitz.training.ppo.ragged import sample_index_per_row
from kibitz.training.ppo.rollout import Rollout
from kibitz.training.ppo.runner import NetworkRunner
from kibitz.training.ppo.settings import PPOSettings
from kibitz.training.ppo.tensor_game import (
    Positions,
    StepResult,
    TensorEnvironment,
    TensorGame,
    get_host_states,
)


class Transition(NamedTuple):
    """One move in every game of the environment."""

    move_indices: Tensor
    """The index of each chosen move in `Positions.moves`."""
    is_on_policy: Tensor
    result: StepResult


class SelfPlayTables:
    """The games of `environment`, in which members of `population` take some seats for a game at a time."""

    def __init__(
        self,
        game: TensorGame,
        environment: TensorEnvironment,
        population: Population,
        rng: np.random.Generator,
    ) -> None:
        self._game, self.environment, self._population = game, environment, population
        state = get_host_states(environment.states[:1])
        seat_count = game.game.compute_returns(state, game.game.get_outcomes(state)).shape[1]
        self._member_indices = population.sample_members(len(environment.states), seat_count, rng)

    def play_moves(self, positions: Positions, probabilities: Tensor, rng: np.random.Generator) -> Transition:
        """Sample and apply one move in each game, given the policy's `probabilities` for its `positions`."""
        probabilities, is_learner = self._population.apply_member_policies(
            self._member_indices, positions, probabilities
        )
        probabilities, is_unperturbed = self.environment.apply_behavior_policy(positions, probabilities)
        table_count, seat_count = self._member_indices.shape
        uniforms = sample_uniforms(table_count, rng, self._game.device)
        move_indices = sample_index_per_row(positions.offsets, probabilities, uniforms)
        result = self.environment.apply_moves(positions.moves[move_indices], rng)
        new_member_indices = self._population.sample_members(table_count, seat_count, rng)
        self._member_indices = new_member_indices.where(result.is_terminal[:, None], self._member_indices)
        return Transition(move_indices, is_learner & is_unperturbed, result)


class SelfPlayCollector:
    """Steps `environment`, by default the game's own, and computes GAE advantages and lambda-returns."""

    def __init__(
        self, settings: PPOSettings, population: Population, environment: TensorEnvironment | None = None
    ) -> None:
        self._settings, self._population, self._environment = settings, population, environment
        self._tables: SelfPlayTables | None = None

    def collect_rollout(self, runner: NetworkRunner, rng: np.random.Generator) -> Rollout:
        """Return the next `rollout_length` decisions of each game."""
        settings, game = self._settings, runner.game
        if self._tables is None:
            environment = self._environment or game.create_environment(settings.environment_count, rng)
            self._tables = SelfPlayTables(game, environment, self._population, rng)
        tables, steps = self._tables, []
        for _ in range(settings.rollout_length):
            positions = game.encode_positions(tables.environment.states)
            probabilities = runner.evaluate_policy(positions).log_probabilities.exp()
            steps.append((positions, probabilities, tables.play_moves(positions, probabilities, rng)))

        # Dimension 0 of these tensors has the policy's lambda-return, then the value network's.
        value_lambda = settings.gae_lambda if settings.value_gae_lambda is None else settings.value_gae_lambda
        lambdas = torch.tensor([settings.gae_lambda, value_lambda], device=game.device)[:, None, None]
        bootstrap_values, _ = runner.estimate_outcomes(tables.environment.states)
        next_returns = torch.stack((bootstrap_values, bootstrap_values))
        rollouts = []
        for positions, probabilities, (move_indices, is_on_policy, result) in reversed(steps):
            returns = result.outcomes.where(result.is_terminal[:, None], next_returns)
            returns = returns - result.chance_corrections
            values, state_features = runner.estimate_outcomes(positions.states)
            next_returns = (1 - lambdas) * values + lambdas * returns
            rollouts.append(
                Rollout(
                    positions=positions,
                    choice_indices=move_indices - positions.offsets[:-1],
                    choice_probabilities=probabilities[move_indices],
                    state_features=state_features,
                    unweighted_advantages=returns[0] - values,
                    unencoded_value_targets=returns[1],
                    belief_loss_mask=torch.ones_like(is_on_policy),
                    policy_loss_mask=is_on_policy,
                )
            )
        return Rollout.concatenate(rollouts)
