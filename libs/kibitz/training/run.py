"""One run of `kibitz train`. Its output directory holds a checkpoint, and finally a numbered model."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from kibitz.adapters.onnx_runtime import open_model
from kibitz.errors import ModelError
from kibitz.games.contract import Game
from kibitz.models.architecture import Architecture
from kibitz.models.card_model import Model
from kibitz.models.manifest import Manifest, ModelFiles, TrainingRun
from kibitz.training.base_learner import GameSampler, Metrics, PastVersion
from kibitz.training.checkpoints import CHECKPOINT_ERRORS, deserialize_checkpoint, serialize_checkpoint
from kibitz.training.evaluation import arena, players
from kibitz.training.export.onnx_files import create_networks, export_networks, load_networks
from kibitz.training.methods import TrainingMethod
from kibitz.training.network_family import TrainableNetworks
from kibitz.training.progress import TrainingProgress
from kibitz.training.renamed_settings import migrate_keys
from kibitz.training.settings import BaseLearnerSettings

CHECKPOINT_FILE = "checkpoint.pt"
CHECKPOINT_INTERVAL_SECONDS = 60
PAST_VERSIONS_DIRECTORY = "past"


class RunConfig(BaseModel):
    """What must be unchanged for a run to resume from a checkpoint."""

    parent: Manifest | None
    architecture: Architecture
    settings: dict[str, Any]
    seed: int
    teacher: Manifest | None = None


class RunProgress(TrainingProgress):
    """The progress of a run, whose length is set in wall time."""

    seconds: float = 0


class _Checkpoint(BaseModel):
    """The field names are a stored format."""

    plan: RunConfig
    progress: RunProgress
    learner: dict[str, Any]
    has_explicit_start: bool = False
    """Whether the run was given a model to start from. 0.5.0 did not record it."""


def _read_checkpoint(path: Path, settings: BaseLearnerSettings) -> _Checkpoint:
    try:
        checkpoint = _Checkpoint.model_validate(deserialize_checkpoint(path.read_bytes()))
    except CHECKPOINT_ERRORS:
        raise ModelError(f"{path} is corrupt or is not a checkpoint; remove it to start a new run") from None
    fields = type(settings).model_fields
    # An older release did not store the settings that were added later.
    defaults = {name: field.default for name, field in fields.items() if not field.is_required()}
    checkpoint.plan.settings = defaults | migrate_keys(checkpoint.plan.settings, fields)
    return checkpoint


class TrainingJob:
    """Trains a model with one method: call `run_iterations`, `export_model`, then `save_model`."""

    def __init__[S: BaseLearnerSettings](
        self,
        game: Game,
        method: TrainingMethod[Any, S],
        settings: S,
        output_directory: Path,
        *,
        start: ModelFiles | Architecture | None,
        device: torch.device,
        seed: int,
        sampler: GameSampler | None = None,
        teacher: Manifest | None = None,
    ) -> None:
        """Start a run, or resume the one whose checkpoint is in `output_directory`.

        `start` is a model to fine-tune, or the architecture of a new one. With None, a new run fine-tunes the
        bundled model. A resumed run keeps its own parent, as an upgrade may have replaced the bundled model.
        `teacher` is only recorded in the checkpoint.
        """
        self._game, self._output_directory = game, output_directory
        self._checkpoint_path = path = output_directory / CHECKPOINT_FILE
        checkpoint = _read_checkpoint(path, settings) if path.exists() else None
        self._has_explicit_start = start is not None
        initial_model = start or ModelFiles.read(game)
        self._baseline_model = initial_model if isinstance(initial_model, ModelFiles) else None
        parent = self._baseline_model.manifest if self._baseline_model else None
        torch.manual_seed(seed)
        if start is None and checkpoint and checkpoint.plan.parent and not checkpoint.has_explicit_start:
            parent, initial_model = checkpoint.plan.parent, checkpoint.plan.architecture
        networks = self._create_networks(initial_model)
        self._config = RunConfig(
            parent=parent,
            architecture=networks.architecture,
            settings=settings.model_dump(),
            seed=seed,
            teacher=teacher,
        )
        self._learner = method.create_learner(networks, settings, device, seed, sampler)
        self.progress = checkpoint.progress if checkpoint else RunProgress()
        if checkpoint:
            self._verify_config(checkpoint.plan)
            self._learner.load_state_dict(checkpoint.learner)

    def _create_networks(self, start: ModelFiles | Architecture) -> TrainableNetworks:
        if isinstance(start, ModelFiles):
            return load_networks(start, self._game)
        return create_networks(self._game, start)

    def _verify_config(self, stored_config: RunConfig) -> None:
        if changed_fields := [name for name, value in stored_config if value != getattr(self._config, name)]:
            raise ModelError(
                f"{self._checkpoint_path} is from an unfinished run that differs in its "
                f"{' and '.join(changed_fields)}; repeat that run's command, or choose another --out"
            )

    def save_checkpoint(self) -> None:
        """Replace the checkpoint file atomically."""
        checkpoint = {
            "plan": self._config.model_dump(),
            "progress": self.progress.model_dump(),
            "learner": self._learner.state_dict(),
            "has_explicit_start": self._has_explicit_start,
        }
        temporary_path = self._output_directory / f"{CHECKPOINT_FILE}.tmp"
        temporary_path.write_bytes(serialize_checkpoint(checkpoint))
        temporary_path.replace(self._checkpoint_path)

    def run_iterations(self, total_seconds: float, thread_count: int) -> Iterator[Metrics]:
        """Train until the whole run has lasted `total_seconds`, and yield each iteration's metrics."""
        thread_counts = self._learner.allocate_threads(thread_count)
        torch.set_num_threads(thread_counts.intra_op)
        progress, last_checkpoint_seconds = self.progress, self.progress.seconds
        with ThreadPoolExecutor(thread_counts.executor) as executor:
            while progress.seconds < total_seconds:
                start_time, start_cpu_time = time.perf_counter(), time.process_time()
                metrics = self._learner.run_iteration(progress.seconds / total_seconds, executor)
                progress.seconds += time.perf_counter() - start_time
                progress.record_iteration(metrics, time.process_time() - start_cpu_time)
                if progress.seconds - last_checkpoint_seconds >= CHECKPOINT_INTERVAL_SECONDS:
                    self.save_checkpoint()
                    last_checkpoint_seconds = progress.seconds
                yield metrics
        self.save_checkpoint()

    def export_model(self, command: str) -> ModelFiles:
        """Return the trained model, with the next unused version. Its manifest records `command`."""
        parent = self._config.parent
        self._learner.finalize_weights()
        baseline_version = self._baseline_model.manifest.version if self._baseline_model else 0
        versions = itertools.count(max(parent.version if parent else 0, baseline_version) + 1)
        version = next(number for number in versions if not (self._output_directory / str(number)).exists())
        if (device := self._learner.device).type == "cuda":
            command += f"  # {self.progress.seconds / 60:.1f} minutes on {torch.cuda.get_device_name(device)}"
        manifest = self.progress.build_manifest(
            self._game, self._config.architecture, version=version, parent=parent, command=command
        )
        return ModelFiles(manifest, export_networks(self._learner.networks, self._game, self._baseline_model))

    def evaluate_against_parent(self, model: ModelFiles, deal_count: int) -> Iterator[arena.MatchStats]:
        """Play `model` against `start` or the bundled model, or against the heuristic if it has no parent.

        Yields the statistics after each deal, and finally appends the result to the manifest of `model`.
        """
        baseline_name = self._baseline_model.manifest.name if self._baseline_model else "rules"
        return self._play_against_baseline(
            open_model(self._game, model), model.manifest, baseline_name, deal_count
        )

    def _play_against_baseline(
        self, evaluator: Model, manifest: Manifest, opponent_name: str, deal_count: int
    ) -> Iterator[arena.MatchStats]:
        game, player = self._game, players.create_network_player(evaluator)
        if self._baseline_model:
            opponent = players.create_network_player(open_model(game, self._baseline_model))
        else:
            opponent = arena.create_heuristic_player(game)
        for stats in arena.play_match(game, player, opponent, deal_count, self._config.seed):
            yield stats
        manifest.results.append(players.build_match_result(stats, opponent_name))

    def _export_past_version(self, past_version: PastVersion, model: ModelFiles) -> ModelFiles:
        *earlier_runs, run = model.manifest.training
        fraction = past_version.decision_count / run.decisions
        partial_run = TrainingRun(
            command=f"{run.command}  # exported after {fraction:.0%} of its decisions",
            decisions=past_version.decision_count,
            cpu_minutes=round(fraction * run.cpu_minutes, 1),
        )
        fields = {"training": [*earlier_runs, partial_run], "results": [], "curve": []}
        networks = export_networks(past_version.networks, self._game, model)
        return ModelFiles(model.manifest.model_copy(update=fields), networks)

    def save_model(self, model: ModelFiles) -> Path:
        """Write `model` and any past versions, and delete the checkpoint. Returns the model's directory."""
        model_directory = self._output_directory / str(model.manifest.version)
        model.write(model_directory)
        for number, past_version in enumerate(self._learner.get_past_versions(), 1):
            past_directory = model_directory / PAST_VERSIONS_DIRECTORY / str(number)
            self._export_past_version(past_version, model).write(past_directory)
        self._checkpoint_path.unlink()
        return model_directory
