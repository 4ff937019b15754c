"""Runs a model's networks in this process, on the calling thread."""

import functools
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import onnxruntime

from kibitz.arrays import Floats
from kibitz.errors import ModelError
from kibitz.games.contract import Game
from kibitz.models.architecture import Architecture
from kibitz.models.card_model import Model, Runtime
from kibitz.models.manifest import INT8_SUFFIX, Manifest, ModelFiles, select_onnx_files
from kibitz.models.registry import create_model, get_model_family, get_signatures

SMOKE_TEST_DEAL_COUNT = 16


def open_session(
    network: bytes, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    """Return a single-threaded CPU session for the serialized ONNX model `network`."""
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the networks are too small to benefit from more
    options.enable_mem_pattern = False  # it plans per input shape, and shapes rarely repeat
    return onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])


class OnnxRuntime:
    """A `Runtime` with one ONNX Runtime session for each of `networks`."""

    def __init__(self, game: Game, architecture: Architecture, networks: dict[str, bytes]) -> None:
        self._output_names = {
            name: list(signature.outputs) for name, signature in get_signatures(game, architecture).items()
        }
        self._sessions = {name: open_session(content) for name, content in networks.items()}

    def run(self, network: str, inputs: dict[str, np.ndarray]) -> list[Floats]:
        outputs: list[Floats] = self._sessions[network].run(self._output_names[network], inputs)
        return outputs


def select_fastest_files(game: Game, manifest: Manifest) -> list[str]:
    """Return the keys of the files that `open_model` needs for the fastest precision on this CPU."""
    if backend := get_model_family(game, manifest.architecture).get_native_backend(
        game, manifest.architecture
    ):
        return list(backend.file_keys)
    return list(select_onnx_files(manifest.get_file_keys(game), int8=True).values())


def open_model(game: Game, files: ModelFiles, *, int8: bool = True) -> Model:
    """Create a model from `files`: in float32, or with `int8` in the fastest precision that they include."""
    architecture = files.manifest.architecture
    backend = get_model_family(game, architecture).get_native_backend(game, architecture) if int8 else None
    if backend and files.networks.keys() >= set(backend.file_keys):
        runtime = backend.create_runtime(files.networks, functools.partial(OnnxRuntime, game, architecture))
    else:
        runtime = OnnxRuntime(game, architecture, files.select_serving_networks(int8=int8))
    return create_model(game, files.manifest, runtime)


def open_partial_runtime(
    game: Game, manifest: Manifest, networks: Collection[str], read_file: Callable[[str], bytes]
) -> Runtime:
    """Return the fastest runtime for only some `networks` of a model. `read_file` takes a file key."""
    architecture = manifest.architecture
    create_runtime = functools.partial(OnnxRuntime, game, architecture)
    backend = get_model_family(game, architecture).get_native_backend(game, architecture)
    if backend and backend.file_keys == tuple(get_signatures(game, architecture)):
        return backend.create_runtime({name: read_file(name) for name in networks}, create_runtime)
    file_keys = select_onnx_files(manifest.get_file_keys(game), int8=True)
    return create_runtime({name: read_file(file_keys[name]) for name in networks})


def load_model(game: Game, model_directory: Path | None = None) -> Model:
    """Load the model in `model_directory`, or by default the bundled model of `game`."""
    return open_model(game, ModelFiles.read(game, model_directory))


def load_and_validate_model(game: Game, files: ModelFiles, display_name: str) -> Model:
    """Open a model, and raise ModelError unless its outputs are finite for some initial positions."""
    states = game.create_initial_states(SMOKE_TEST_DEAL_COUNT, np.random.default_rng(0))
    try:
        model = open_model(game, files)
        outputs = model.run_smoke_test(states)
        # Triton serves the ONNX files in either precision, even if this process has a native backend.
        has_int8_files = any(name + INT8_SUFFIX in files.networks for name in files.networks)
        for int8 in (True, False) if has_int8_files else (True,):
            runtime = OnnxRuntime(game, files.manifest.architecture, files.select_serving_networks(int8=int8))
            outputs += create_model(game, files.manifest, runtime).run_smoke_test(states)
    except Exception as error:  # ONNX Runtime's errors have no common base class
        raise ModelError(f"{display_name} does not run: {str(error).splitlines()[0]}") from None
    if not all(output is None or np.isfinite(output).all() for output in outputs):
        raise ModelError(f"{display_name} returned outputs that are not finite")
    return model
