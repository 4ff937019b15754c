"""The trainer service's PPO learner, which mixes recorded games with self-play."""

from concurrent.futures import Executor

import torch

from kibitz.errors import UnavailableError
from kibitz.training import distributed
from kibitz.training.base_learner import GameSampler, Metrics
from kibitz.training.ppo.learner import PPOLearner
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.rollout import Rollout
from kibitz.training.ppo.self_play import SelfPlayCollector
from kibitz.training.ppo.settings import DatasetPPOSettings
from kibitz.training.ppo.tensor_game import TensorGame
from kibitz.training.ppo.vtrace import build_recorded_rollout


class DatasetPPOLearner(PPOLearner[DatasetPPOSettings]):
    """Samples new games for each iteration, and keeps none of them afterwards."""

    def __init__(
        self,
        game: TensorGame,
        networks: PolicyValueNetworks,
        settings: DatasetPPOSettings,
        device: torch.device,
        seed: int,
        sampler: GameSampler | None,
    ) -> None:
        assert sampler is not None
        super().__init__(game, networks, settings, device, seed)
        self._sampler, self._collector = sampler, SelfPlayCollector(settings, self._population)

    def run_iteration(self, progress: float, executor: Executor) -> Metrics:
        with distributed.synchronize_errors():
            rollout = self._collect_rollout()
        return self.train_on_rollout(rollout, progress, executor)[0]

    def _collect_rollout(self) -> Rollout:
        settings, runner = self.settings, self.sync_rollout_runner()
        games = list(self._sampler(settings.games_per_iteration, self.rng).values())
        rollouts = [build_recorded_rollout(runner, games, settings.gae_lambda)]
        if settings.uses_self_play:
            rollouts.append(self._collector.collect_rollout(runner, self.rng))
        if not any(rollouts):
            raise UnavailableError("the sampled games contain no decision to train on")
        return Rollout.concatenate([rollout for rollout in rollouts if rollout])
