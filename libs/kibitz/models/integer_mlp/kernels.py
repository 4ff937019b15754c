"""The forward pass of a residual MLP over binary features.

An input layer sums the int16 weight rows of the features that are set. The other layers multiply int8 weights
by activations that are quantized row by row, so a row's result does not depend on the rest of its batch.
Every width is a multiple of BLOCK_COLUMNS.
"""

import numpy as np
from numpy.typing import NDArray

from kibitz.arrays import Bytes, Floats, Ints
from kibitz.kernel import fastmath_kernel, jit_only_kernel
from kibitz.models.integer_mlp.simd import (
    BLOCK_COLUMNS,
    BLOCK_ROWS,
    WIDE_BLOCK_COUNT,
    add_block_product,
    add_row_product,
    add_selected_rows,
    add_wide_selected_rows,
)

MAX_WEIGHT, MAX_ACTIVATION = 127, 2047
MAX_WIDTH = 8192  # the int32 sum of a wider layer could overflow
CHUNK_ROWS = 8 * BLOCK_ROWS  # a chunk's activations stay in the CPU's L1 cache
MIN_ROW_MAX = np.float32(1e-20)
_MIN_ROW_MAX_BITS = MIN_ROW_MAX.view(np.int32)

InputWeights = NDArray[np.int16]
DenseWeights = NDArray[np.int8]


@jit_only_kernel
def _add_input_layer(
    features: Bytes,
    row: int,
    weights: InputWeights,
    scales: Floats,
    weight_offsets: Ints,
    outputs: Floats,
    start: int,
) -> None:
    """Add `features[row]` times `weights` to `outputs.flat[start:]`. `weight_offsets` is scratch."""
    count, combined_bits = np.uint64(0), 0
    for feature in range(features.shape[1]):
        weight_offsets[count] = feature * len(scales)
        count += np.uint64(features[row, feature] != 0)
        combined_bits |= features[row, feature]
    column = 0
    while column < len(scales):
        arguments = weight_offsets, np.int64(count), weights, scales, column, outputs, start + column
        if column + WIDE_BLOCK_COUNT * BLOCK_COLUMNS <= len(scales):
            add_wide_selected_rows(arguments)
            column += WIDE_BLOCK_COUNT * BLOCK_COLUMNS
        else:
            add_selected_rows(arguments)
            column += BLOCK_COLUMNS
    if combined_bits > 1:  # a slow correction for features that are not binary
        for feature in range(features.shape[1]):
            for column in range(len(scales) * (features[row, feature] > 1)):
                weight = weights[feature * len(scales) + column] * scales[column]
                outputs.flat[start + column] += (features[row, feature] - 1) * weight


@jit_only_kernel
def _find_row_max(value_bits: NDArray[np.int32], row: int) -> np.float32:
    """Return the largest float of a row, or MIN_ROW_MAX. LLVM vectorizes the maximum only of integers."""
    max_bits = _MIN_ROW_MAX_BITS
    for column in range(value_bits.shape[1]):
        max_bits = max(max_bits, value_bits[row, column])  # positive floats are ordered as their bits are
    return np.int32(max_bits).view(np.float32)


@fastmath_kernel
def run_trunk(
    features: Bytes,
    input_weights: InputWeights,
    input_scales: Floats,
    weights: DenseWeights,
    scales: Floats,
    biases: Floats,
    block_count: int,
) -> Floats:
    """Return the output layer's values for each row of `features`.

    `weights` and `scales` have the columns of each block's two layers, and then those of the output layer.
    `biases` has the input layer's columns before those.
    """
    width, chunk_rows = len(input_scales), min(len(features), CHUNK_ROWS)
    outputs = np.empty((len(features), len(scales) - 2 * block_count * width), np.float32)
    residual_stream, hidden = (
        np.empty((chunk_rows, width), np.float32),
        np.empty((chunk_rows, width), np.float32),
    )
    activations, activation_scales = np.empty((chunk_rows, width), np.int16), np.empty(chunk_rows, np.float32)
    weight_offsets = np.empty(features.shape[1], np.int64)
    for start in range(0, len(features), CHUNK_ROWS):
        row_count = min(CHUNK_ROWS, len(features) - start)
        for row in range(row_count):
            for column in range(width):
                residual_stream[row, column] = biases[column]
            _add_input_layer(
                features,
                start + row,
                input_weights,
                input_scales,
                weight_offsets,
                residual_stream,
                row * width,
            )
        for layer in range(2 * block_count + 1):
            is_residual = layer % 2 == 1
            source = hidden if is_residual else residual_stream
            target = (
                outputs[start:] if layer == 2 * block_count else residual_stream if is_residual else hidden
            )
            layer_biases, source_bits = biases[(layer + 1) * width :], source.view(np.int32)
            for row in range(row_count):
                row_max = _find_row_max(source_bits, row)
                activation_scales[row], inverse_scale = (
                    row_max / MAX_ACTIVATION,
                    np.float32(MAX_ACTIVATION) / row_max,
                )
                for column in range(width):  # this also applies the ReLU
                    value = max(source[row, column], np.float32(0)) * inverse_scale + np.float32(0.5)
                    activations[row, column] = np.int32(value)
                for column in range(target.shape[1]):
                    target[row, column] = layer_biases[column] + (
                        target[row, column] if is_residual else np.float32(0)
                    )
            for column in range(0, target.shape[1], BLOCK_COLUMNS):
                row = 0
                while row < row_count:
                    arguments = (
                        activations, activation_scales, row, width, weights, scales, layer * width + column,
                        target, column, target.shape[1],
                    )  # fmt: skip
                    if row + BLOCK_ROWS <= row_count:
                        add_block_product(arguments)
                        row += BLOCK_ROWS
                    else:
                        add_row_product(arguments)
                        row += 1
    return outputs


@fastmath_kernel
def run_move_head(
    move_features: Bytes, row_indices: Ints, head_outputs: Floats, weights: InputWeights, scales: Floats
) -> Floats:
    """Return each move's logit. A view's `head_outputs` start with the hidden biases and output weights."""
    logits, width = np.empty(len(move_features), np.float32), len(scales)
    hidden, weight_offsets = np.empty(width, np.float32), np.empty(move_features.shape[1], np.int64)
    for move in range(len(logits)):
        row, logit = row_indices[move], np.float32(0)
        for column in range(width):
            hidden[column] = head_outputs[row, column]
        _add_input_layer(move_features, move, weights, scales, weight_offsets, hidden, 0)
        for column in range(width):
            logit += max(hidden[column], np.float32(0)) * head_outputs[row, np.uint64(width + column)]
        logits[move] = logit
    return logits
