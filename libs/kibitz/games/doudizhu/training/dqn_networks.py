"""The Q-networks of the DQN baselines, one set for each role, and the classifier of the shaped reward.

Their inputs are those of `encode_policy_inputs`: `views` has one row for each position, and `row_indices`,
`main_actions` and `kickers` have one for each legal move.
"""

import itertools

import torch
from torch import Tensor, nn

from kibitz.games.doudizhu.kernels.baseline_actions import ACTION_COUNT, KICKER_ACTION_COUNT, MAIN_ACTIONS
from kibitz.games.doudizhu.kernels.baseline_features import DQN_INPUT_WIDTH, DQN_PLANES_SHAPE
from kibitz.games.doudizhu.kernels.layout import SEAT_COUNT
from kibitz.models.architecture import Architecture

Q_VALUE_TEMPERATURE = 0.02  # converts Q-values to logits, for the tree search and the weaker levels
FEATURE_WIDTH = DQN_INPUT_WIDTH - 1  # the last column of a view is its role


def _create_mlp(input_width: int, architecture: Architecture) -> nn.Sequential:
    widths = [input_width, *[architecture.width] * architecture.blocks, architecture.move_head_width]
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class MainActionNetwork(nn.Module):
    """Scores `action_count` actions from the first `input_width` features, but only the legal ones."""

    def __init__(self, input_width: int, architecture: Architecture, action_count: int) -> None:
        super().__init__()
        self.input_width, self.trunk = input_width, _create_mlp(input_width, architecture)
        self.weights = nn.Parameter(torch.randn(action_count, architecture.move_head_width) * 0.01)
        self.biases = nn.Parameter(torch.zeros(action_count))
        # A state value that all actions share, as in a dueling DQN. A rare action could not learn it alone.
        self.common = nn.Linear(architecture.move_head_width, 1)

    def forward(self, views: Tensor, row_indices: Tensor, main_actions: Tensor) -> Tensor:
        """Return one value for each move."""
        embeddings: Tensor = self.trunk(views[:, : self.input_width].float()).relu().float()
        hidden = embeddings.index_select(0, row_indices)
        weights = self.weights.index_select(0, main_actions) + self.common.weight
        return (hidden * weights).sum(1) + self.biases.index_select(0, main_actions) + self.common.bias


def create_main_action_classifier(architecture: Architecture) -> MainActionNetwork:
    """Return a network that scores the main actions from the first plane alone, which is the hand."""
    return MainActionNetwork(DQN_PLANES_SHAPE[1] * DQN_PLANES_SHAPE[2], architecture, len(MAIN_ACTIONS))


class KickerNetwork(nn.Module):
    """Estimates the advantage of each kicker over the Q-value of a given main action."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.trunk = _create_mlp(FEATURE_WIDTH, architecture)
        self.mains = nn.Parameter(torch.zeros(len(MAIN_ACTIONS), architecture.move_head_width))  # embeddings
        self.outputs = nn.Linear(architecture.move_head_width, KICKER_ACTION_COUNT)

    def forward(self, views: Tensor, row_indices: Tensor, main_actions: Tensor) -> Tensor:
        """Return advantages with shape (moves, KICKER_ACTION_COUNT)."""
        view_embeddings = self.trunk(views[:, :-1].float()).index_select(0, row_indices)
        advantages: Tensor = self.outputs((view_embeddings + self.mains.index_select(0, main_actions)).relu())
        return advantages.float()


class RoleNetwork(nn.Module):
    """The Q-function of one role. A single DQN treats every move as a main action, and has no `kicker`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        is_split = architecture.kind == "split-dqn"
        action_count = len(MAIN_ACTIONS) if is_split else ACTION_COUNT
        self.main = MainActionNetwork(FEATURE_WIDTH, architecture, action_count)
        self.kicker = KickerNetwork(architecture) if is_split else None

    def forward(self, views: Tensor, row_indices: Tensor, main_actions: Tensor, kickers: Tensor) -> Tensor:
        """Return a Q-value for each move. The argmax is the best main action with its best kickers."""
        q_values: Tensor = self.main(views, row_indices, main_actions)
        if self.kicker is None:
            return q_values
        advantages = (self.kicker(views, row_indices, main_actions) * kickers.float()).sum(1)
        group_indices = row_indices * len(MAIN_ACTIONS) + main_actions
        initial_maxima = advantages.new_full((views.shape[0] * len(MAIN_ACTIONS),), -1e9)
        group_maxima = initial_maxima.scatter_reduce(0, group_indices, advantages, "amax")
        relative_advantages: Tensor = advantages - group_maxima.index_select(0, group_indices)
        return q_values + relative_advantages


class DqnNetwork(nn.Module):
    """The exported policy, which selects each view's `RoleNetwork`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.seats = nn.ModuleList(RoleNetwork(architecture) for _ in range(SEAT_COUNT))

    def forward(self, views: Tensor, row_indices: Tensor, main_actions: Tensor, kickers: Tensor) -> Tensor:
        """Return one logit for each move."""
        q_values = torch.stack(
            [network(views, row_indices, main_actions, kickers) for network in self.seats], 1
        )
        roles = views[:, -1:].long().index_select(0, row_indices)
        return q_values.gather(1, roles)[:, 0] / Q_VALUE_TEMPERATURE
