"""One run of `kibitz train --method distill`: which weights it starts from, and what its manifest records."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kibitz.adapters.onnx_runtime import open_model
from kibitz.errors import ModelError
from kibitz.games.contract import Game
from kibitz.models.architecture import Architecture
from kibitz.models.card_model import SEARCH_PREFIX
from kibitz.models.manifest import ModelFiles, TrainingRun
from kibitz.training.evaluation.arena import MatchStats
from kibitz.training.export.onnx_weights import load_weights
from kibitz.training.methods import TrainingMethod
from kibitz.training.network_family import TrainableNetworks
from kibitz.training.run import TrainingJob
from kibitz.training.settings import BaseLearnerSettings

DIGEST_LENGTH = 12  # of the teacher's hash in the manifest


def have_equal_main_networks(architecture: Architecture, other: Architecture) -> bool:
    """Return whether two architectures differ at most in their search networks."""
    return architecture.model_copy(update={"search": other.search}) == other


def _is_in_history(run: TrainingRun, history: list[TrainingRun]) -> bool:
    """A recorded command may have a comment appended."""
    return any(
        other.command.startswith(run.command) and other.decisions == run.decisions for other in history
    )


class DistillationJob(TrainingJob):
    """Trains networks of `architecture` to imitate the main networks of `teacher`."""

    def __init__[S: BaseLearnerSettings](
        self,
        game: Game,
        method: TrainingMethod[Any, S],
        settings: S,
        output_directory: Path,
        *,
        teacher: ModelFiles,
        parent: ModelFiles | None,
        architecture: Architecture,
        device: torch.device,
        seed: int,
    ) -> None:
        """Start or resume a run. `architecture` may differ from that of `parent` only in its search networks.

        With no `parent`, all weights are random. If it is the teacher, only the search networks are trained.
        """
        self._teacher, self._architecture = teacher, architecture
        self._keeps_main_networks = parent is not None and parent.networks == teacher.networks
        if self._keeps_main_networks and not architecture.search:
            raise ModelError(
                "the student would be a copy of the teacher; set another size or a `search` size "
                "in --architecture, or give --fresh"
            )
        teacher_arguments: dict[str, Any] = {
            "teacher": teacher,
            "trains_main_networks": not self._keeps_main_networks,
        }
        super().__init__(
            game,
            replace(method, create_learner=partial(method.create_learner, **teacher_arguments)),
            settings,
            output_directory,
            start=parent or architecture,
            device=device,
            seed=seed,
            teacher=teacher.manifest,
        )
        self._baseline_model = teacher

    def _create_networks(self, start: ModelFiles | Architecture) -> TrainableNetworks:
        networks = super()._create_networks(self._architecture)
        if isinstance(start, ModelFiles):
            is_search_size_equal = start.manifest.architecture.search == self._architecture.search
            for name, network in networks.named_children():
                if is_search_size_equal or not name.startswith(SEARCH_PREFIX):
                    load_weights(network, start.networks[name])
        return networks

    def export_model(self, command: str) -> ModelFiles:
        """Return the student. Its history has the teacher's runs too, each with a comment that says so."""
        teacher = self._teacher.manifest
        trained_networks = "the search networks" if self._keeps_main_networks else "all networks"
        digest = teacher.sha256["policy"][:DIGEST_LENGTH]
        model = super().export_model(
            f"{command}  # {trained_networks} distilled from {teacher.name} ({digest})"
        )
        history = model.manifest.training
        history[-1:-1] = [
            run.model_copy(update={"command": f"{run.command}  # trained the teacher {teacher.name}"})
            for run in teacher.training
            if not _is_in_history(run, history)
        ]
        if not self._keeps_main_networks:
            return model
        # Quantizing the main networks again would change their int8 forms.
        main_files = {
            key: content
            for key, content in self._teacher.networks.items()
            if not key.startswith(SEARCH_PREFIX)
        }
        search_files = {
            key: content for key, content in model.networks.items() if key.startswith(SEARCH_PREFIX)
        }
        model.manifest.results.extend(teacher.results)
        return ModelFiles(model.manifest, main_files | search_files)

    def evaluate_against_parent(self, model: ModelFiles, deal_count: int) -> Iterator[MatchStats]:
        """Play `model` against the teacher: with its search networks, if only those were trained."""
        if not self._keeps_main_networks:
            return super().evaluate_against_parent(model, deal_count)
        opponent_name = f"{self._teacher.manifest.name}, with only the search networks"
        evaluator = open_model(self._game, model).search_evaluator
        return self._play_against_baseline(evaluator, model.manifest, opponent_name, deal_count)
