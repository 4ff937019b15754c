"""The networks of the card games: residual multilayer perceptrons over uint8 features."""

import torch
from torch import Tensor, nn

from kibitz.games.contract import Encoder
from kibitz.models.architecture import Architecture, NetworkSize
from kibitz.models.integer_mlp.runtime import MOVE_OUTPUT_SCALE
from kibitz.training.network_family import TrainableNetworks


def _create_zero_linear(input_width: int, output_width: int) -> nn.Linear:
    layer = nn.Linear(input_width, output_width)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _scale_features(features: Tensor, feature_scale: int) -> Tensor:
    """Convert uint8 `features` to the active float dtype, so that the value `feature_scale` becomes 1."""
    device_type = features.device.type
    dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else torch.float32
    values = features.to(dtype)
    return values if feature_scale == 1 else values.mul_(1 / feature_scale)


class ResidualBlock(nn.Module):
    """A pre-activation residual block of two linear layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Linear(width, width)
        self.outer = nn.Linear(width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        residual: Tensor = self.outer(self.inner(hidden.relu()).relu_())
        return residual.add_(hidden)


def _create_trunk(input_width: int, size: NetworkSize) -> nn.Sequential:
    blocks = (ResidualBlock(size.width) for _ in range(size.blocks))
    return nn.Sequential(nn.Linear(input_width, size.width), *blocks, nn.ReLU())


class PolicyNetwork(nn.Module):
    """Embeds each view once, then scores its legal moves with a narrow head conditioned on the embedding."""

    def __init__(self, encoder: Encoder, size: NetworkSize) -> None:
        super().__init__()
        self.feature_scale = encoder.feature_scale
        self.trunk = _create_trunk(encoder.view_width, size)
        self.prior: Tensor | None
        prior = None if encoder.move_prior_weights is None else torch.tensor(encoder.move_prior_weights)
        self.register_buffer("prior", prior, persistent=False)
        self.move_input = nn.Linear(encoder.move_width, size.move_head_width, bias=False)
        self.move_bias = nn.Linear(size.width, size.move_head_width)
        self.move_output = nn.Linear(size.width, size.move_head_width)
        self.belief = _create_zero_linear(size.width, encoder.belief_width)  # hidden-card prediction

    def embed_views(self, views: Tensor) -> Tensor:
        """Map view features, (views, view_width), to the trunk's output, (views, width)."""
        hidden: Tensor = self.trunk(_scale_features(views, self.feature_scale))
        return hidden

    def forward(self, views: Tensor, moves: Tensor, row_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the move logits, (moves,), and the belief logits, (views, belief_width).

        `views` is (views, view_width), `moves` is (moves, move_width); `row_indices` has each move's view.
        """
        hidden, moves = self.embed_views(views), _scale_features(moves, self.feature_scale)
        head = self.move_input(moves).add_(self.move_bias(hidden).index_select(0, row_indices)).relu_()
        output_weights = (self.move_output(hidden) * MOVE_OUTPUT_SCALE).index_select(0, row_indices)
        logits = (head * output_weights).sum(dim=1).float()
        return logits if self.prior is None else logits + moves @ self.prior, self.belief(hidden).float()


class ValueNetwork(nn.Module):
    """Sees every seat's cards, so it is given only self-play states or states sampled from a view."""

    def __init__(self, encoder: Encoder, size: NetworkSize) -> None:
        super().__init__()
        self.feature_scale = encoder.feature_scale
        self.trunk = _create_trunk(encoder.state_width, size)
        self.outcome = _create_zero_linear(size.width, encoder.outcome_width)

    def forward(self, states: Tensor) -> Tensor:
        """Map state features, (states, state_width), to encoded outcomes, (states, outcome_width)."""
        outcomes: Tensor = self.outcome(self.trunk(_scale_features(states, self.feature_scale)))
        return outcomes.float()


class QNetwork(nn.Module):
    """A centralized critic: it sees every seat's cards, and values each move. It is never exported."""

    def __init__(self, encoder: Encoder, size: NetworkSize) -> None:
        super().__init__()
        self.feature_scale = encoder.feature_scale
        self.trunk = _create_trunk(encoder.state_width, size)
        self.outcome = _create_zero_linear(size.width, encoder.move_width)

    def forward(self, states: Tensor, moves: Tensor) -> Tensor:
        """Map features (states, state_width) and (states, moves, move_width) to values (states, moves)."""
        move_weights: Tensor = self.outcome(self.trunk(_scale_features(states, self.feature_scale)))
        return (_scale_features(moves, self.feature_scale) * move_weights[:, None]).sum(dim=2)


class PolicyValueNetworks(TrainableNetworks):
    """The networks of a `CardModel`. The search networks are None unless `architecture.search` is set."""

    def __init__(self, encoder: Encoder, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.policy = PolicyNetwork(encoder, architecture)
        self.value = ValueNetwork(encoder, architecture)
        search_size = architecture.search
        self.search_policy = PolicyNetwork(encoder, search_size) if search_size else None
        self.search_value = ValueNetwork(encoder, search_size) if search_size else None
