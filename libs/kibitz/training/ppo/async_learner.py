"""PPO self-play for a GPU, in a game without CUDA kernels: worker threads collect rollouts concurrently.

The workers read the weights while these are updated. PPO needs only the probability with which each move was
sampled, and each decision records it.
"""

from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait

import numpy as np
import torch

from kibitz.training.base_learner import Metrics, ThreadCounts
from kibitz.training.devices import create_stream_context
from kibitz.training.ppo.learner import PPOLearner, average_metrics
from kibitz.training.ppo.minibatches import MinibatchBuilder, PolicyBatch, ValueBatch
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.population import Population
from kibitz.training.ppo.runner import NetworkRunner
from kibitz.training.ppo.self_play import SelfPlayCollector
from kibitz.training.ppo.settings import PPOSettings
from kibitz.training.ppo.tensor_game import TensorGame

Minibatches = list[tuple[PolicyBatch, ValueBatch]]


class _RolloutWorker:
    """Has its own environments, random generator and CUDA stream."""

    def __init__(
        self, runner: NetworkRunner, settings: PPOSettings, population: Population, rng: np.random.Generator
    ) -> None:
        self._runner, self._settings, self._rng = runner, settings, rng
        self._collector = SelfPlayCollector(settings, population)
        self._stream = create_stream_context(runner.device)

    def collect_minibatches(self) -> Minibatches:
        with self._stream:
            rollout = self._collector.collect_rollout(self._runner, self._rng)
            builder = MinibatchBuilder(rollout, self._runner, self._settings, self._rng)
            return [
                (builder.build_policy_batch(indices), builder.build_value_batch(indices))
                for indices in builder.minibatch_indices
            ]


class AsyncPPOLearner(PPOLearner[PPOSettings]):
    """An iteration trains on `rollout_worker_count` rollouts, in the order in which they become ready."""

    def __init__(
        self,
        game: TensorGame,
        networks: PolicyValueNetworks,
        settings: PPOSettings,
        device: torch.device,
        seed: int,
    ) -> None:
        super().__init__(game, networks, settings, device, seed)
        self._rollout_executor = ThreadPoolExecutor(settings.rollout_worker_count)
        self._pending_rollouts: dict[Future[Minibatches], _RolloutWorker] = {}

    def allocate_threads(self, thread_count: int) -> ThreadCounts:
        return ThreadCounts(executor=1, intra_op=1)

    def run_iteration(self, progress: float, executor: Executor) -> Metrics:
        self._begin_iteration(progress)
        settings, entropy_coefficient = self.settings, self._get_entropy_coefficient(progress)
        decision_count = settings.rollout_worker_count * settings.environment_count * settings.rollout_length
        self._past_versions.record_iteration(self.networks, progress, decision_count)
        while len(self._pending_rollouts) < settings.rollout_worker_count:
            worker_rng = np.random.default_rng(self.rng.integers(2**63))
            self._submit_rollout(_RolloutWorker(self._runner, settings, self._population, worker_rng))
        policy_metrics, value_losses = [], []
        for _ in range(settings.rollout_worker_count):
            done_futures = wait(self._pending_rollouts, return_when=FIRST_COMPLETED).done
            oldest_future = next(future for future in self._pending_rollouts if future in done_futures)
            self._submit_rollout(self._pending_rollouts.pop(oldest_future))
            for policy_batch, value_batch in oldest_future.result():
                value_future = executor.submit(self._update_value, value_batch)
                policy_metrics.append(self._update_policy(policy_batch, entropy_coefficient))
                value_losses.append(value_future.result())
        return average_metrics(decision_count, policy_metrics, value_losses)

    def _submit_rollout(self, worker: _RolloutWorker) -> None:
        self._pending_rollouts[self._rollout_executor.submit(worker.collect_minibatches)] = worker
