"""Lists the Triton models that serve one model of the registry."""

import itertools
from typing import NamedTuple

from kibitz.adapters.triton import get_triton_model_names
from kibitz.adapters.triton_shapes import FixedShape, get_board_input_name, is_convolutional
from kibitz.games.contract import Game
from kibitz.models.manifest import Manifest, select_onnx_files
from kibitz.models.registry import get_signatures
from kibitz_services.inference.config import Device, build_model_config
from kibitz_services.runtime.settings import Settings

DEFAULT_GPU_BOARD_SIZES = (9, 13, 19)


class TritonModel(NamedTuple):
    name: str
    file_key: str
    config: str
    """The text of `config.pbtxt`."""


def _get_fixed_shapes(settings: Settings) -> list[FixedShape]:
    default_sizes = DEFAULT_GPU_BOARD_SIZES if settings.triton_device == "gpu" else ()
    board_sizes = default_sizes if settings.triton_board_sizes is None else settings.triton_board_sizes
    return sorted(itertools.starmap(FixedShape, itertools.product(board_sizes, settings.triton_batch_sizes)))


def list_triton_models(game: Game, manifest: Manifest, settings: Settings) -> list[TritonModel]:
    """Return the models in loading order: a network's fixed shapes precede its model for any shape.

    A convolutional network runs on a GPU only in fixed shapes. Only a family's first network, which is the
    one that search calls repeatedly, gets them, as each shape holds a copy of the weights.
    """
    base_names, signatures = get_triton_model_names(manifest), get_signatures(game, manifest.architecture)

    def create_model(network: str, device: Device, shape: FixedShape | None = None) -> TritonModel:
        name = shape.format_model_name(base_names[network]) if shape else base_names[network]
        file_key = select_onnx_files(manifest.get_file_keys(game), int8=device == "cpu")[network]
        config = build_model_config(name, signatures[network], device, settings.triton_instances, shape)
        return TritonModel(name, file_key, config)

    first_network = next(iter(signatures))
    shapes = _get_fixed_shapes(settings) if get_board_input_name(signatures[first_network]) else []
    return [create_model(first_network, settings.triton_device, shape) for shape in shapes] + [
        create_model(network, "cpu" if is_convolutional(signature) else settings.triton_device)
        for network, signature in signatures.items()
    ]
