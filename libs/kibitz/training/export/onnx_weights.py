"""Reads and rewrites the weights of an exported ONNX graph, whose initializers have `state_dict` names."""

import numpy as np
import onnx
import torch
from onnx.numpy_helper import from_array, to_array
from torch import Tensor, nn


def _get_exported_weights(network: nn.Module) -> dict[str, Tensor]:
    """Inference does not use batch normalization's step counter, so the exporter omits it."""
    return {key: tensor for key, tensor in network.state_dict().items() if "num_batches_tracked" not in key}


def load_weights(network: nn.Module, content: bytes) -> None:
    """Copy the weights of the ONNX file `content` into `network`."""
    initializers = {tensor.name: tensor for tensor in onnx.load_from_string(content).graph.initializer}
    network.load_state_dict(
        {key: torch.tensor(to_array(initializers[key])) for key in _get_exported_weights(network)}
    )


def replace_weights(content: bytes, network: nn.Module) -> bytes | None:
    """Return the ONNX file `content` with the weights of `network`, which keep the file's dtypes.

    Returns None unless the file has an initializer of the same name and shape for each weight, and no
    other layer.
    """
    model = onnx.load_from_string(content)
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    weights_by_key = _get_exported_weights(network)
    if any(name.endswith(".weight") and name not in weights_by_key for name in initializers):
        return None
    for key, weights in weights_by_key.items():
        initializer = initializers.get(key)
        if initializer is None or tuple(initializer.dims) != weights.shape:
            return None
        dtype = onnx.helper.tensor_dtype_to_np_dtype(initializer.data_type)
        initializer.CopyFrom(from_array(weights.numpy().astype(dtype), key))
    return bytes(model.SerializeToString())


def convert_weights_to_float16(content: bytes) -> bytes:
    """Return the ONNX file `content` with its matrices stored in float16. It still computes in float32."""
    model = onnx.load_from_string(content)
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 2 and tensor.data_type == onnx.TensorProto.FLOAT:
            name, cast_name = tensor.name, f"{tensor.name}.float"
            tensor.CopyFrom(from_array(to_array(tensor).astype(np.float16), name))
            for node in model.graph.node:
                node.input[:] = [cast_name if input_name == name else input_name for input_name in node.input]
            cast_node = onnx.helper.make_node("Cast", [name], [cast_name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast_node)
    model.graph.ClearField("value_info")
    return bytes(model.SerializeToString())
