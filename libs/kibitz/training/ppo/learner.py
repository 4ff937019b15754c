"""PPO with a centralized value network, which sees every seat's cards.

An iteration has two tasks of about equal cost, which can run in parallel. One updates the policy on the last
rollout. The other updates the value network on it, and collects the next rollout with a copy of the policy.
Any search networks are distilled from the main ones on the same minibatches.
"""

import copy
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import torch

from kibitz.training.base_learner import Metrics, PastVersion, ThreadCounts
from kibitz.training.ppo.card_learner import CardLearner, PolicyTargets, compute_belief_surrogate
from kibitz.training.ppo.minibatches import MinibatchBuilder, PolicyBatch, ValueBatch
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.past_versions import PastVersions
from kibitz.training.ppo.population import PAST_VERSIONS_NAME, Population
from kibitz.training.ppo.rollout import Rollout
from kibitz.training.ppo.runner import NetworkRunner
from kibitz.training.ppo.self_play import SelfPlayCollector
from kibitz.training.ppo.settings import PPOSettings
from kibitz.training.ppo.tensor_game import TensorGame

MAX_LOG_RATIO = 1.1


class PolicyMetrics(NamedTuple):
    """The statistics of one policy update."""

    entropy: float
    approx_kl: float
    """The estimated KL divergence from the policy that collected the rollout."""
    belief_loss: float
    """The loss of the auxiliary hidden-card prediction."""


def average_metrics(
    decision_count: int, policy_metrics: list[PolicyMetrics], value_losses: list[float]
) -> Metrics:
    """Return an iteration's metrics, as the means over its minibatches."""
    entropy, approx_kl, belief_loss = np.mean(policy_metrics, axis=0).tolist()
    return {
        "decisions": decision_count,
        "entropy": entropy,
        "divergence": approx_kl,
        "belief_loss": belief_loss,
        "value_loss": float(np.mean(value_losses)),
    }


class PPOLearner[S: PPOSettings](CardLearner[S]):
    """The PPO update. Each subclass has its own source of rollouts."""

    def __init__(
        self, game: TensorGame, networks: PolicyValueNetworks, settings: S, device: torch.device, seed: int
    ) -> None:
        # The copies are made before the optimizers add their hooks.
        rollout_policy = copy.deepcopy(networks.policy).to(device)
        past_version_count = settings.past_version_count if settings.population.get(PAST_VERSIONS_NAME) else 0
        self._past_versions = PastVersions(game, networks, past_version_count, device)
        super().__init__(game, networks, settings, device, seed)
        self._rollout_runner = NetworkRunner(game, rollout_policy, networks.value, device)
        self._population = Population(game, settings.population, device, self._past_versions.runners)

    def get_past_versions(self) -> list[PastVersion]:
        return self._past_versions.get_trained_versions()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"past_versions": self._past_versions.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "past_versions" in state:  # 0.5.0 had none
            self._past_versions.load_state_dict(state["past_versions"])

    def sync_rollout_runner(self) -> NetworkRunner:
        """Copy the current policy weights into the runner that collects rollouts, and return that runner."""
        self._rollout_runner.policy.load_state_dict(self.networks.policy.state_dict())
        return self._rollout_runner

    def train_on_rollout(
        self,
        rollout: Rollout,
        progress: float,
        executor: Executor,
        collector: SelfPlayCollector | None = None,
    ) -> tuple[Metrics, Rollout | None]:
        """Train for one epoch on `rollout`. Returns the metrics, and the next rollout of any `collector`."""
        builder = MinibatchBuilder(rollout, self._runner, self.settings, self.rng)
        decision_count = len(rollout.choice_indices)
        self._begin_iteration(progress)
        self._past_versions.record_iteration(self.networks, progress, decision_count)
        entropy_coefficient, runner = self._get_entropy_coefficient(progress), self.sync_rollout_runner()

        def train_policy() -> list[PolicyMetrics]:
            batches = map(builder.build_policy_batch, builder.minibatch_indices)
            return [self._update_policy(batch, entropy_coefficient) for batch in batches]

        def train_value_and_collect() -> tuple[list[float], Rollout | None]:
            batches = map(builder.build_value_batch, builder.minibatch_indices)
            losses = [self._update_value(batch) for batch in batches]
            return losses, collector.collect_rollout(runner, self.rng) if collector else None

        policy_future, value_future = executor.submit(train_policy), executor.submit(train_value_and_collect)
        policy_metrics, (value_losses, next_rollout) = policy_future.result(), value_future.result()
        return average_metrics(decision_count, policy_metrics, value_losses), next_rollout

    def _update_policy(self, batch: PolicyBatch, entropy_coefficient: float) -> PolicyMetrics:
        settings, runner = self.settings, self._runner
        log_probabilities, belief_logits = runner.run_policy(batch.inputs)
        weighted_probabilities = log_probabilities.exp() * batch.sample_weights[batch.inputs.row_indices]
        regularizer = entropy = -(weighted_probabilities * log_probabilities).sum()
        if batch.prior:
            # The entropy's gradient vanishes with a move's probability. The log barrier's does not, so the
            # policy keeps exploring every move.
            log_barrier = log_probabilities @ batch.prior.weighted_probabilities
            prior_term = weighted_probabilities @ batch.prior.logits
            regularizer = entropy + prior_term + settings.log_barrier_weight * log_barrier

        log_ratio = (
            log_probabilities.index_select(0, batch.chosen_move_indices_in_batch)
            - batch.old_probabilities.log()
        )
        # PPO's clip leaves the ratio unbounded for a negative advantage; MAX_LOG_RATIO bounds that loss.
        ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp()
        clipped_ratio = ratio.clamp(1 - settings.clip_range, 1 + settings.clip_range)
        objectives = torch.minimum(ratio * batch.advantages, clipped_ratio * batch.advantages)
        clipped_objective = objectives @ batch.sample_weights

        belief_loss, belief_gradient = runner.compute_belief_loss(batch.belief_states, belief_logits)
        belief_surrogate = compute_belief_surrogate(belief_logits, belief_gradient, batch.belief_weights)

        loss = (
            settings.belief_weight * belief_surrogate - clipped_objective - entropy_coefficient * regularizer
        )
        self._step_optimizers(loss, self.networks.policy)
        if self._search_runner:
            targets = PolicyTargets(
                inputs=batch.inputs,
                sample_weights=batch.sample_weights,
                log_probabilities=log_probabilities.detach(),
                belief_states=batch.belief_states,
                belief_weights=batch.belief_weights,
                belief_gradient=belief_gradient,
            )
            self._distill_policy(self._search_runner, targets)
        return PolicyMetrics(entropy.item(), (ratio - 1 - log_ratio).mean().item(), belief_loss)

    def _update_value(self, batch: ValueBatch) -> float:
        loss, outputs = self._fit_value(self._runner, batch)
        if self._search_runner:
            self._fit_value(self._search_runner, batch._replace(targets=outputs))
        return loss


class SelfPlayPPOLearner(PPOLearner[PPOSettings]):
    """Collects each rollout by self-play, during the policy update on the previous one."""

    def __init__(
        self,
        game: TensorGame,
        networks: PolicyValueNetworks,
        settings: PPOSettings,
        device: torch.device,
        seed: int,
    ) -> None:
        super().__init__(game, networks, settings, device, seed)
        self._collector = SelfPlayCollector(settings, self._population)
        self._next_rollout: Rollout | None = None

    def allocate_threads(self, thread_count: int) -> ThreadCounts:
        # On a GPU, the two tasks would share one stream.
        task_count = min(thread_count, 2) if self._game.device.type == "cpu" else 1
        return ThreadCounts(executor=task_count, intra_op=thread_count // task_count)

    def run_iteration(self, progress: float, executor: Executor) -> Metrics:
        rollout = self._get_next_rollout()
        metrics, self._next_rollout = self.train_on_rollout(rollout, progress, executor, self._collector)
        return metrics

    def _get_next_rollout(self) -> Rollout:
        if self._next_rollout is None:
            self._next_rollout = self._collector.collect_rollout(self.sync_rollout_runner(), self.rng)
        return self._next_rollout
