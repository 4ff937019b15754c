"""A model on disk: a directory with ONNX networks, and a manifest with their hashes and provenance."""

import hashlib
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt, ValidationError

from kibitz.errors import ModelError, format_validation_error
from kibitz.games.contract import Game
from kibitz.games.registry import PLUGINS
from kibitz.models.architecture import Architecture
from kibitz.models.registry import get_model_family

INT8_SUFFIX = "_int8"  # of the file key of a network's quantized form, which CPUs serve
MANIFEST_FILE = "manifest.json"
MAX_CURVE_POINTS = 120
BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "weights"


class TrainingRun(BaseModel):
    """One entry of a model's training history. `decisions` counts the training samples."""

    command: str
    decisions: int
    cpu_minutes: float


class MatchResult(BaseModel):
    """The result of an arena match. Each `_margin` is the half-width of a 95% confidence interval."""

    opponent: str
    deals: int
    points: float
    points_margin: float
    win_rate: float
    win_rate_margin: float


TrainingCurve = list[dict[str, float]]
"""The metrics of a subsample of training iterations, each with the cumulative count of `decisions`."""


def extend_curve(curve: TrainingCurve, metrics: dict[str, float], decision_count: int) -> None:
    """Append the finite `metrics` to `curve`, at the cumulative `decision_count`.

    Beyond MAX_CURVE_POINTS, drop the point whose neighbors are closest, so that the spacing stays even.
    """
    finite_metrics = {name: float(f"{value:.4g}") for name, value in metrics.items() if math.isfinite(value)}
    curve.append(finite_metrics | {"decisions": decision_count})
    if len(curve) > MAX_CURVE_POINTS:
        gaps = [
            later["decisions"] - earlier["decisions"]
            for earlier, later in zip(curve, curve[2:], strict=False)
        ]
        del curve[1 + gaps.index(min(gaps))]


class Manifest(BaseModel):
    """The contents of manifest.json."""

    format: Literal[1] = 1
    game: str
    version: PositiveInt
    rules: Literal["standard"] = "standard"
    feature_version: int
    architecture: Architecture
    imported_from: str = ""
    """The name in the header of an imported network."""
    sha256: dict[str, str] = {}
    """The hash of each file, by file key."""
    training: list[TrainingRun] = []
    """Every run since the weights were initialized."""
    results: list[MatchResult] = []
    curve: TrainingCurve = []
    """The training curve of the last run."""

    @property
    def name(self) -> str:
        return f"{self.game}/{self.version}"

    def get_file_keys(self, game: Game) -> list[str]:
        """Return the keys of the model's files: its networks, their int8 forms, and any extra files."""
        family = get_model_family(game, self.architecture)
        networks = family.get_signatures(game, self.architecture)
        int8_keys = [name + INT8_SUFFIX for name in networks if name + INT8_SUFFIX in self.sha256]
        return [*networks, *int8_keys, *family.extra_files]

    def verify_compatibility(self, game: Game, display_name: str) -> None:
        """Raise ModelError unless the model is for `game` and for the features that this release encodes."""
        if self.game != game.name:
            raise ModelError(f"{display_name} plays {self.game!r}, not {game.name}")
        expected_version = get_model_family(game, self.architecture).get_feature_version(game)
        if self.feature_version != expected_version:
            raise ModelError(
                f"{display_name} reads feature version {self.feature_version}, "
                f"but this release encodes version {expected_version}"
            )

    def verify_digest(self, file_key: str, digest: str, display_name: str) -> None:
        """Raise ModelError unless `digest` is the SHA-256 that is recorded for `file_key`."""
        if self.sha256.get(file_key) != digest:
            raise ModelError(
                f"in {display_name}, {get_file_name(file_key)} does not match the hash in its manifest"
            )

    def write(self, directory: Path) -> None:
        """Write manifest.json into `directory`."""
        (directory / MANIFEST_FILE).write_text(self.model_dump_json(indent=2) + "\n", "utf-8")


def _is_onnx(file_key: str) -> bool:
    """Only the keys of `ModelFamily.extra_files` have an extension."""
    return "." not in file_key


def get_file_name(file_key: str) -> str:
    """Return the file name for a key of `Manifest.sha256`."""
    return f"{file_key}.onnx" if _is_onnx(file_key) else file_key


def select_onnx_files(file_keys: Collection[str], *, int8: bool) -> dict[str, str]:
    """Map each network to one file key: its int8 form if `int8` is set and it has one, or its float form."""
    networks = [key.removesuffix(INT8_SUFFIX) for key in file_keys if _is_onnx(key)]
    return {
        name: name + INT8_SUFFIX if int8 and name + INT8_SUFFIX in file_keys else name for name in networks
    }


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class ModelFiles:
    """A model's files, in memory."""

    manifest: Manifest
    networks: dict[str, bytes]
    """The content of each file, by file key."""

    @classmethod
    def read(cls, game: Game, directory: Path | None = None) -> ModelFiles:
        """Read the model in `directory`, by default the bundled one.

        Raises ModelError if it is missing, corrupt or incompatible with `game`.
        """
        directory = directory or PLUGINS[game.name].weights_directory
        manifest_path, display_name = directory / MANIFEST_FILE, f"the model in {directory}"
        try:
            manifest = Manifest.model_validate_json(manifest_path.read_text("utf-8-sig"))
            manifest.verify_compatibility(game, display_name)
            networks = {
                key: (directory / get_file_name(key)).read_bytes() for key in manifest.get_file_keys(game)
            }
        except OSError as error:
            raise ModelError(f"cannot read {error.filename}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ModelError(f"{manifest_path} is not UTF-8") from None
        except ValidationError as error:
            raise ModelError(f"{manifest_path} is not a manifest: {format_validation_error(error)}") from None
        files = cls(manifest, networks)
        files.verify_integrity(game, display_name)
        return files

    def verify_integrity(self, game: Game, display_name: str) -> None:
        """Raise ModelError unless the model is compatible with `game` and every file matches its hash."""
        self.manifest.verify_compatibility(game, display_name)
        for key in self.manifest.get_file_keys(game):
            self.manifest.verify_digest(key, _compute_sha256(self.networks.get(key, b"")), display_name)

    def select_serving_networks(self, *, int8: bool) -> dict[str, bytes]:
        """Return one ONNX file for each network, by network name. With `int8`, prefer the int8 form."""
        return {name: self.networks[key] for name, key in select_onnx_files(self.networks, int8=int8).items()}

    def build_manifest_with_hashes(self, version: int) -> Manifest:
        """Return a copy of the manifest with `version` and the hashes of the files."""
        hashes = {key: _compute_sha256(content) for key, content in self.networks.items()}
        return self.manifest.model_copy(update={"sha256": hashes, "version": version})

    def write(self, directory: Path) -> None:
        """Write the files and their manifest into `directory`, creating it if necessary."""
        directory.mkdir(parents=True, exist_ok=True)
        for key, content in self.networks.items():
            (directory / get_file_name(key)).write_bytes(content)
        self.build_manifest_with_hashes(self.manifest.version).write(directory)
