"""Go's networks. They use only convolutions and global pooling, so one set of weights serves every size."""

import torch
from torch import Tensor, nn

from kibitz.games.go.kernels.features import FEATURE_SCALE, ILLEGAL, PLANE_COUNT, STONES
from kibitz.models.architecture import Architecture
from kibitz.training.network_family import TrainableNetworks

PREDICTED_MOVE_COUNT = 3  # the next move, and the two after it
GATE_WIDTH = 8
LEAD_BIAS_SCALE = 8  # in points, for a mean output of 1
LEAD_CORRECTION_SCALE = 0.25  # in points, for an output of 1 at one intersection


def _to_channels_first(planes: Tensor) -> Tensor:
    """Convert uint8 planes, (boards, size, size, PLANE_COUNT), to NCHW floats, divided by FEATURE_SCALE."""
    return planes.permute(0, 3, 1, 2).float() * (1 / FEATURE_SCALE)


def _create_convolution(in_channels: int, out_channels: int, kernel_size: int, gain: float = 1) -> nn.Conv2d:
    """Return a size-preserving convolution with He initialization, scaled by `gain`."""
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    nn.init.normal_(layer.weight, std=gain * (2 / (in_channels * kernel_size**2)) ** 0.5)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class ResidualBlock(nn.Module):
    """Has no batch normalization, whose statistics would vary with the board size. Whitening replaces it."""

    def __init__(self, width: int, *, has_global_pooling: bool) -> None:
        super().__init__()
        self.inner = _create_convolution(width, width, 3)
        self.outer = _create_convolution(width, width, 3, gain=0.1)
        # The global pooling bias. Checkpoints store this attribute's name.
        self.overview = _create_convolution(width, width, 1, gain=0.1) if has_global_pooling else None

    def forward(self, hidden: Tensor) -> Tensor:
        inner = self.inner(hidden)
        if self.overview is not None:
            inner = inner + self.overview(hidden.mean(dim=(2, 3), keepdim=True))
        output: Tensor = self.outer(inner.relu_()).add_(hidden).relu_()
        return output


class BoardNetwork(nn.Module):
    """Predicts moves, ownership and the score, all for the player to move.

    The score is the lead before komi, with its uncertainty, the spread. The value is tanh(lead with komi /
    spread), so the network handles any komi, and can train on games whose komi is unknown.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, head_width = architecture.width, architecture.move_head_width
        blocks = (
            ResidualBlock(width, has_global_pooling=index % 3 == 2) for index in range(architecture.blocks)
        )
        head = _create_convolution(width, head_width, 1)
        self.trunk = nn.Sequential(
            _create_convolution(PLANE_COUNT, width, 3), nn.ReLU(True), *blocks, head, nn.ReLU(True)
        )
        # A move map and a pass map for each predicted move, then four maps for ownership and the score.
        self.outcome = _create_convolution(head_width, 2 * PREDICTED_MOVE_COUNT + 4, 1, gain=0)

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Map `planes`, (boards, size, size, PLANE_COUNT), to four outputs.

        They are the move logits, (boards, area + 1), with the pass last; the ownership, (boards, area); the
        lead and the spread, (boards, 2); and the logits of the future moves, (boards, 2, area + 1).
        """
        hidden = self.trunk(_to_channels_first(planes))
        with torch.autocast(hidden.device.type, enabled=False):  # sums over the board need float32
            maps = self.outcome(hidden.float()).flatten(2)
        pass_logits = 4 * maps[:, PREDICTED_MOVE_COUNT : 2 * PREDICTED_MOVE_COUNT].mean(dim=2, keepdim=True)
        logits = torch.cat((maps[:, :PREDICTED_MOVE_COUNT], pass_logits), dim=2)
        ownership_logits, lead_correction, lead_bias, variance_logits = (
            maps[:, 2 * PREDICTED_MOVE_COUNT + index] for index in range(4)
        )
        ownership = ownership_logits.tanh()
        area_lead = (ownership + LEAD_CORRECTION_SCALE * lead_correction).sum(dim=1)
        lead = area_lead + LEAD_BIAS_SCALE * lead_bias.mean(dim=1)
        lead_scale = (1 + 2 * nn.functional.softplus(2 * variance_logits).sum(dim=1)).sqrt()
        return logits[:, 0], ownership, torch.stack((lead, lead_scale), dim=1), logits[:, 1:]


class GateNetwork(nn.Module):
    """The gate of the mixture of experts. Its inputs are the position and the imitation expert's policy."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            _create_convolution(PLANE_COUNT, GATE_WIDTH, 1),
            nn.ReLU(),
            ResidualBlock(GATE_WIDTH, has_global_pooling=False),
        )
        self.outcome = nn.Linear(2 * GATE_WIDTH + 3, 2)
        nn.init.zeros_(self.outcome.weight)

    def forward(self, planes: Tensor, logits: Tensor) -> Tensor:
        """Return the weights of the imitation expert and of the search, (boards, 2). They sum to 1."""
        image = _to_channels_first(planes)
        hidden = self.trunk(image).flatten(2)
        illegal_mask = image[:, STONES] + image[:, STONES + 1] + image[:, ILLEGAL]
        log_probabilities = (logits[:, :-1] - 100 * illegal_mask.flatten(1)).log_softmax(dim=1)
        probabilities = log_probabilities.exp()
        entropy = -(probabilities * log_probabilities).sum(dim=1)
        area = torch.ones_like(probabilities).sum(dim=1)
        confidence_features = entropy - 2, 4 * probabilities.amax(dim=1) - 2, area.log() - 5  # about centered
        policy_weighted_hidden = (hidden * probabilities[:, None]).sum(dim=2)
        features = torch.cat(
            (hidden.mean(dim=2), policy_weighted_hidden, torch.stack(confidence_features, dim=1)), dim=1
        )
        weights: Tensor = self.outcome(features).softmax(dim=1)
        return weights


class GoNetworks(TrainableNetworks):
    """`expert` is a frozen copy of `board`, from when it had been trained only on recorded games."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.board, self.expert = BoardNetwork(architecture), BoardNetwork(architecture)
        self.gate = GateNetwork()
        self.to(memory_format=torch.channels_last)
