"""Generates the Triton model configuration (`config.pbtxt`) of a network."""

from typing import Literal

import numpy as np
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb

from kibitz.adapters.triton_shapes import FixedShape
from kibitz.models.family import DYNAMIC_DIMENSION, Shape, Signature

MAX_BATCH_SIZE = 4096
WARM_UP_SHAPES = FixedShape(board_size=5, batch_size=1), FixedShape(board_size=5, batch_size=256)

Device = Literal["cpu", "gpu"]

_TRITON_DATA_TYPES = {
    np.uint8: pb.TYPE_UINT8,
    np.int8: pb.TYPE_INT8,
    np.int64: pb.TYPE_INT64,
    np.float32: pb.TYPE_FP32,
}


def _get_concrete_shape(shape: Shape, board_size: int) -> Shape:
    """A sole dynamic dimension indexes a board's moves: its points and the pass."""
    if shape == (DYNAMIC_DIMENSION,):
        return (board_size**2 + 1,)
    return tuple(board_size if length == DYNAMIC_DIMENSION else length for length in shape)


def build_model_config(
    name: str,
    signature: Signature,
    device: Device,
    instance_count: int,
    fixed_shape: FixedShape | None = None,
) -> str:
    """Return `config.pbtxt`. With `fixed_shape`, the model accepts only that shape, and is warmed up in it.

    Without dynamic batching, only the search service batches the rows.
    """
    inputs, outputs = signature.inputs, signature.outputs
    supports_batching = signature.supports_batching and fixed_shape is None
    config = pb.ModelConfig(
        name=name, backend="onnxruntime", max_batch_size=MAX_BATCH_SIZE if supports_batching else 0
    )
    config.instance_group.add(kind="KIND_GPU" if device == "gpu" else "KIND_CPU", count=instance_count)
    if supports_batching:
        config.dynamic_batching.SetInParent()  # no delay: it batches only calls that are already queued
    # By default every session starts a thread for each core of the node, on GPUs too.
    for parameter in ("intra_op_thread_count", "inter_op_thread_count"):
        config.parameters[parameter].string_value = "1"

    def get_dimensions(row_count: int, shape: Shape) -> list[int]:
        return [*shape] if supports_batching else [row_count, *shape]

    for tensor_name, (dtype, shape) in inputs.items():
        dimensions = get_dimensions(-1, shape)
        if fixed_shape:
            dimensions = [fixed_shape.batch_size, *_get_concrete_shape(shape, fixed_shape.board_size)]
        config.input.add(name=tensor_name, data_type=_TRITON_DATA_TYPES[dtype], dims=dimensions)
    for tensor_name, shape in outputs.items():
        config.output.add(name=tensor_name, data_type=pb.TYPE_FP32, dims=get_dimensions(-1, shape))
    for board_size, row_count in [fixed_shape] if fixed_shape else WARM_UP_SHAPES:
        zero_inputs = {
            tensor_name: {
                "data_type": _TRITON_DATA_TYPES[dtype],
                "dims": get_dimensions(row_count, _get_concrete_shape(shape, board_size)),
                "zero_data": True,
            }
            for tensor_name, (dtype, shape) in inputs.items()
        }
        config.model_warmup.add(
            name=f"{row_count} rows", batch_size=row_count if supports_batching else 1, inputs=zero_inputs
        )
    return text_format.MessageToString(config, use_short_repeated_primitives=True)
