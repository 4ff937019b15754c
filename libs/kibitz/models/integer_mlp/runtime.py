"""Quantizes a card model's float ONNX networks as it loads them, and runs them on `kernels`."""

from collections.abc import Mapping, Sequence

import numpy as np

from kibitz.arrays import Floats
from kibitz.internal.v1.onnx_weights_pb2 import OnnxModel
from kibitz.intrinsics import copy_aligned
from kibitz.models.architecture import NetworkSize
from kibitz.models.family import OnnxRuntimeFactory, Signature
from kibitz.models.integer_mlp import kernels
from kibitz.models.integer_mlp.simd import BLOCK_COLUMNS

MOVE_OUTPUT_SCALE = 0.25  # multiplies the weights that a policy's `move_output` layer produces
_DTYPES_BY_ONNX_TYPE: dict[int, type[np.floating]] = {1: np.float32, 10: np.float16}


class UnsupportedNetworkError(Exception):
    """An ONNX file does not have the finite weights of a residual MLP of the expected size."""


def _pad_to_blocks(array: Floats, axis_count: int) -> Floats:
    """Pad the first `axis_count` axes with zeros, to multiples of BLOCK_COLUMNS."""
    return np.pad(
        array, [(0, -size % BLOCK_COLUMNS * (axis < axis_count)) for axis, size in enumerate(array.shape)]
    )


def _quantize_input_layer(weights: Floats) -> tuple[kernels.InputWeights, Floats]:
    """Scale each output of `weights`, (outputs, features), so that no sum of its weights overflows int16."""
    weights = _pad_to_blocks(weights, 1)
    max_sums = np.maximum(weights.clip(min=0).sum(axis=1), -weights.clip(max=0).sum(axis=1))
    max_quantized_sum = np.iinfo(np.int16).max - weights.shape[1]  # rounding adds less than 1 to each weight
    scales = (max_sums + np.float32(1e-20)) / max_quantized_sum
    return copy_aligned(np.rint(weights.T / scales), np.int16).ravel(), scales


def _quantize_rows(weights: Floats) -> tuple[Floats, Floats]:
    """Return `weights`, (outputs, inputs), as integers in the range of int8, and each output's scale."""
    scales = (np.abs(weights).max(axis=1) + np.float32(1e-20)) / kernels.MAX_WEIGHT
    return np.rint(weights / scales[:, None]), scales


def _quantize_dense_layers(layers: Sequence[Floats]) -> tuple[kernels.DenseWeights, Floats]:
    """Concatenate the outputs of `layers`, each (outputs, inputs), in the layout of `simd`."""
    weights, scales = _quantize_rows(np.concatenate([_pad_to_blocks(layer, 2) for layer in layers]))
    blocks = weights.reshape(len(weights) // BLOCK_COLUMNS, BLOCK_COLUMNS, -1, 2)
    return copy_aligned(blocks.transpose(0, 2, 1, 3), np.int8).ravel(), scales


class IntegerNetwork:
    """A policy or value network. Its weights have the names of the torch module's `state_dict`."""

    def __init__(self, content: bytes, signature: Signature, size: NetworkSize) -> None:
        """Raise UnsupportedNetworkError unless the ONNX file `content` matches `signature` and `size`."""
        if size.width > kernels.MAX_WIDTH:
            raise UnsupportedNetworkError(f"width {size.width}")
        tensors = {tensor.name: tensor for tensor in OnnxModel.FromString(content).graph.initializers}

        def read_tensor(name: str, *shape: int) -> Floats:
            tensor = tensors.get(name)
            if tensor is None or tuple(tensor.dims) != shape or tensor.data_type not in _DTYPES_BY_ONNX_TYPE:
                raise UnsupportedNetworkError(name)
            values = np.frombuffer(tensor.raw_data, _DTYPES_BY_ONNX_TYPE[tensor.data_type])
            if values.size != np.prod(shape) or not np.isfinite(values).all():
                raise UnsupportedNetworkError(name)
            return values.astype(np.float32).reshape(shape)

        input_widths = {name: shape[0] for name, (_, shape) in signature.inputs.items() if shape}
        self._is_policy, self._block_count = "moves" in input_widths, size.blocks
        layer_widths = {
            f"trunk.{block + 1}.{side}": size.width
            for block in range(size.blocks)
            for side in ("inner", "outer")
        }
        if self._is_policy:
            (self._output_width,) = signature.outputs["beliefs"]
            head_width = size.move_head_width
            layer_widths |= {"move_bias": head_width, "move_output": head_width, "belief": self._output_width}
            self._move_layer = _quantize_input_layer(
                read_tensor("move_input.weight", head_width, input_widths["moves"])
            )
        else:
            (self._output_width,) = signature.outputs["outcomes"]
            layer_widths["outcome"] = self._output_width
        input_weights = read_tensor(
            "trunk.0.weight", size.width, input_widths["views" if self._is_policy else "states"]
        )
        layers, biases = [], [read_tensor("trunk.0.bias", size.width)]
        for name, width in layer_widths.items():
            gain = np.float32(MOVE_OUTPUT_SCALE if name == "move_output" else 1)
            layers.append(gain * read_tensor(f"{name}.weight", width, size.width))
            biases.append(gain * read_tensor(f"{name}.bias", width))
        # The last layer has outliers, so further outputs compute its rounding error, which `run` adds back.
        rounded_weights, scales = _quantize_rows(layers[-1])
        layers[-1] = np.concatenate((layers[-1], layers[-1] - rounded_weights * scales[:, None]))
        biases[-1] = np.pad(biases[-1], (0, self._output_width))
        self._trunk = (
            *_quantize_input_layer(input_weights),
            *_quantize_dense_layers(layers),
            np.concatenate([_pad_to_blocks(layer_biases, 1) for layer_biases in biases]),
        )

    def run(self, inputs: Mapping[str, np.ndarray]) -> list[Floats]:
        """Return the outputs of the signature. `inputs` must come from the game's encoder."""
        if not self._is_policy:
            outputs = kernels.run_trunk(inputs["states"], *self._trunk, self._block_count)
            return [self._compute_corrected_outputs(outputs, 0)]
        head_outputs = kernels.run_trunk(inputs["views"], *self._trunk, self._block_count)
        logits = kernels.run_move_head(inputs["moves"], inputs["owners"], head_outputs, *self._move_layer)
        return [logits, self._compute_corrected_outputs(head_outputs, 2 * len(self._move_layer[1]))]

    def _compute_corrected_outputs(self, outputs: Floats, start: int) -> Floats:
        correction_start = start + self._output_width
        return (
            outputs[:, start:correction_start]
            + outputs[:, correction_start : correction_start + self._output_width]
        )


class IntegerRuntime:
    """A `Runtime` for those of a card model's networks that are in `files`, as float ONNX files by name."""

    def __init__(
        self,
        signatures: Mapping[str, Signature],
        sizes: Mapping[str, NetworkSize],
        files: Mapping[str, bytes],
        create_onnx_runtime: OnnxRuntimeFactory,
    ) -> None:
        self._networks: dict[str, IntegerNetwork] = {}
        unsupported_files = {}
        for name in signatures.keys() & files.keys():
            try:
                self._networks[name] = IntegerNetwork(files[name], signatures[name], sizes[name])
            except UnsupportedNetworkError:  # such as a network that another tool exported
                unsupported_files[name] = files[name]
        self._onnx_runtime = create_onnx_runtime(unsupported_files)

    def run(self, network: str, inputs: dict[str, np.ndarray]) -> list[Floats]:
        if network in self._networks:
            return self._networks[network].run(inputs)
        return self._onnx_runtime.run(network, inputs)
