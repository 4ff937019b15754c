"""Builds the board network's training batches, and computes its losses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kibitz.arrays import Floats
from kibitz.games.go.kernels.board import EMPTY, PASS, get_effective_komi, view_as_boards, view_as_rows
from kibitz.games.go.kernels.features import SYMMETRY_COUNT, encode_planes, get_cell_permutations
from kibitz.games.go.kernels.scoring import COLOR_SIGNS
from kibitz.games.go.training.networks import PREDICTED_MOVE_COUNT
from kibitz.games.go.training.settings import GoSettings
from kibitz.games.go.training.trajectories import Trajectory

IGNORE_INDEX = -100  # the label that cross_entropy ignores


class Example(NamedTuple):
    """One position of a trajectory."""

    trajectory: Trajectory
    ply: int
    policy: Floats
    """The target probability of each cell."""


class TrainingBatch(NamedTuple):
    """Positions of one board size, each under a random symmetry. Targets are for the player to move."""

    planes: Tensor
    occupied_mask: Tensor
    """This and `policy` have shape (positions, size * size + 1). The last column is the pass."""
    policy: Tensor
    future_moves: Tensor
    """The moves after the next one, as policy indices or IGNORE_INDEX."""
    ownership: Tensor
    lead: Tensor
    """In points, before komi."""
    komi: Tensor
    """The points that `get_effective_komi` adds to `lead`, or 0 if the komi is unknown."""
    outcome: Tensor
    """1 for a win, -1 for a loss, or NaN if it is unknown."""


def build_batch(examples: Sequence[Example], rng: np.random.Generator, device: torch.device) -> TrainingBatch:
    """Return the tensors of `examples`, which must all have the same board size."""
    trajectories, size = [example.trajectory for example in examples], examples[0].trajectory.setup.size
    rows = [view_as_rows(trajectory.build_board(ply)) for trajectory, ply, _ in examples]
    boards = view_as_boards(np.concatenate(rows))
    symmetries, signs = rng.integers(SYMMETRY_COUNT, size=len(boards)), COLOR_SIGNS[boards["to_play"]]
    output_indices = get_cell_permutations(size)[symmetries]

    def permute_to_outputs(cell_values: np.ndarray) -> Floats:
        outputs = np.empty((len(boards), size**2 + 1), np.float32)
        np.put_along_axis(outputs, output_indices, cell_values, axis=1)
        outputs[:, -1] = cell_values[:, PASS]
        return outputs

    future_moves = np.full((len(boards), PREDICTED_MOVE_COUNT - 1), IGNORE_INDEX)
    for index, (trajectory, ply, _) in enumerate(examples):
        plies = slice(ply + 1, ply + PREDICTED_MOVE_COUNT)
        labels = output_indices[index, trajectory.moves[plies]]
        future_moves[index, : len(labels)] = np.where(trajectory.imitation_mask[plies], labels, IGNORE_INDEX)
    occupied_mask = permute_to_outputs(boards["stones"] != EMPTY) > 0
    occupied_mask[:, -1] = False
    ownership = permute_to_outputs(np.stack([trajectory.ownership for trajectory in trajectories]))
    black_targets = np.array(
        [
            (trajectory.lead, 0 if trajectory.setup.komi is None else -komi, trajectory.outcome)
            for trajectory, komi in zip(trajectories, get_effective_komi(boards), strict=True)
        ],
        np.float32,
    )
    arrays = (
        encode_planes(boards, get_cell_permutations(size), symmetries),
        occupied_mask,
        permute_to_outputs(np.stack([example.policy for example in examples])),
        future_moves,
        ownership[:, :-1] * signs[:, None],
        *(black_targets.T * signs),
    )
    return TrainingBatch(*(torch.from_numpy(array).to(device) for array in arrays))


def compute_losses(outputs: Sequence[Tensor], batch: TrainingBatch) -> dict[str, Tensor]:
    """Return each loss of the board network's `outputs`, summed over the positions.

    A position whose outcome is unknown, as when its komi is, has no value loss.
    """
    logits, ownership, leads_and_scales, future_logits = outputs
    lead, lead_scale = leads_and_scales.unbind(dim=1)
    value, has_outcome = ((lead + batch.komi) / lead_scale).tanh(), ~batch.outcome.isnan()
    ownership_probabilities = (1 + ownership * 0.9999) / 2
    ownership_losses = functional.binary_cross_entropy(
        ownership_probabilities, (1 + batch.ownership) / 2, reduction="none"
    )
    lead_errors = (lead - batch.lead) / lead_scale.detach()
    # The keys are stored in the manifests' training curves. `later` is the loss of the future moves.
    return {
        "policy": -(batch.policy * logits.masked_fill(batch.occupied_mask, -1e4).log_softmax(dim=1)).sum(),
        "value": ((batch.outcome.nan_to_num() - value).square() * has_outcome).sum(),
        "later": functional.cross_entropy(future_logits.transpose(1, 2), batch.future_moves, reduction="sum"),
        "ownership": ownership_losses.mean(dim=1).sum(),
        "lead": functional.huber_loss(lead_errors, torch.zeros_like(lead_errors), reduction="sum"),
    }


def combine_losses(losses: dict[str, Tensor], settings: GoSettings) -> Tensor:
    """Return the weighted sum of the results of `compute_losses`."""
    return (
        losses["policy"]
        + settings.value_weight * losses["value"]
        + settings.future_policy_weight * losses["later"]
        + settings.ownership_weight * losses["ownership"]
        + settings.lead_weight * losses["lead"]
    )
