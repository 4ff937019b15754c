"""Counts the work of `kibitz train` or the trainer service, and records it in the model's manifest."""

from pydantic import BaseModel

from kibitz.games.contract import Game
from kibitz.models.architecture import Architecture
from kibitz.models.manifest import Manifest, TrainingCurve, TrainingRun, extend_curve
from kibitz.models.registry import get_model_family
from kibitz.training.base_learner import Metrics


class TrainingProgress(BaseModel):
    """The totals since training started from the parent model. Checkpoints store these fields."""

    decisions: int = 0
    cpu_seconds: float = 0
    curve: TrainingCurve = []

    def record_iteration(self, metrics: Metrics, cpu_seconds: float, process_count: int = 1) -> None:
        """Add an iteration, given the `metrics` and `cpu_seconds` of one of `process_count` processes."""
        self.decisions += process_count * int(metrics["decisions"])
        self.cpu_seconds += process_count * cpu_seconds
        extend_curve(self.curve, metrics, self.decisions)

    def build_manifest(
        self, game: Game, architecture: Architecture, *, version: int, parent: Manifest | None, command: str
    ) -> Manifest:
        """Return the manifest of the trained model: the history of `parent`, and this run of `command`."""
        cpu_minutes = round(self.cpu_seconds / 60, 1)
        run = TrainingRun(command=command, decisions=self.decisions, cpu_minutes=cpu_minutes)
        return Manifest(
            game=game.name,
            version=version,
            feature_version=get_model_family(game, architecture).get_feature_version(game),
            architecture=architecture,
            training=[*(parent.training if parent else []), run],
            curve=self.curve,
        )
