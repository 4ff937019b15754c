"""Torch operations on ragged rows, on any device. Row i is `values[offsets[i]:offsets[i + 1]]`."""

import torch
from torch import Tensor


def build_ragged_index(row_lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return the offsets of rows with `row_lengths`, and the row index of each value."""
    offsets = torch.cat((row_lengths.new_zeros(1), row_lengths.cumsum(0)))
    return offsets, torch.repeat_interleave(row_lengths, output_size=int(offsets[-1]))


def compute_column_indices(offsets: Tensor, row_indices: Tensor) -> Tensor:
    """Return the index of each value within its row."""
    return torch.arange(len(row_indices), device=offsets.device) - offsets[row_indices]


def sum_rows(values: Tensor, row_indices: Tensor, row_count: int) -> Tensor:
    """Return the sum of `values`, along their first dimension, within each of `row_count` rows."""
    return values.new_zeros((row_count, *values.shape[1:])).index_add(0, row_indices, values)


def compute_row_maxima(values: Tensor, row_indices: Tensor, row_count: int) -> Tensor:
    """Return the maximum of `values` within each of `row_count` rows, or 0 for an empty row."""
    return values.new_zeros(row_count).scatter_reduce(0, row_indices, values, "amax", include_self=False)


def sample_index_per_row(offsets: Tensor, probabilities: Tensor, uniforms: Tensor) -> Tensor:
    """Sample one index of `probabilities` from each row, with one of `uniforms` each."""
    totals = torch.cat((probabilities.new_zeros(1), probabilities)).cumsum(0, dtype=torch.float64)
    starts, stops = offsets[:-1], offsets[1:]
    thresholds = totals[starts].lerp(totals[stops], uniforms.double())
    return (torch.searchsorted(totals, thresholds, right=True) - 1).clamp(starts, stops - 1)


def log_softmax(logits: Tensor, row_indices: Tensor, row_count: int) -> Tensor:
    """Return the log-softmax of `logits` within each of `row_count` rows, given each logit's row index."""
    shifted = logits - compute_row_maxima(logits.detach(), row_indices, row_count)[row_indices]
    return shifted - sum_rows(shifted.exp(), row_indices, row_count).log().index_select(0, row_indices)
