"""The rollout data of PPO."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from kibitz.training.ppo.tensor_game import Positions


class Rollout(NamedTuple):
    """Decisions with their training targets. Each tensor has one row for each decision."""

    positions: Positions
    choice_indices: Tensor
    """The index of the chosen move among the decision's legal moves."""
    choice_probabilities: Tensor
    """The probability of the chosen move, under the policy before the update."""
    state_features: Tensor
    unweighted_advantages: Tensor
    """The GAE or V-trace advantage of each value output, before `Encoder.compute_reward_weights`."""
    unencoded_value_targets: Tensor
    """The target outcomes, which `Encoder.compute_value_targets` converts to value network outputs."""
    belief_loss_mask: Tensor
    """Whether the decision trains hidden-card prediction, which needs every seat's cards to be revealed."""
    policy_loss_mask: Tensor
    """Whether the decision trains the policy. All decisions train the value network."""

    @property
    def chosen_moves(self) -> Tensor:
        return self.positions.moves[self.positions.offsets[:-1] + self.choice_indices]

    @classmethod
    def concatenate(cls, rollouts: Sequence[Rollout]) -> Rollout:
        """Return the decisions of all `rollouts`, in order."""
        positions, *columns = zip(*rollouts, strict=True)
        return cls(Positions.concatenate(positions), *map(torch.cat, columns))
