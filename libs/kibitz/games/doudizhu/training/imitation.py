"""Behavior cloning on the dataset's card plays, with a cross-entropy loss over the legal moves."""

from concurrent.futures import Executor

import numpy as np
import torch
from torch import nn

from kibitz.arrays import Ints
from kibitz.games.doudizhu.kernels.baseline_actions import MAIN_ACTIONS, split_mains_and_kickers
from kibitz.games.doudizhu.training.baseline_networks import BaselineNetworks
from kibitz.games.doudizhu.training.examples import sample_examples
from kibitz.games.doudizhu.training.settings import ImitationSettings
from kibitz.training.base_learner import BaseLearner, GameSampler, Metrics
from kibitz.training.devices import autocast_bfloat16
from kibitz.training.ppo.ragged import log_softmax

BASE_LEARNING_RATES = {"sgd": 0.05, "adam": 0.001, "adadelta": 1.0}
SGD_MOMENTUM = 0.9


def sample_balanced_indices(moves: Ints, count: int, exponent: float, rng: np.random.Generator) -> Ints:
    """Sample `count` indices into `moves`, weighted by the frequency of each move's kind ** -`exponent`."""
    kinds = MAIN_ACTIONS[split_mains_and_kickers(moves)[0], 0]
    sampling_weights = 1 / np.bincount(kinds)[kinds] ** exponent
    return rng.choice(len(moves), count, p=sampling_weights / sampling_weights.sum())


class ImitationLearner(BaseLearner[BaselineNetworks, ImitationSettings]):
    """Samples new games for each iteration."""

    def __init__(
        self,
        networks: BaselineNetworks,
        settings: ImitationSettings,
        device: torch.device,
        seed: int,
        sampler: GameSampler | None,
    ) -> None:
        assert sampler is not None
        super().__init__(networks, settings, device, seed, trainable_modules=[networks.policy])
        self._sampler = sampler

    def _create_optimizers(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        parameters, weight_decay = module.parameters(), self.settings.weight_decay
        if self.settings.optimizer == "sgd":
            return [torch.optim.SGD(parameters, momentum=SGD_MOMENTUM, weight_decay=weight_decay)]
        optimizer_type = torch.optim.Adam if self.settings.optimizer == "adam" else torch.optim.Adadelta
        return [optimizer_type(parameters, weight_decay=weight_decay)]

    def run_iteration(self, progress: float, _executor: Executor) -> Metrics:
        settings, policy, losses = self.settings, self.networks.policy, []
        examples = sample_examples(self._sampler, settings.recorded_game_count, self.rng)
        self._begin_iteration(progress, BASE_LEARNING_RATES[settings.optimizer])
        for _ in range(settings.steps_per_iteration):
            indices = sample_balanced_indices(
                examples.moves, settings.batch_size, settings.class_balance_exponent, self.rng
            )
            inputs, labels = examples.select_rows(indices).build_batch(
                self.networks.architecture.kind, self.device
            )
            with autocast_bfloat16(self.device):
                logits = policy(*inputs)
            loss = -log_softmax(logits, row_indices=inputs[1], row_count=len(labels))[labels].mean()
            self._step_optimizers(loss, policy)
            losses.append(loss.item())
        return {
            "decisions": settings.steps_per_iteration * settings.batch_size,
            "loss": float(np.mean(losses)),
        }
