"""The in-process int16 backend, which uses Winograd convolution. It is for CPUs that lack VNNI."""

from typing import NamedTuple

import numpy as np
from llvmlite import binding

from kibitz.arrays import Bytes, Floats
from kibitz.games.go.katago.int16 import kernels
from kibitz.games.go.katago.int16.simd import BLOCK_COLUMNS, LANE_COUNT
from kibitz.games.go.katago.int16.winograd import TRANSFORMS_BY_FILTER_SIZE, get_tile_points
from kibitz.games.go.katago.network import Backend, ConvLayer, Network, Norm, Tensor, list_conv_layers
from kibitz.games.go.kernels.katago_features import GLOBAL_FEATURE_COUNT, ON_BOARD, PLANE_COUNT
from kibitz.games.go.kernels.limits import MIN_SIZE
from kibitz.intrinsics import copy_aligned

L2_NORM_EPSILON = 1e-12


def is_int16_faster() -> bool:
    """Return whether this CPU has AVX2 but no VNNI. An int16 multiplication then costs as much as int8."""
    features = binding.get_host_cpu_features()
    return bool(features.get("avx2") and not (features.get("avxvnni") or features.get("avx512vnni")))


class _PackedWeights(NamedTuple):
    """A transformed and quantized filter, in the layout of `kernels.apply_conv`."""

    weights: np.ndarray
    scales: Floats


def _pack_weights(weights: Floats) -> _PackedWeights:
    filter_size, _, in_channels, out_channels = weights.shape
    padding = ((0, 0), (0, 0), (0, -in_channels % LANE_COUNT), (0, -out_channels % BLOCK_COLUMNS))
    weights = np.pad(weights, padding)
    pair_count, panel_count = weights.shape[2] // 2, weights.shape[3] // BLOCK_COLUMNS
    blocks = weights.reshape(filter_size**2, pair_count, 2, panel_count, BLOCK_COLUMNS)
    blocks = blocks.transpose(3, 0, 1, 4, 2).reshape(panel_count, filter_size**2, -1)
    transform_1d = TRANSFORMS_BY_FILTER_SIZE[filter_size].filter_transform
    transform_2d = np.kron(transform_1d, transform_1d).astype(np.float32)
    terms = (transform_2d @ blocks).reshape(panel_count, len(transform_2d), pair_count, 2 * BLOCK_COLUMNS)
    square_sums = np.einsum("ptkc,ptkc->ptc", terms, terms)
    norms = np.sqrt(square_sums[..., ::2] + square_sums[..., 1::2])
    scales = (norms + L2_NORM_EPSILON) / kernels.MAX_WEIGHT_L2_NORM
    terms /= scales.repeat(2, axis=2)[:, :, None]
    return _PackedWeights(copy_aligned(np.rint(terms, out=terms), np.int16), scales)


def _flatten_points(tensor: Floats) -> Floats:
    """Return `tensor` as a contiguous array (boards, points, channels)."""
    return np.ascontiguousarray(tensor).reshape(len(tensor), -1, tensor.shape[3])


class Int16Backend(Backend):
    """Runs one network on numpy arrays."""

    def __init__(self, network: Network) -> None:
        self._network = network
        flipped = network.plane_weights[::-1, ::-1].transpose(2, 0, 1, 3)
        self._plane_weights = copy_aligned(flipped.reshape(*flipped.shape[:2], -1), np.float32)
        layers = (*list_conv_layers(network.blocks), network.head_conv)
        self._packed_weights = {layer: _pack_weights(layer.weights) for layer in layers}
        self._empty_board_embeddings: dict[int, Floats] = {}
        # Compile the kernels now, not during a request.
        self.run(
            np.zeros((1, MIN_SIZE, MIN_SIZE, PLANE_COUNT), np.uint8),
            np.zeros((1, GLOBAL_FEATURE_COUNT), np.float32),
        )

    def run(self, planes: Bytes, global_features: Floats) -> list[Floats]:
        """Return the outputs of `forward` for the results of `encode_inputs`."""
        return self.forward(self._network, planes, global_features[:, None, None])

    def _accumulate_planes(self, planes: Bytes, initial_value: Floats) -> Floats:
        board_count, size = planes.shape[:2]
        shape = (board_count, size, size, self._network.width)
        outputs: Floats = copy_aligned(np.broadcast_to(initial_value, shape), np.float32)
        kernels.embed_planes(planes, self._plane_weights, outputs.reshape(board_count, size, -1))
        return outputs

    def embed_planes(self, planes: Bytes, weights: Floats) -> Floats:
        """The ON_BOARD plane is constant, so its contribution is cached for each board size."""
        if (size := planes.shape[1]) not in self._empty_board_embeddings:
            empty_planes = np.zeros((1, size, size, PLANE_COUNT), np.uint8)
            empty_planes[..., ON_BOARD] = 1
            self._empty_board_embeddings[size] = self._accumulate_planes(
                empty_planes, np.zeros(1, np.float32)
            )
        sparse_planes = planes.copy()
        sparse_planes[..., ON_BOARD] = 0
        return self._accumulate_planes(sparse_planes, self._empty_board_embeddings[size])

    def apply_norm(self, tensor: Floats, norm: Norm) -> Floats:
        outputs = np.empty((tensor.size // tensor.shape[3], tensor.shape[3]), np.float32)
        kernels.apply_norm(_flatten_points(tensor), norm.scale, norm.bias, int(norm.activation), outputs)
        return outputs.reshape(tensor.shape)

    def apply_conv(self, tensor: Floats, layer: ConvLayer) -> Floats:
        (scale, bias, activation), (filter_size, _, _, out_channels) = layer.norm, layer.weights.shape
        tile_points = get_tile_points(tensor.shape[1], filter_size)
        outputs = kernels.apply_conv(
            _flatten_points(tensor), (scale, bias, int(activation)), tile_points, *self._packed_weights[layer]
        )
        return outputs.reshape(*tensor.shape[:3], -1)[..., :out_channels]

    def mean_pool(self, tensor: Floats) -> Tensor:
        return tensor.sum(axis=1, keepdims=True).sum(axis=2, keepdims=True) / np.float32(tensor.shape[1] ** 2)

    def max_pool(self, tensor: Floats) -> Tensor:
        return tensor.max(axis=1, keepdims=True).max(axis=2, keepdims=True)

    def slice_channels(self, tensor: Floats, start: int, stop: int) -> Floats:
        return tensor[..., start:stop]

    def concatenate(self, *tensors: Floats) -> Floats:
        return np.concatenate(tensors, axis=-1)

    def flatten(self, tensor: Floats) -> Floats:
        return tensor.reshape(len(tensor), -1)
