"""Exports a KataGo network as an ONNX graph whose residual blocks convolve in int8.

Each channel has its own quantization scale, which is folded into the weights. The residual stream and the
heads stay in float32.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from kibitz.adapters.onnx_runtime import open_session
from kibitz.arrays import Floats
from kibitz.games.go.katago.export.float_graph import FloatGraphBackend
from kibitz.games.go.katago.network import Activation, ConvLayer, Network
from kibitz.training.export.graph_writer import MICROSOFT_DOMAIN, SymbolicTensor

OUTPUT_HEADROOM = 1.1  # the quantized range of an output, relative to its calibrated range
CENTER_ZERO_POINT, MAX_QUANTIZED_WEIGHT = 128, 127
EQUALIZATION_STRENGTH = 0.4  # from 0, which favors the inputs' precision, to 1, which favors the weights'
HESSIAN_DAMPING = 0.01
ADJACENT_POINT_CORRELATION = 0.5  # assumed, between the inputs at adjacent points
INPUT_ZERO_POINTS = {Activation.RELU: 0, Activation.MISH: 16, Activation.IDENTITY: CENTER_ZERO_POINT}
MIN_SCALE_FRACTION = 0.02  # of the largest channel's scale, for channels that are rarely active
_UNIT_SCALE, _SAMPLE_AXIS = np.float32(1), np.array([0])


class ActivationStats(NamedTuple):
    """Calibration statistics for each channel of one convolution."""

    input_max: Floats
    input_min: Floats
    input_mean: Floats
    input_second_moments: Floats
    """The mean product of each pair of input channels."""
    output_max: Floats
    output_min: Floats


_BATCH_REDUCERS = (np.max, np.min, np.mean, np.mean, np.max, np.min)  # for each field of ActivationStats


class _CalibrationBackend(FloatGraphBackend):
    """Adds each convolution's `ActivationStats` to the graph's outputs."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.output_names: dict[ConvLayer, list[str | None]] = {}

    def _reduce_samples(self, samples: SymbolicTensor, *operators: str) -> list[SymbolicTensor]:
        return [self.add_node(operator, samples, _SAMPLE_AXIS, keepdims=0) for operator in operators]

    def apply_conv(self, tensor: SymbolicTensor, layer: ConvLayer) -> SymbolicTensor:
        inputs = self.apply_norm(tensor, layer.norm)
        outputs = self._convolve(inputs, layer.weights)
        input_samples = self.add_node("Flatten", inputs, axis=3)
        output_samples = self.add_node("Flatten", outputs, axis=3)
        sample_count = self.add_node(
            "Cast", self.add_node("Shape", input_samples, end=1), to=ir.DataType.FLOAT
        )
        statistics = [
            *self._reduce_samples(input_samples, "ReduceMax", "ReduceMin", "ReduceMean"),
            self.add_node("Div", self.add_node("Gemm", input_samples, input_samples, transA=1), sample_count),
            *self._reduce_samples(output_samples, "ReduceMax", "ReduceMin"),
        ]
        self.output_names[layer] = [statistic.value.name for statistic in statistics]
        self.graph.outputs.extend([statistic.value for statistic in statistics])
        return outputs


def calibrate_network(
    network: Network, input_batches: Iterable[dict[str, np.ndarray]]
) -> dict[ConvLayer, ActivationStats]:
    """Run `network` on `input_batches`, and return the statistics of each convolution in its blocks."""
    backend = _CalibrationBackend(network)
    session = open_session(backend.export_model())
    names = [name for layer_names in backend.output_names.values() for name in layer_names]
    batches_by_output = zip(*(session.run(names, inputs) for inputs in input_batches), strict=True)
    stats_by_layer = {
        layer: ActivationStats(*(reducer(next(batches_by_output), axis=0) for reducer in _BATCH_REDUCERS))
        for layer in backend.output_names
    }
    del stats_by_layer[network.head_conv]
    return stats_by_layer


def _clip_small_scales(scales: Floats) -> Floats:
    return scales.clip(min=MIN_SCALE_FRACTION * float(scales.max()) + 1e-12)


def _compute_error_feedback(hessian: np.ndarray) -> np.ndarray:
    """Return a strictly lower triangular matrix: the fraction of weight j's error that weight i absorbs."""
    damped = hessian + (HESSIAN_DAMPING * hessian.diagonal().mean() + 1e-12) * np.eye(len(hessian))
    upper_factor = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    return np.asarray(np.tril((upper_factor / upper_factor.diagonal()).T, -1), np.float32)


def _round_weights(weights: Floats, second_moments: np.ndarray) -> Floats:
    """Round as GPTQ does (Frantar et al., 2022): weights compensate for errors on correlated inputs."""
    filter_size, _, in_channels, out_channels = weights.shape
    distances = np.abs(np.subtract.outer(range(filter_size), range(filter_size)))
    axis_correlations = ADJACENT_POINT_CORRELATION**distances
    point_feedback = _compute_error_feedback(np.kron(axis_correlations, axis_correlations))
    channel_feedback = _compute_error_feedback(second_moments)
    exact = weights.reshape(filter_size**2, in_channels, out_channels)
    rounded, point_errors = np.zeros_like(exact), np.zeros_like(exact)
    for point in range(filter_size**2):
        targets = exact[point] + np.tensordot(point_feedback[point], point_errors, 1)
        channel_errors = np.zeros_like(targets)
        for channel in range(in_channels):
            nearest = np.rint(
                targets[channel] + channel_feedback[channel, :channel] @ channel_errors[:channel]
            )
            rounded[point, channel] = np.minimum(
                np.maximum(nearest, -MAX_QUANTIZED_WEIGHT), MAX_QUANTIZED_WEIGHT
            )
            channel_errors[channel] = targets[channel] - rounded[point, channel]
        point_errors[point] = exact[point] - rounded[point]
    return rounded.reshape(weights.shape)


class Int8GraphBackend(FloatGraphBackend):
    """Quantizes the convolutions in `stats_by_layer`, which is the result of `calibrate_network`."""

    def __init__(self, network: Network, stats_by_layer: dict[ConvLayer, ActivationStats]) -> None:
        super().__init__(network)
        self._stats_by_layer = stats_by_layer

    def _compute_input_scales(self, layer: ConvLayer) -> Floats:
        """A channel with small weights gets a larger scale, which enlarges the weights that absorb it."""
        stats, zero_point = self._stats_by_layer[layer], INPUT_ZERO_POINTS[layer.norm.activation]
        min_scales = _clip_small_scales(
            np.maximum(stats.input_max / (255 - zero_point), -stats.input_min / max(zero_point, 1))
        )
        max_weights = np.abs(layer.weights).max(axis=(0, 1)) * min_scales[:, None]
        weight_ranges = np.sqrt(((max_weights / (max_weights.max(axis=0) + 1e-20)) ** 2).mean(axis=1)) + 1e-3
        scales: Floats = min_scales * (weight_ranges.max() / weight_ranges) ** EQUALIZATION_STRENGTH
        return scales

    def _quantize_input(self, tensor: SymbolicTensor, layer: ConvLayer) -> SymbolicTensor:
        """Apply the layer's norm, and quantize the result to uint8."""
        (scale, bias, activation), input_scales = layer.norm, self._compute_input_scales(layer)
        if activation == Activation.MISH:
            tensor = self.apply_norm(tensor, layer.norm) * (1 / input_scales)
        else:  # saturation at a zero point of 0 is the ReLU
            tensor = tensor * (scale / input_scales) + bias / input_scales
        return self.add_node("QuantizeLinear", tensor, _UNIT_SCALE, np.uint8(INPUT_ZERO_POINTS[activation]))

    def _convolve_quantized(
        self, tensor: SymbolicTensor, layer: ConvLayer, scale: Floats, bias: Floats, zero_point: int
    ) -> SymbolicTensor:
        """Return `scale * conv(tensor) + bias + zero_point` as uint8, for a uint8 `tensor`."""
        input_scales, stats = self._compute_input_scales(layer), self._stats_by_layer[layer]
        weights = layer.weights * input_scales[:, None] * scale
        weight_scales = np.maximum(
            np.abs(weights).max(axis=(0, 1, 2)) / MAX_QUANTIZED_WEIGHT,
            np.abs(bias) / 2**30 + np.float32(1e-20),
        )
        scaled_weights = weights / weight_scales
        rounded_weights = _round_weights(
            scaled_weights, stats.input_second_moments / np.outer(input_scales, input_scales)
        )
        # The inputs are mostly positive, so the rounding error has a non-zero mean, which the bias corrects.
        bias_correction = (
            stats.input_mean / input_scales @ (scaled_weights - rounded_weights).sum(axis=(0, 1))
        )
        filters = rounded_weights.astype(np.int8).transpose(3, 2, 0, 1)
        return self.add_node(
            "QLinearConv",
            *(tensor, _UNIT_SCALE, np.uint8(INPUT_ZERO_POINTS[layer.norm.activation])),
            *(filters, weight_scales, np.zeros(len(weight_scales), np.int8)),
            *(_UNIT_SCALE, np.uint8(zero_point)),
            np.rint(bias / weight_scales + bias_correction).astype(np.int32),
            pads=[len(weights) // 2] * 4,
            channels_last=1,
            domain=MICROSOFT_DOMAIN,
        )

    def _convolve_and_dequantize(self, tensor: SymbolicTensor, layer: ConvLayer) -> SymbolicTensor:
        """Return the float32 convolution of a uint8 `tensor`."""
        stats = self._stats_by_layer[layer]
        scales = OUTPUT_HEADROOM * _clip_small_scales((stats.output_max - stats.output_min) / 255)
        centers = (stats.output_max + stats.output_min) / 2
        quantized = self._convolve_quantized(tensor, layer, 1 / scales, -centers / scales, CENTER_ZERO_POINT)
        dequantized = self.add_node("DequantizeLinear", quantized, _UNIT_SCALE, np.uint8(CENTER_ZERO_POINT))
        outputs: SymbolicTensor = dequantized * scales + centers
        return outputs

    def apply_conv(self, tensor: SymbolicTensor, layer: ConvLayer) -> SymbolicTensor:
        if layer not in self._stats_by_layer:
            return super().apply_conv(tensor, layer)
        return self._convolve_and_dequantize(self._quantize_input(tensor, layer), layer)

    def apply_conv_pair(
        self, tensor: SymbolicTensor, first_conv: ConvLayer, last_conv: ConvLayer
    ) -> SymbolicTensor:
        """With a ReLU between the layers, the norm is folded into the first, whose output stays in uint8."""
        (scale, bias, activation), input_scales = last_conv.norm, self._compute_input_scales(last_conv)
        if activation != Activation.RELU:
            outputs: SymbolicTensor = super().apply_conv_pair(tensor, first_conv, last_conv)
            return outputs
        quantized = self._quantize_input(tensor, first_conv)
        hidden = self._convolve_quantized(quantized, first_conv, scale / input_scales, bias / input_scales, 0)
        return self._convolve_and_dequantize(hidden, last_conv)
