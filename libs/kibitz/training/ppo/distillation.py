"""Distillation: a student learns a teacher's policy, beliefs and values, in the teacher's own self-play."""

from collections import defaultdict
from concurrent.futures import Executor
from statistics import fmean

import torch

from kibitz.models.manifest import ModelFiles
from kibitz.training.base_learner import Metrics
from kibitz.training.ppo.card_learner import CardLearner
from kibitz.training.ppo.frozen_models import open_frozen_model
from kibitz.training.ppo.networks import PolicyValueNetworks
from kibitz.training.ppo.population import Population
from kibitz.training.ppo.ragged import log_softmax
from kibitz.training.ppo.self_play import SelfPlayTables
from kibitz.training.ppo.settings import DistillationSettings
from kibitz.training.ppo.tensor_game import TensorGame


class DistillationLearner(CardLearner[DistillationSettings]):
    """Each step is one move in `batch_size` games, and one gradient step of each network on them."""

    def __init__(
        self,
        game: TensorGame,
        networks: PolicyValueNetworks,
        settings: DistillationSettings,
        device: torch.device,
        seed: int,
        *,
        teacher: ModelFiles,
        trains_main_networks: bool,
    ) -> None:
        super().__init__(game, networks, settings, device, seed)
        self._teacher = open_frozen_model(game, teacher, device)
        self._population = Population(game, settings.population, device)
        self._students_by_prefix = {"": self._runner} if trains_main_networks else {}  # of their metrics
        if self._search_runner:
            self._students_by_prefix["search_"] = self._search_runner
        self._tables: SelfPlayTables | None = (
            None  # created late, as a checkpoint replaces the state of `rng`
        )

    def run_iteration(self, progress: float, _executor: Executor) -> Metrics:
        game, settings = self._game, self.settings
        self._begin_iteration(progress)
        if self._tables is None:
            environment = game.create_environment(settings.batch_size, self.rng)
            self._tables = SelfPlayTables(game, environment, self._population, self.rng)
        losses = defaultdict(list)
        for _ in range(settings.steps_per_iteration):
            positions = game.encode_positions(self._tables.environment.states)
            prediction, policy_targets, value_batch = self._build_distillation_targets(
                self._teacher, positions
            )
            for prefix, student in self._students_by_prefix.items():
                losses[f"{prefix}divergence"].append(self._distill_policy(student, policy_targets))
                losses[f"{prefix}value_loss"].append(self._fit_value(student, value_batch)[0])
            logits = prediction.log_probabilities / settings.temperature
            probabilities = log_softmax(logits, positions.row_indices, settings.batch_size).exp()
            self._tables.play_moves(positions, probabilities, self.rng)
        decision_count = settings.steps_per_iteration * settings.batch_size
        return {"decisions": decision_count} | {name: fmean(values) for name, values in losses.items()}
