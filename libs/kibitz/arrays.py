"""Array types, and kernels for ragged arrays, in which row i is `values[offsets[i]:offsets[i + 1]]`."""

import numpy as np
from numpy.typing import NDArray

from kibitz.kernel import kernel

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Ints = NDArray[np.int64]

EPSILON = np.float32(1e-30)


@kernel
def compute_row_indices(offsets: Ints) -> Ints:
    """Return the row index of each value of a ragged array."""
    row_indices = np.empty(offsets[-1], np.int64)
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            row_indices[index] = row
    return row_indices


@kernel
def gather_ragged_rows(offsets: Ints, row_indices: Ints) -> tuple[Ints, Ints]:
    """Select `row_indices` of a ragged array. Returns the new offsets, and the source index of each value."""
    new_offsets = np.zeros(len(row_indices) + 1, np.int64)
    for new_row, row in enumerate(row_indices):
        new_offsets[new_row + 1] = new_offsets[new_row] + offsets[row + 1] - offsets[row]
    source_indices = np.empty(new_offsets[-1], np.int64)
    for new_row, row in enumerate(row_indices):
        for index in range(new_offsets[new_row], new_offsets[new_row + 1]):
            source_indices[index] = offsets[row] + index - new_offsets[new_row]
    return new_offsets, source_indices


@kernel
def find_in_ragged_rows(offsets: Ints, values: Ints, targets: Ints) -> Ints:
    """For each row, return the index in `values` of `targets[row]`, or -1 if the row does not have it."""
    indices = np.full(len(targets), -1, np.int64)
    for row in range(len(targets)):
        for index in range(offsets[row], offsets[row + 1]):
            if values[index] == targets[row]:
                indices[row] = index
    return indices


@kernel
def softmax(offsets: Ints, logits: Floats) -> Floats:
    """Return the softmax of each row of the ragged array `logits`."""
    probabilities = np.empty(len(logits), np.float32)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        max_logit, total = logits[start], 0.0
        for index in range(start, stop):
            max_logit = max(max_logit, logits[index])
        for index in range(start, stop):
            probabilities[index] = np.exp(logits[index] - max_logit)
            total += probabilities[index]
        for index in range(start, stop):
            probabilities[index] /= total
    return probabilities


@kernel
def _argsort_descending(scores: Floats) -> Ints:
    """A Shell sort with ties in index order. numba's stable `argsort` takes seconds to compile."""
    order, gap = np.empty(len(scores), np.int64), len(scores)
    for index in range(len(scores)):
        order[index] = index
    while gap > 1:
        gap = gap // 3 + 1
        for start in range(gap, len(scores)):
            index, position = order[start], start
            while position >= gap:
                previous = order[position - gap]
                if scores[previous] > scores[index] or scores[previous] == scores[index] and previous < index:
                    break
                order[position], position = previous, position - gap
            order[position] = index
    return order


@kernel
def sort_by_score(values: Ints, scores: Floats) -> tuple[Ints, Floats]:
    """Return `values` by descending score, and `scores + EPSILON` in that order, normalized to sum to 1."""
    order, total = _argsort_descending(scores), np.float32(0)
    sorted_values, weights = np.empty(len(order), np.int64), np.empty(len(order), np.float32)
    for rank in range(len(order)):
        sorted_values[rank], weights[rank] = values[order[rank]], scores[order[rank]] + EPSILON
        total += weights[rank]
    for rank in range(len(order)):
        weights[rank] /= total
    return sorted_values, weights


@kernel
def sort_rows_by_score(offsets: Ints, values: Ints, scores: Floats) -> tuple[Ints, Floats]:
    """Apply `sort_by_score` to each row of the ragged arrays `values` and `scores`."""
    sorted_values, probabilities = np.empty(len(values), np.int64), np.empty(len(scores), np.float32)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        row_values, row_probabilities = sort_by_score(values[start:stop], scores[start:stop])
        for index in range(stop - start):
            sorted_values[start + index] = row_values[index]
            probabilities[start + index] = row_probabilities[index]
    return sorted_values, probabilities


@kernel
def sample_index_per_row(offsets: Ints, probabilities: Floats, uniforms: NDArray[np.float64]) -> Ints:
    """Sample one index of `probabilities` from each row, which must sum to 1, with one of `uniforms` each."""
    sampled_indices = np.empty(len(uniforms), np.int64)
    for row, threshold in enumerate(uniforms):
        for index in range(offsets[row], offsets[row + 1]):
            if probabilities[index] > 0:
                sampled_indices[row] = index
                threshold -= probabilities[index]
                if threshold < 0:
                    break
    return sampled_indices


@kernel
def select_top_k(offsets: Ints, scores: Floats, max_counts: Ints, min_ratio: float) -> tuple[Ints, Ints]:
    """Select each row's `max_counts[row]` highest scores, except those below `min_ratio` times its maximum.

    Returns offsets and source indices, like `gather_ragged_rows`. Each row is in stable descending order.
    """
    new_offsets = np.zeros(len(max_counts) + 1, np.int64)
    indices = np.empty(len(scores), np.int64)
    is_selected = np.zeros(len(scores), np.bool_)
    selected_count = 0
    for row in range(len(max_counts)):
        for rank in range(min(max_counts[row], offsets[row + 1] - offsets[row])):
            best_index = -1
            for index in range(offsets[row], offsets[row + 1]):
                if not is_selected[index] and (best_index < 0 or scores[index] > scores[best_index]):
                    best_index = index
            if rank and min_ratio and scores[best_index] < min_ratio * scores[indices[new_offsets[row]]]:
                break
            is_selected[best_index] = True
            indices[selected_count] = best_index
            selected_count += 1
        new_offsets[row + 1] = selected_count
    return new_offsets, indices[:selected_count]
