"""Quantizes Go's board network to int8, for faster inference on a CPU."""

import copy
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.numpy_helper import from_array, to_array
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from kibitz.adapters.onnx_runtime import OnnxRuntime, open_session
from kibitz.arrays import Bytes
from kibitz.games.contract import Views
from kibitz.games.go.calibration import generate_positions, measure_quantization_error
from kibitz.games.go.game import GO
from kibitz.games.go.kernels.board import view_as_boards
from kibitz.games.go.kernels.features import (
    FEATURE_SCALE,
    SYMMETRY_COUNT,
    encode_planes,
    get_cell_permutations,
)
from kibitz.games.go.model import GoModel
from kibitz.models.architecture import Architecture

CALIBRATION_GAMES_BY_SIZE = {9: 6, 19: 2}
RIDGE_COEFFICIENT = 1e-3


def _open_board_model(content: bytes) -> GoModel:
    return GoModel(GO, "", OnnxRuntime(GO, Architecture(), {"board": content}))


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: list[Bytes]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> dict[str, Bytes] | None:
        return next(({"planes": planes} for planes in self._batches), None)


def _get_output_convolution(model: onnx.ModelProto) -> onnx.NodeProto:
    return [node for node in model.graph.node if node.op_type == "Conv"][-1]


def _collect_activations(model: onnx.ModelProto, tensor_name: str, batches: list[Bytes]) -> np.ndarray:
    """Return an intermediate tensor over all `batches`, with shape (intersections, channels)."""
    instrumented_model = copy.deepcopy(model)
    instrumented_model.graph.output.add(name=tensor_name)
    session = open_session(instrumented_model.SerializeToString())
    images = (session.run([tensor_name], {"planes": planes})[0] for planes in batches)
    return np.concatenate([np.moveaxis(image, 1, 3).reshape(-1, image.shape[1]) for image in images])


def _refit_output_layer(
    int8_model: onnx.ModelProto, float_model: onnx.ModelProto, batches: list[Bytes]
) -> None:
    """Fit the last layer of `int8_model` to the outputs of `float_model`, by ridge regression.

    Otherwise the rounding errors of all intersections add up to whole points of score.
    """
    output_layer = _get_output_convolution(int8_model)
    inputs = _collect_activations(int8_model, output_layer.input[0], batches).astype(float)
    targets = _collect_activations(float_model, _get_output_convolution(float_model).output[0], batches)
    initializers = {tensor.name: tensor for tensor in int8_model.graph.initializer}
    weights, biases = (initializers[name] for name in output_layer.input[1:])
    parameters = np.vstack((to_array(weights)[:, :, 0, 0].T, to_array(biases)))
    inputs = np.hstack((inputs, np.ones((len(inputs), 1))))
    ridge = RIDGE_COEFFICIENT * len(inputs) * np.eye(len(parameters))
    correction = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ (targets - inputs @ parameters))
    fitted_parameters = (parameters + correction).astype(np.float32)
    weights.CopyFrom(from_array(fitted_parameters[:-1].T[:, :, None, None], weights.name))
    biases.CopyFrom(from_array(fitted_parameters[-1], biases.name))


def _quantize_trunk(content: bytes, batches: list[Bytes]) -> bytes:
    """Quantize the ONNX file `content` up to its last convolution, with `batches` as calibration data."""
    with tempfile.TemporaryDirectory() as directory:
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(float_path)
        open_session(content, options)
        float_model = onnx.load(float_path)
        add_pre_process_metadata(float_model)  # otherwise the quantizer warns that it was not optimized
        onnx.save(float_model, float_path)
        nodes = float_model.graph.node
        first_index, *_, last_index = (index for index, node in enumerate(nodes) if node.op_type == "Conv")
        lossless_input = {
            "scale": np.array(1 / FEATURE_SCALE, np.float32),
            "zero_point": np.array(0, np.uint8),
        }
        quantization.quantize_static(
            float_path,
            int8_path,
            _CalibrationReader(batches),
            op_types_to_quantize=["Conv", "Add", "Relu"],
            nodes_to_exclude=[node.name for node in nodes[last_index:]],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": {nodes[first_index].input[0]: [lossless_input]}},
        )
        int8_model = onnx.load(int8_path)
    _refit_output_layer(int8_model, float_model, batches)
    return bytes(int8_model.SerializeToString())


def quantize_board_network(content: bytes) -> bytes | None:
    """Return the int8 form of the ONNX file `content`, or None if its error is too large.

    Of some self-play positions, the even ones calibrate it, and the odd ones measure the error.
    """
    states_by_size, batches = (
        list(generate_positions(_open_board_model(content), CALIBRATION_GAMES_BY_SIZE)),
        [],
    )
    for states in states_by_size:
        boards = view_as_boards(states[: len(states) // 2 * 2 : 2])
        symmetries = np.arange(len(boards)) % SYMMETRY_COUNT
        batches.append(encode_planes(boards, get_cell_permutations(boards["size"].item(0)), symmetries))
    quantized = _quantize_trunk(content, batches)
    test_views = Views(np.concatenate([states[1::2] for states in states_by_size]))
    error = measure_quantization_error(_open_board_model(content), _open_board_model(quantized), test_views)
    return quantized if error.is_acceptable else None
