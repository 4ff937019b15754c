"""The base class of the learners of a `CardModel`, with the gradient steps that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kibitz.training.base_learner import BaseLearner
from kibitz.training.ppo.frozen_models import FrozenModel
from kibitz.training.ppo.minibatches import ValueBatch
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.runner import NetworkRunner, PolicyInputs, PolicyPrediction
from kibitz.training.ppo.tensor_game import Positions, TensorGame
from kibitz.training.settings import BaseLearnerSettings

DISTILLATION_BELIEF_WEIGHT = 0.1  # relative to the policy's KL divergence


class PolicyTargets(NamedTuple):
    """A teacher's outputs on one minibatch."""

    inputs: PolicyInputs
    sample_weights: Tensor
    log_probabilities: Tensor
    belief_states: Tensor
    """The states of the first decisions, which also train hidden-card prediction."""
    belief_weights: Tensor
    belief_gradient: Tensor | float
    """The gradient of the teacher's belief loss, or 0 if the teacher has no beliefs."""


class CardLearner[S: BaseLearnerSettings](BaseLearner[PolicyValueNetworks, S]):
    """Has a runner for the main networks, and one for any search networks, which are distilled."""

    def __init__(
        self,
        game: TensorGame,
        networks: PolicyValueNetworks,
        settings: S,
        device: torch.device,
        seed: int,
        auxiliary_modules: Sequence[nn.Module] = (),
    ) -> None:
        modules = list(networks.children())
        super().__init__(
            networks, settings, device, seed, trainable_modules=modules, auxiliary_modules=auxiliary_modules
        )
        self._game = game
        self._runner = NetworkRunner(game, networks.policy, networks.value, device)
        self._search_runner: NetworkRunner | None = None
        if networks.search_policy and networks.search_value:
            self._search_runner = NetworkRunner(game, networks.search_policy, networks.search_value, device)

    def _build_distillation_targets(
        self, teacher: FrozenModel, positions: Positions
    ) -> tuple[PolicyPrediction, PolicyTargets, ValueBatch]:
        """Return the prediction of `teacher` for `positions`, and one minibatch that distills it."""
        runner, states = self._runner, positions.states
        prediction, belief_states = (
            teacher.evaluate_policy(positions),
            states[: self._game.max_belief_batch_size],
        )
        belief_gradient: Tensor | float = 0
        if prediction.belief_logits is not None:
            _, belief_gradient = runner.compute_belief_loss(belief_states, prediction.belief_logits)
        policy_targets = PolicyTargets(
            inputs=runner.build_policy_inputs(positions),
            sample_weights=torch.full((len(states),), 1 / len(states), device=self.device),
            log_probabilities=runner.to_device(prediction.log_probabilities),
            belief_states=belief_states,
            belief_weights=torch.full((len(belief_states),), 1 / len(belief_states), device=self.device),
            belief_gradient=belief_gradient,
        )
        outcomes, state_features = teacher.estimate_outcomes(states)
        targets, weights = self._game.compute_value_targets(states, outcomes)
        value_batch = ValueBatch._make(
            map(runner.to_device, (state_features, targets, weights / weights.sum()))
        )
        return prediction, policy_targets, value_batch

    def _distill_policy(self, student: NetworkRunner, targets: PolicyTargets) -> float:
        """Take one step on the policy of `student`. Returns its KL divergence from the teacher."""
        log_probabilities, belief_logits = student.run_policy(targets.inputs)
        weighted_probabilities = (
            targets.log_probabilities.exp() * targets.sample_weights[targets.inputs.row_indices]
        )
        divergence = weighted_probabilities @ (targets.log_probabilities - log_probabilities)
        # A belief gradient is the predicted marginals minus the true cards. In the difference of two, the
        # true cards cancel, which leaves the gradient of the KL divergence between the beliefs.
        _, gradient = student.compute_belief_loss(targets.belief_states, belief_logits)
        belief_surrogate = compute_belief_surrogate(
            belief_logits, gradient - targets.belief_gradient, targets.belief_weights
        )
        self._step_optimizers(divergence + DISTILLATION_BELIEF_WEIGHT * belief_surrogate, student.policy)
        return divergence.item()

    def _fit_value(self, runner: NetworkRunner, batch: ValueBatch) -> tuple[float, Tensor]:
        """Take one step on the value network of `runner`. Returns its loss and outputs before the step."""
        outputs = runner.run_value(batch.state_features)
        loss = (outputs - batch.targets).square().sum(dim=1) @ batch.sample_weights
        self._step_optimizers(loss, runner.value)
        return loss.item(), outputs.detach()


def compute_belief_surrogate(belief_logits: Tensor, gradient: Tensor, sample_weights: Tensor) -> Tensor:
    """Return a loss term whose gradient in the first `belief_logits` is a kernel's weighted `gradient`."""
    return (belief_logits[: len(gradient)] * gradient).sum(dim=1) @ sample_weights
