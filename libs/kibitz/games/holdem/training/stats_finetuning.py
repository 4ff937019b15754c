"""Fine-tunes a Hold'em policy to use player statistics, without changing its play when there are none.

This is PPO self-play in which every table has statistics. The only policy weights that are trained are the
first layer's for the statistics features, and those features are zero at a table without statistics.
"""

from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor, nn

from kibitz.games.holdem.environment import HoldemEnvironment
from kibitz.games.holdem.game import HOLDEM
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.training.settings import StatsFineTuningSettings
from kibitz.training.base_learner import GameSampler, Metrics
from kibitz.training.optim.whitening import compute_inverse_sqrt
from kibitz.training.ppo.learner import SelfPlayPPOLearner
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.self_play import SelfPlayCollector
from kibitz.training.ppo.tensor_game import HostEnvironment, TensorGame

WHITENING_DAMPING = 0.004


def _find_stats_feature_indices() -> np.ndarray:
    """Return the indices of the view features that depend on the player statistics."""
    views = HOLDEM.get_views(HOLDEM.create_initial_states(256, np.random.default_rng(0)))
    offsets, moves = HOLDEM.get_legal_moves(views)
    features_without_stats, _ = HOLDEM.encoder.encode_views(views, offsets, moves)
    views[:, rules.PLAYER_STATS :] = -1  # sets every bit
    features_with_stats, _ = HOLDEM.encoder.encode_views(views, offsets, moves)
    return np.flatnonzero((features_with_stats != features_without_stats).any(axis=0))


class StatsFineTuner(SelfPlayPPOLearner):
    """Updates the input weights of the statistics with Adam in a whitened basis, as they are correlated."""

    def __init__(
        self,
        networks: PolicyValueNetworks,
        settings: StatsFineTuningSettings,
        device: torch.device,
        seed: int,
        _sampler: GameSampler | None,
    ) -> None:
        super().__init__(TensorGame(HOLDEM), networks, settings, device, seed)
        environment = HoldemEnvironment(settings.environment_count, self.rng, stats_table_fraction=1)
        self._collector = SelfPlayCollector(settings, self._population, HostEnvironment(HOLDEM, environment))
        self._feature_indices = _find_stats_feature_indices()
        self._input_weights = networks.policy.get_parameter("trunk.0.weight")
        networks.policy.requires_grad_(False)
        self._input_weights.requires_grad_()
        self._whitened_update = torch.zeros_like(
            self._input_weights[:, self._feature_indices]
        ).requires_grad_()
        self._adam = torch.optim.Adam([self._whitened_update], betas=(0.9, 0.99))

    def run_iteration(self, progress: float, executor: Executor) -> Metrics:
        view_features = self._get_next_rollout().positions.view_features.numpy()
        stats = self._runner.to_device(view_features[:, self._feature_indices])
        stats = stats / HOLDEM.encoder.feature_scale
        self._whitening_matrix = compute_inverse_sqrt(stats.T @ stats / len(stats), WHITENING_DAMPING)
        return super().run_iteration(progress, executor)

    def _step_optimizers(self, loss: Tensor, module: nn.Module) -> None:
        if module is not self.networks.policy:
            super()._step_optimizers(loss, module)
            return
        (gradient,) = torch.autograd.grad(loss, self._input_weights)
        self._whitened_update.grad = gradient[:, self._feature_indices] @ self._whitening_matrix
        self._adam.param_groups[0]["lr"] = self._optimizers[0].param_groups[0]["lr"]
        self._adam.step()
        with torch.no_grad():
            self._input_weights[:, self._feature_indices] += self._whitened_update @ self._whitening_matrix
            self._whitened_update.zero_()
