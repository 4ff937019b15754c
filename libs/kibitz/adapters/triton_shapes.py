"""Fixed input shapes for board networks on GPUs.

ONNX Runtime's CUDA provider plans every convolution again whenever a session's input shape differs from the
previous call's. So each shape gets a Triton model of its own, and batches are padded to fit one.
"""

import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from kibitz.arrays import Floats
from kibitz.models.family import DYNAMIC_DIMENSION, Signature


class FixedShape(NamedTuple):
    board_size: int
    batch_size: int

    def format_model_name(self, base_name: str) -> str:
        """Return the name of the Triton model that runs the network of `base_name` in this shape."""
        return f"{base_name}_size{self.board_size}_rows{self.batch_size}"


def parse_fixed_shapes(base_name: str, model_names: Iterable[str]) -> list[FixedShape]:
    """Return the shapes in which `model_names` offer the network of `base_name`."""
    matches = (re.fullmatch(rf"{re.escape(base_name)}_size(\d+)_rows(\d+)", name) for name in model_names)
    return [FixedShape(int(match[1]), int(match[2])) for match in matches if match]


def is_convolutional(signature: Signature) -> bool:
    """Return whether the network reads images: an input whose rows have several dimensions."""
    return any(len(shape) > 1 for _, shape in signature.inputs.values())


def get_board_input_name(signature: Signature) -> str | None:
    """Return the input whose rows are (board size, board size, planes), if there is one."""
    board_dimensions = (DYNAMIC_DIMENSION, DYNAMIC_DIMENSION)
    return next(
        (name for name, (_, shape) in signature.inputs.items() if shape[:2] == board_dimensions), None
    )


def run_in_fixed_shapes(
    run: Callable[[FixedShape, dict[str, np.ndarray]], list[Floats]],
    shapes: Collection[FixedShape],
    inputs: dict[str, np.ndarray],
) -> list[Floats]:
    """Return the outputs for `inputs`, split and padded to `shapes`, which all have their board size."""
    row_count, start, chunk_outputs = len(next(iter(inputs.values()))), 0, []
    while start < row_count:
        shape = min([shape for shape in shapes if shape.batch_size >= row_count - start] or [max(shapes)])
        # The last row is the padding: a row of zeros has no board, and can make a network divide by zero.
        row_indices = np.arange(start, start + shape.batch_size).clip(max=row_count - 1)
        chunk_outputs.append(run(shape, {name: array[row_indices] for name, array in inputs.items()}))
        start += shape.batch_size
    return [np.concatenate(chunks)[:row_count] for chunks in zip(*chunk_outputs, strict=True)]
