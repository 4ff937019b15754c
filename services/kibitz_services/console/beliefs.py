"""The live model's beliefs in a reviewed position, such as the hidden hands or the ownership of points."""

import functools
import threading
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from kibitz.adapters.onnx_runtime import open_partial_runtime
from kibitz.arrays import Floats
from kibitz.games.contract import Game, Views
from kibitz.games.registry import GAMES
from kibitz.models.card_model import Model, Runtime
from kibitz.models.manifest import Manifest
from kibitz.models.registry import create_model
from kibitz.storage.model_store import ModelStore
from kibitz.storage.registry import ModelRegistry
from kibitz_services.console.replays import parse_record_document
from kibitz_services.console.requests import parse_request
from kibitz_services.games.console import ConsoleRequest, Json


class _BeliefRequest(ConsoleRequest):
    record: Json
    ply: NonNegativeInt


class _LazyRuntime:
    """Loads each network on its first use. Not thread-safe."""

    def __init__(self, game: Game, manifest: Manifest, store: ModelStore) -> None:
        self._game, self._manifest, self._store = game, manifest, store
        self._runtimes: dict[str, Runtime] = {}

    def run(self, network: str, inputs: dict[str, np.ndarray]) -> list[Floats]:
        if network not in self._runtimes:
            read_file = functools.partial(self._store.read_file, self._manifest)
            self._runtimes[network] = open_partial_runtime(self._game, self._manifest, [network], read_file)
        return self._runtimes[network].run(network, inputs)


class BeliefPredictor:
    """Runs the model in this process, as the public API does not return beliefs."""

    def __init__(self, registry: ModelRegistry) -> None:
        self._registry = registry
        self._live_models: dict[str, Model] = {}
        # Concurrent calls would otherwise each load a copy of the network.
        self._locks = {game_name: threading.Lock() for game_name in GAMES}

    def _get_live_model(self, game: Game) -> Model:
        live_name = self._registry.get_deployment(game.name).live
        if game.name not in self._live_models or self._live_models[game.name].name != live_name:
            manifest = self._registry.get_manifest(live_name)
            runtime = _LazyRuntime(game, manifest, self._registry.store)
            self._live_models[game.name] = create_model(game, manifest, runtime)
        return self._live_models[game.name]

    def _infer_beliefs(self, game: Game, view: Views) -> Floats | None:
        with self._locks[game.name]:
            beliefs = self._get_live_model(game).score_moves(view).beliefs
        return None if beliefs is None else beliefs[0]

    def predict_beliefs(self, document: Any) -> Json:
        """Return the beliefs after `document["ply"]` moves of `document["record"]`, in the game's format."""
        request = parse_request(_BeliefRequest, document)
        adapter, replay = parse_record_document(request.record)
        return adapter.predict_beliefs(
            replay, request.ply, functools.partial(self._infer_beliefs, adapter.game)
        )
