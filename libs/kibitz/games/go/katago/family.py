"""The model family of imported KataGo networks."""

from collections.abc import Mapping

import numpy as np

from kibitz.arrays import Floats
from kibitz.games.contract import Game
from kibitz.games.go.katago.int16.runtime import Int16Backend, is_int16_faster
from kibitz.games.go.katago.model import KataGoModel
from kibitz.games.go.katago.reader import read_network
from kibitz.games.go.kernels import katago_features
from kibitz.games.go.model import MIXTURE_SIGNATURES
from kibitz.models.architecture import Architecture
from kibitz.models.card_model import Model, Runtime
from kibitz.models.family import DYNAMIC_DIMENSION, ModelFamily, NativeBackend, OnnxRuntimeFactory, Signature

ORIGINAL_FILE_NAME = "original.bin.gz"
"""The imported file, which a model stores with its ONNX networks."""

KATAGO_SIGNATURE = Signature(
    {
        "planes": (np.uint8, (DYNAMIC_DIMENSION, DYNAMIC_DIMENSION, katago_features.PLANE_COUNT)),
        "facts": (np.float32, (katago_features.GLOBAL_FEATURE_COUNT,)),  # the global features
    },
    {"logits": (DYNAMIC_DIMENSION,), "ownership": (DYNAMIC_DIMENSION,), "scores": (4,)},
)


class Int16Runtime:
    """Runs the KataGo network on `Int16Backend`, and the expert and the gate on `onnx_runtime`."""

    def __init__(self, files: Mapping[str, bytes], onnx_runtime: Runtime) -> None:
        self._backend = Int16Backend(read_network(files[ORIGINAL_FILE_NAME], ORIGINAL_FILE_NAME))
        self._onnx_runtime = onnx_runtime

    def run(self, network: str, inputs: dict[str, np.ndarray]) -> list[Floats]:
        if network == "katago":
            return self._backend.run(inputs["planes"], inputs["facts"])
        return self._onnx_runtime.run(network, inputs)


def _create_int16_runtime(files: Mapping[str, bytes], create_onnx_runtime: OnnxRuntimeFactory) -> Runtime:
    return Int16Runtime(files, create_onnx_runtime({name: files[name] for name in MIXTURE_SIGNATURES}))


class KataGoFamily(ModelFamily):
    """A KataGo network, with the bundled model's expert and gate."""

    kinds = ("katago",)
    extra_files = (ORIGINAL_FILE_NAME,)
    importer = "kibitz.games.go.katago.export.importer:import_network"

    def get_feature_version(self, game: Game) -> int:
        return katago_features.FEATURE_VERSION

    def get_signatures(self, game: Game, architecture: Architecture) -> dict[str, Signature]:
        return {"katago": KATAGO_SIGNATURE} | MIXTURE_SIGNATURES

    def create_model(self, game: Game, name: str, architecture: Architecture, runtime: Runtime) -> Model:
        return KataGoModel(game, name, runtime, architecture=architecture)

    def get_native_backend(self, game: Game, architecture: Architecture) -> NativeBackend | None:
        if not is_int16_faster():
            return None
        return NativeBackend((ORIGINAL_FILE_NAME, *MIXTURE_SIGNATURES), _create_int16_runtime)
