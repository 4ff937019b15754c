"""Evaluates a policy and a value network on the tensors of a `TensorGame`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kibitz.training.devices import autocast_bfloat16
from kibitz.training.ppo.networks import PolicyNetwork, ValueNetwork
from kibitz.training.ppo.ragged import log_softmax
from kibitz.training.ppo.tensor_game import Positions, TensorGame

# torch builds a bfloat16 kernel for each input shape, so batches are padded to a multiple of these sizes.
POSITION_COUNT_MULTIPLE, MOVE_COUNT_MULTIPLE = 256, 1024


class PolicyInputs(NamedTuple):
    """The policy network's inputs. Rows beyond `view_count` and `move_count` are padding."""

    views: Tensor
    moves: Tensor
    padded_row_indices: Tensor
    view_count: int
    move_count: int

    @property
    def row_indices(self) -> Tensor:
        """The index of each legal move's view."""
        return self.padded_row_indices[: self.move_count]


class PolicyPrediction(NamedTuple):
    """A policy's outputs for a batch of positions."""

    log_probabilities: Tensor
    """One for each legal move."""
    belief_logits: Tensor | None
    """(positions, belief_width), or None if the policy does not predict the hidden cards."""


def _pad_rows(rows: Tensor, multiple: int) -> Tensor:
    padding_count = -len(rows) % multiple
    return torch.cat((rows, rows.new_zeros((padding_count, *rows.shape[1:])))) if padding_count else rows


class NetworkRunner:
    """Runs the networks on `device`, in bfloat16 where that is supported.

    The `run_` methods take and return tensors on `device`; the others, tensors on `game.device`.
    """

    def __init__(
        self, game: TensorGame, policy: PolicyNetwork, value: ValueNetwork, device: torch.device
    ) -> None:
        self.game, self.policy, self.value, self.device = game, policy, value, device

    def to_device(self, values: np.ndarray | Tensor) -> Tensor:
        """Return `values` as a tensor on the runner's device."""
        tensor = torch.as_tensor(values)
        # Copies from pageable memory share one staging buffer in the driver, which would serialize threads.
        is_upload = tensor.is_cpu and self.device.type == "cuda"
        return (tensor.pin_memory() if is_upload else tensor).to(self.device)

    def build_policy_inputs(self, positions: Positions) -> PolicyInputs:
        """Copy the features to the runner's device, and pad them."""
        return PolicyInputs(
            _pad_rows(self.to_device(positions.view_features), POSITION_COUNT_MULTIPLE),
            _pad_rows(self.to_device(positions.move_features), MOVE_COUNT_MULTIPLE),
            _pad_rows(self.to_device(positions.row_indices), MOVE_COUNT_MULTIPLE),
            len(positions.states),
            len(positions.moves),
        )

    def run_policy(self, inputs: PolicyInputs) -> tuple[Tensor, Tensor]:
        """Return the log probabilities, (move_count,), and the belief logits, (view_count, belief_width)."""
        with autocast_bfloat16(self.device):
            logits, belief_logits = self.policy(inputs.views, inputs.moves, inputs.padded_row_indices)
        log_probabilities = log_softmax(logits[: inputs.move_count], inputs.row_indices, inputs.view_count)
        return log_probabilities, belief_logits[: inputs.view_count]

    def run_value(self, state_features: Tensor) -> Tensor:
        """Return the value network's raw outputs, (states, outcome_width)."""
        with autocast_bfloat16(self.device):
            outputs: Tensor = self.value(_pad_rows(state_features, POSITION_COUNT_MULTIPLE))
        return outputs[: len(state_features)]

    @torch.no_grad()
    def evaluate_policy(self, positions: Positions) -> PolicyPrediction:
        """Return the policy's outputs. The belief logits stay on the runner's device."""
        log_probabilities, belief_logits = self.run_policy(self.build_policy_inputs(positions))
        return PolicyPrediction(log_probabilities.to(self.game.device), belief_logits)

    @torch.no_grad()
    def estimate_outcomes(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expected outcomes of `states`, and their state features."""
        state_features = self.game.encode_states(states)
        outputs = self.run_value(self.to_device(state_features)).to(self.game.device)
        return self.game.decode_values(states, outputs), state_features

    def compute_belief_loss(self, states: Tensor, belief_logits: Tensor) -> tuple[float, Tensor]:
        """Return the mean loss of the first `len(states)` rows, and their gradient on the runner's device."""
        logits = belief_logits[: len(states)].detach().to(self.game.device)
        loss, gradient = self.game.compute_belief_loss(states, logits)
        return loss, self.to_device(gradient)
