"""Computes a rollout's advantages, and splits it into minibatches for the policy and the value network.

"Belief" means hidden-card prediction, the policy network's auxiliary task.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from kibitz.training import distributed
from kibitz.training.devices import sample_uniforms
from kibitz.training.ppo.ragged import log_softmax
from kibitz.training.ppo.rollout import Rollout
from kibitz.training.ppo.runner import NetworkRunner, PolicyInputs
from kibitz.training.ppo.settings import PPOSettings

MAX_ADVANTAGE = 8  # in standard deviations
# A chosen move with a higher probability has a small gradient, so its decision may be subsampled.
SUBSAMPLING_MOVE_PROBABILITY = 0.8


class MovePrior(NamedTuple):
    """The game's prior policy, with one value for each legal move."""

    logits: Tensor
    weighted_probabilities: Tensor
    """Multiplied by the sample weight of the move's decision."""


class PolicyBatch(NamedTuple):
    """The inputs of one policy update. Unless noted, a field has one value for each decision."""

    inputs: PolicyInputs
    sample_weights: Tensor
    """The importance weights that correct for subsampling, normalized to sum to 1."""
    chosen_move_indices_in_batch: Tensor
    """The index of the chosen move among the legal moves of the whole batch."""
    old_probabilities: Tensor
    advantages: Tensor
    prior: MovePrior | None
    belief_states: Tensor
    """The states of the first `TensorGame.max_belief_batch_size` decisions, on the game's device."""
    belief_weights: Tensor


class ValueBatch(NamedTuple):
    """The inputs of one value update, with one row for each decision."""

    state_features: Tensor
    targets: Tensor
    sample_weights: Tensor


class MinibatchBuilder:
    """Shuffles and subsamples `rollout`. `minibatch_indices` has the decision indices of each minibatch."""

    def __init__(
        self, rollout: Rollout, runner: NetworkRunner, settings: PPOSettings, rng: np.random.Generator
    ) -> None:
        self._rollout, self._runner, self._settings = rollout, runner, settings
        game, states = runner.game, rollout.positions.states
        reward_weights = game.compute_reward_weights(states, rollout.chosen_moves)
        advantages = (rollout.unweighted_advantages * reward_weights).sum(dim=1)
        if settings.normalize_advantages:
            advantages = (advantages / (advantages.std(correction=0) + 1e-6)).clamp(
                -MAX_ADVANTAGE, MAX_ADVANTAGE
            )
        self._advantages = advantages
        self._value_targets, self._value_weights = game.compute_value_targets(
            states, rollout.unencoded_value_targets
        )
        keep_probabilities = (1 - rollout.choice_probabilities) / (1 - SUBSAMPLING_MOVE_PROBABILITY)
        self._importance_weights = 1 / keep_probabilities.clamp(settings.min_keep_probability, 1)
        # The keys below 1 are again uniform, so one sort both shuffles and subsamples.
        keys, order = (sample_uniforms(len(states), rng, game.device) * self._importance_weights).sort()
        # All ranks must take the same number of steps.
        minibatch_count = distributed.all_reduce_min(max(1, len(states) // settings.batch_size))
        self.minibatch_indices = order[keys < 1].tensor_split(minibatch_count)

    def _compute_sample_weights(self, indices: Tensor) -> Tensor:
        weights = self._importance_weights[indices]
        return weights / weights.sum()

    def build_policy_batch(self, indices: Tensor) -> PolicyBatch:
        """Return the batch of the decisions at `indices` that are in the rollout's `policy_loss_mask`."""
        rollout, runner = self._rollout, self._runner
        to_device, encoder = runner.to_device, runner.game.game.encoder
        indices = indices[rollout.policy_loss_mask[indices]]
        positions, _ = rollout.positions.select_rows(indices)
        inputs, sample_weights = (
            runner.build_policy_inputs(positions),
            to_device(self._compute_sample_weights(indices)),
        )
        prior = None
        if runner.policy.prior is not None:
            prior_weights = runner.policy.prior * (self._settings.prior_weight / encoder.feature_scale)
            prior_logits = inputs.moves[: inputs.move_count].float() @ prior_weights
            probabilities = log_softmax(prior_logits, inputs.row_indices, inputs.view_count).exp()
            prior = MovePrior(prior_logits, probabilities * sample_weights[inputs.row_indices])
        belief_indices = indices[: runner.game.max_belief_batch_size]
        belief_weights = (
            self._compute_sample_weights(belief_indices) * rollout.belief_loss_mask[belief_indices]
        )
        return PolicyBatch(
            inputs=inputs,
            sample_weights=sample_weights,
            chosen_move_indices_in_batch=to_device(positions.offsets[:-1] + rollout.choice_indices[indices]),
            old_probabilities=to_device(rollout.choice_probabilities[indices]),
            advantages=to_device(self._advantages[indices]),
            prior=prior,
            belief_states=positions.states[: len(belief_indices)],
            belief_weights=to_device(belief_weights),
        )

    def build_value_batch(self, indices: Tensor) -> ValueBatch:
        """Return the batch of the decisions at `indices`."""
        weights = self._importance_weights[indices] * self._value_weights[indices]
        to_device = self._runner.to_device
        return ValueBatch(
            state_features=to_device(self._rollout.state_features.index_select(0, indices)),
            targets=to_device(self._value_targets[indices]),
            sample_weights=to_device(weights / weights.sum()),
        )
