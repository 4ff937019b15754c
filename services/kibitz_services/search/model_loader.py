"""Loads the search service's models, with each network in this process, on Triton, or both."""

import functools
import time

from kibitz.adapters.onnx_runtime import open_partial_runtime
from kibitz.adapters.triton import TritonClient, TritonRuntime
from kibitz.games.contract import Game
from kibitz.models.card_model import Model
from kibitz.models.manifest import select_onnx_files
from kibitz.models.registry import create_model, get_signatures
from kibitz.storage.registry import ModelRegistry
from kibitz_services.runtime.placement_settings import PlacementSettings
from kibitz_services.search.placement import BYTES_PER_MB, HybridRuntime, is_placed_locally


class HybridModelLoader:
    """Loads a model once Triton has listed its part for `propagation_seconds`, so all replicas have it."""

    def __init__(
        self,
        registry: ModelRegistry,
        triton: TritonClient,
        settings: PlacementSettings,
        propagation_seconds: float,
    ) -> None:
        self._registry, self._triton, self._settings = registry, triton, settings
        self._propagation_seconds = propagation_seconds
        self._loaded_since: dict[str, float] = {}
        self.is_starting = True
        """While true, models load without waiting, as there is no previous model to serve."""

    def load_model(self, game: Game, version: str) -> Model | None:
        """Return the model `version`, or None if it is not ready on Triton yet."""
        manifest, store, settings = self._registry.get_manifest(version), self._registry.store, self._settings
        file_keys = select_onnx_files(manifest.get_file_keys(game), int8=True)
        file_sizes = {network: store.get_file_size(manifest, key) for network, key in file_keys.items()}
        triton_networks = {
            network
            for network, signature in get_signatures(game, manifest.architecture).items()
            if not is_placed_locally(settings, game.name, network, signature, file_sizes[network])
        }
        if not triton_networks:
            return self._registry.load_model(version)
        triton_runtime = TritonRuntime(self._triton, manifest)
        triton_names = {triton_runtime.model_names[network] for network in triton_networks}
        if not self.is_starting and not self._has_propagated(version, triton_names):
            return None
        local_networks = {
            network
            for network in file_keys
            if network not in triton_networks
            or file_sizes[network] <= settings.max_fallback_mb * BYTES_PER_MB
        }
        local_runtime = open_partial_runtime(
            game, manifest, local_networks, functools.partial(store.read_file, manifest)
        )
        runtime = HybridRuntime(
            local_runtime, triton_runtime, triton_networks, triton_networks & local_networks
        )
        return create_model(game, manifest, runtime)

    def _has_propagated(self, version: str, triton_names: set[str]) -> bool:
        if not triton_names <= self._triton.list_loaded_models():
            self._loaded_since.pop(version, None)
            return False
        now = time.monotonic()
        return now >= self._loaded_since.setdefault(version, now) + self._propagation_seconds
