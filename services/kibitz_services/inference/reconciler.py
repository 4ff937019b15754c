"""Writes the registry's models to one Triton's model repository, and loads and unloads them."""

import logging
import shutil
import time
from pathlib import Path

from kibitz.adapters.triton import TRITON_MODEL_NAME_PREFIX, TritonClient
from kibitz.errors import KibitzError, ModelError
from kibitz.games.contract import Game
from kibitz.games.registry import GAMES
from kibitz.storage.registry import ModelRegistry
from kibitz_services.inference.layout import list_triton_models
from kibitz_services.runtime.observability import metrics
from kibitz_services.runtime.settings import Settings

UNLOAD_DELAY_SECONDS = 60  # an unused model stays loaded this long, while the search service switches

log = logging.getLogger(__name__)


class Reconciler:
    """Keeps each game's live, canary and offered models and its rollback target loaded in Triton."""

    def __init__(
        self, registry: ModelRegistry, triton: TritonClient, repository: Path, settings: Settings
    ) -> None:
        self._registry, self._triton, self._repository = registry, triton, repository
        self._settings = settings
        self.is_loaded = False
        """Whether Triton has loaded the live models. It stays True if a newly promoted one fails to load."""
        self._desired_models: dict[str, list[str]] = {}  # Triton model names by registry name
        self._live_versions: list[str] = []
        self._invalid_versions: set[str] = set()  # corrupt or incompatible, so retried only if live
        self._unused_since: dict[str, float] = {}

    def reconcile(self) -> None:
        """Run every step despite errors, then raise the first one.

        A restarted Triton therefore gets its models even while the database is down.
        """
        errors: list[KibitzError] = []
        try:
            self._write_desired_models(errors)
        except KibitzError as error:
            errors.append(error)
        has_all_desired_models = not errors
        try:
            loaded_models = self._triton.list_loaded_models()
        except KibitzError:
            self.is_loaded = False
            raise
        self.is_loaded &= bool(loaded_models)  # no loaded model means that Triton has restarted
        desired_models = [model for models in self._desired_models.values() for model in models]
        for model in desired_models:
            try:
                if model not in loaded_models:
                    self._triton.load_model(model)
                    loaded_models.add(model)
                    log.info("loaded a model", extra={"model": model})
            except KibitzError as error:
                errors.append(error)
        metrics.MODELS_NOT_LOADED.set(len(set(desired_models) - loaded_models))
        has_live_models = all(
            loaded_models.issuperset(self._desired_models.get(name, [""])) for name in self._live_versions
        )
        self.is_loaded = bool(loaded_models) and (self.is_loaded or has_live_models)
        # Until a live model is loaded, the search service keeps using its predecessor.
        if has_all_desired_models and has_live_models:
            try:
                self._remove_unused_models(set(desired_models), loaded_models)
            except KibitzError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _write_desired_models(self, errors: list[KibitzError]) -> None:
        games: dict[str, Game] = {}
        live_versions = []
        deployments = self._registry.get_deployments()
        for game in GAMES.values():
            deployment = deployments[game.name]
            rollback_target = self._registry.get_rollback_target(game.name)
            names = (
                deployment.live,
                *{deployment.canary, *deployment.offered, rollback_target} - self._invalid_versions,
            )
            games |= {name: game for name in names if name}
            live_versions.append(deployment.live)
        self._live_versions = live_versions
        self._desired_models = {
            name: models
            for name, models in self._desired_models.items()
            if name in games and all((self._repository / model).is_dir() for model in models)
        }
        for name, game in games.items():
            try:
                self._desired_models[name] = self._desired_models.get(name) or self._write_model(game, name)
            except KibitzError as error:
                errors.append(error)
                if isinstance(error, ModelError):
                    self._invalid_versions.add(name)

    def _write_model(self, game: Game, name: str) -> list[str]:
        manifest = self._registry.get_manifest(name)
        models = list_triton_models(game, manifest, self._settings)
        downloaded_paths: dict[str, Path] = {}  # by file key
        try:
            for model in models:
                directory = self._repository / model.name
                (directory / "1").mkdir(parents=True, exist_ok=True)
                path = directory / "1" / "model.onnx"
                if model.file_key in downloaded_paths:
                    path.unlink(missing_ok=True)
                    path.hardlink_to(downloaded_paths[model.file_key])
                else:
                    self._registry.store.download_file(manifest, model.file_key, path)
                    downloaded_paths[model.file_key] = path
                (directory / "config.pbtxt").write_text(model.config)
        except OSError as error:
            raise KibitzError(f"cannot write to {self._repository}: {error.strerror}") from None
        return [model.name for model in models]

    def _remove_unused_models(self, desired_models: set[str], loaded_models: set[str]) -> None:
        stored_models = {
            directory.name for directory in self._repository.glob(f"{TRITON_MODEL_NAME_PREFIX}*")
        }
        now = time.monotonic()
        self._unused_since = {
            model: self._unused_since.get(model, now) for model in stored_models - desired_models
        }
        for model, unused_since in self._unused_since.items():
            if now >= unused_since + UNLOAD_DELAY_SECONDS:
                if model in loaded_models:
                    self._triton.unload_model(model)
                shutil.rmtree(self._repository / model)
                log.info("removed a model", extra={"model": model})
