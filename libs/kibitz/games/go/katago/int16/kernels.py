"""The layers of a network, with the multiplications of each convolution in int16.

Each board's inputs are scaled so that none exceeds MAX_QUANTIZED_INPUT, and no point's L2 norm over the
channels exceeds MAX_L2_NORM_RATIO times that. The L2 norm of each output's weights is at most
MAX_WEIGHT_L2_NORM.
By the Cauchy-Schwarz inequality, no int32 accumulator then overflows. A term is one element of a Winograd
transform (see `winograd`).
"""

import numpy as np

from kibitz.arrays import Bytes, Floats, Ints
from kibitz.games.go.katago.int16.simd import (
    BLOCK_COLUMNS,
    BLOCK_ROWS,
    LANE_COUNT,
    make_input_transform,
    make_output_transform,
    multiply_block,
)
from kibitz.games.go.katago.int16.winograd import OFF_BOARD, TRANSFORMS_BY_FILTER_SIZE
from kibitz.games.go.katago.network import Activation
from kibitz.kernel import fastmath_kernel, kernel

MAX_QUANTIZED_INPUT, MAX_L2_NORM_RATIO, MAX_WEIGHT_L2_NORM = 32_700, 4, 16_300
_RELU, _MISH = int(Activation.RELU), int(Activation.MISH)
_transform_input_1x1 = make_input_transform(TRANSFORMS_BY_FILTER_SIZE[1].input_transform)
_transform_input_3x3 = make_input_transform(TRANSFORMS_BY_FILTER_SIZE[3].input_transform)
_transform_output_1x1 = make_output_transform(TRANSFORMS_BY_FILTER_SIZE[1].output_transform)
_transform_output_3x3 = make_output_transform(TRANSFORMS_BY_FILTER_SIZE[3].output_transform)


@fastmath_kernel
def _compute_mish(value: np.float32) -> np.float32:
    """Approximate exp(value) by a Taylor series of exp(value / 16), squared four times, which vectorizes."""
    exponent = min(max(value, np.float32(-14)), np.float32(8)) * np.float32(1 / 16)
    power = np.float32(1)
    for order in range(6, 0, -1):
        power = np.float32(1) + power * exponent * np.float32(1 / order)
    for _ in range(4):
        power *= power
    power *= power + np.float32(2)
    return value * power / (power + np.float32(2))


@fastmath_kernel
def apply_norm(inputs: Floats, scale: Floats, bias: Floats, activation: int, outputs: Floats) -> Floats:
    """Apply a norm to `inputs` (boards, points, channels), and fill `outputs` (boards * points, channels).

    Return for each board the magnitude that may be quantized to MAX_QUANTIZED_INPUT.
    """
    (board_count, area, _), lower_bound = inputs.shape, np.float32(0 if activation == _RELU else -1e30)
    magnitudes = np.empty(board_count, np.float32)
    for board in range(board_count):
        squared_magnitude = np.float32(1e-12)
        for point in range(area):
            squared_norm, max_square_bits = np.float32(0), np.int32(0)
            for channel in range(len(scale)):
                value = max(inputs[board, point, channel] * scale[channel] + bias[channel], lower_bound)
                if activation == _MISH:
                    value = _compute_mish(value)
                outputs[board * area + point, channel] = value
                squared_norm += value * value
                # Non-negative floats order like their bits, and an integer maximum vectorizes.
                max_square_bits = max(max_square_bits, np.float32(value * value).view(np.int32))
            squared_magnitude = max(
                squared_magnitude,
                squared_norm * np.float32(MAX_L2_NORM_RATIO**-2),
                np.int32(max_square_bits).view(np.float32),
            )
        magnitudes[board] = np.sqrt(squared_magnitude)
    return magnitudes


@kernel
def embed_planes(planes: Bytes, weights: Floats, outputs: Floats) -> None:
    """Convolve the sparse binary `planes` by adding the weights of each set input to the points around it.

    `weights` is (planes, rows, columns * channels), and `outputs` is (boards, rows, columns * channels).
    """
    (board_count, size, _, plane_count), filter_size = planes.shape, weights.shape[1]
    margin, width = filter_size // 2, weights.shape[2] // filter_size
    for board in range(board_count):
        for row in range(size):
            for column in range(size):
                start, stop = max(margin - column, 0), min(size + margin - column, filter_size)
                weight_offset = np.uint64(start * width)
                output_offset = np.uint64((column + start - margin) * width)
                for plane in range(plane_count):
                    if not planes[board, row, column, plane]:
                        continue
                    for filter_row in range(max(margin - row, 0), min(size + margin - row, filter_size)):
                        for index in range(np.uint64((stop - start) * width)):
                            weight = weights[plane, filter_row, weight_offset + index]
                            outputs[board, row + filter_row - margin, output_offset + index] += weight


@kernel
def _compute_point_offsets(points: Ints, board_count: int, area: int, width: int) -> Ints:
    """Return the element offset of each of `points` in an array (board_count * area + 1, width).

    The result is (board_count * tiles, points). OFF_BOARD maps to the extra last row.
    """
    offsets = np.empty((board_count * len(points), points.shape[1]), np.int64)
    for row in range(len(offsets)):
        board, tile = divmod(row, len(points))
        for index in range(points.shape[1]):
            point = points[tile, index]
            offsets[row, index] = width * (board_count * area if point == OFF_BOARD else board * area + point)
    return offsets


@kernel
def apply_conv(
    tensor: Floats,
    norm: tuple[Floats, Floats, int],
    tile_points: tuple[Ints, Ints],
    weights: np.ndarray,
    scales: Floats,
) -> Floats:
    """Apply `norm` and a convolution to `tensor` (boards, points, channels): (boards * points, outputs).

    `tile_points` is the result of `get_tile_points`. A panel is BLOCK_COLUMNS output channels. `scales` is
    (panels, terms, BLOCK_COLUMNS), and `weights` is (panels, terms, channels / 2, 2 * BLOCK_COLUMNS).
    """
    (board_count, area, channel_count), (panel_count, term_count, _) = tensor.shape, scales.shape
    (input_points, output_points), width = tile_points, 2 * weights.shape[2]
    inputs = np.empty((board_count * area + 1, width), np.float32)
    for row in range(len(inputs)):  # zero the padding channels, and the row for OFF_BOARD
        for channel in range(channel_count * (row < board_count * area), width):
            inputs[row, channel] = 0
    magnitudes = apply_norm(tensor, norm[0], norm[1], norm[2], inputs)

    input_offsets = _compute_point_offsets(input_points, board_count, area, width)
    row_count = -(-len(input_offsets) // BLOCK_ROWS) * BLOCK_ROWS
    term_stride = row_count * width + 32  # the padding maps the terms of a patch to different cache sets
    terms = np.empty(term_count * term_stride, np.int16)
    for row in range(len(input_offsets)):
        offsets, scale = (
            input_offsets[row],
            np.float32(MAX_QUANTIZED_INPUT) / magnitudes[row // len(input_points)],
        )
        for channel in range(0, width, LANE_COUNT):
            patch = inputs, offsets, channel, scale, terms, row * width, term_stride
            _transform_input_3x3(patch) if term_count > 1 else _transform_input_1x1(patch)

    outputs = np.empty((len(inputs), panel_count * BLOCK_COLUMNS), np.float32)
    output_offsets = _compute_point_offsets(output_points, board_count, area, panel_count * BLOCK_COLUMNS)
    block_size, product_stride = width * BLOCK_COLUMNS, term_count * BLOCK_COLUMNS
    products = np.empty(row_count * product_stride, np.float32)
    for panel in range(panel_count):
        for term in range(term_count):
            block = panel * term_count + term
            weight_offset, scale_offset = block * block_size, block * BLOCK_COLUMNS
            for row in range(0, row_count, BLOCK_ROWS):
                prefetch_offset = weight_offset + block_size + row // BLOCK_ROWS * block_size // 4
                term_offset = term * term_stride + row * width
                product_offset = row * product_stride + term * BLOCK_COLUMNS
                multiply_block(
                    (
                        terms,
                        term_offset,
                        width,
                        weights,
                        weight_offset,
                        prefetch_offset,
                        scales,
                        scale_offset,
                        products,
                        product_offset,
                        product_stride,
                    )
                )
        for row in range(len(output_offsets)):
            offsets, scale = (
                output_offsets[row],
                magnitudes[row // len(input_points)] / np.float32(MAX_QUANTIZED_INPUT),
            )
            for column in range(0, BLOCK_COLUMNS, LANE_COUNT):
                channel = panel * BLOCK_COLUMNS + column
                tile = products, row * product_stride + column, scale, outputs, offsets, channel
                _transform_output_3x3(tile) if term_count > 1 else _transform_output_1x1(tile)
    return outputs[:-1]
