"""The networks of the imitation baselines: a CNN, ResNet-34, and ResNet-34 with CBAM.

Strides and the final pooling act only along the columns, so that the dense layer can distinguish the ranks.
"""

import torch
from torch import Tensor, nn

from kibitz.games.doudizhu.kernels.baseline_actions import KICKER_ACTION_COUNT, MAIN_ACTIONS
from kibitz.games.doudizhu.kernels.baseline_features import IMITATION_INPUT_SHAPE
from kibitz.models.architecture import Architecture

RESNET_34_BLOCK_COUNTS = (3, 4, 6, 3)  # for each stage; the channel count doubles between stages
CBAM_REDUCTION_RATIO = 16


def _create_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Module:
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, (1, stride), kernel_size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels))


def _create_conv_pair(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    first_layer = _create_conv_norm(in_channels, out_channels, stride=stride)
    return nn.Sequential(first_layer, nn.ReLU(), _create_conv_norm(out_channels, out_channels))


class Cbam(nn.Module):
    """Convolutional block attention (Woo et al., 2018): channel attention, then spatial attention."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        hidden_width = max(channel_count // CBAM_REDUCTION_RATIO, 4)
        self.channels = nn.Sequential(
            nn.Linear(channel_count, hidden_width), nn.ReLU(), nn.Linear(hidden_width, channel_count)
        )
        self.places = nn.Conv2d(2, 1, 7, padding=3)  # spatial attention; the name is a stored key

    def forward(self, features: Tensor) -> Tensor:
        channel_logits: Tensor = self.channels(features.mean((2, 3))) + self.channels(features.amax((2, 3)))
        features = features * channel_logits.sigmoid()[:, :, None, None]
        pooled = torch.cat((features.mean(1, keepdim=True), features.amax(1, keepdim=True)), 1)
        spatial_logits: Tensor = self.places(pooled)
        return features * spatial_logits.sigmoid()


class BasicBlock(nn.Module):
    """ResNet's basic block. It halves the columns when it doubles the channels."""

    def __init__(self, in_channels: int, out_channels: int, has_attention: bool) -> None:
        super().__init__()
        self.stride = stride = out_channels // in_channels
        # The residual branch; the name is a stored key.
        self.change = nn.Sequential(
            _create_conv_pair(in_channels, out_channels, stride), *[Cbam(out_channels)] * has_attention
        )
        self.shortcut = _create_conv_norm(in_channels, out_channels, 1) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        # Slice in place of a stride: on AVX2, oneDNN overruns a buffer in a narrow strided 1x1 convolution.
        return torch.relu(self.change(features) + self.shortcut(features[..., :: self.stride]))


class ImitationNetwork(nn.Module):
    """The policy whose trunk `architecture.kind` selects."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        rank_count, _, plane_count = IMITATION_INPUT_SHAPE
        width, layers = architecture.width, list[nn.Module]()
        if architecture.kind == "cnn":
            layers += (
                _create_conv_pair(width if index else plane_count, width)
                for index in range(architecture.blocks)
            )
        else:
            layers += (_create_conv_norm(plane_count, width), nn.ReLU())
            for stage, block_count in enumerate(RESNET_34_BLOCK_COUNTS):
                for _ in range(block_count):
                    layers.append(BasicBlock(width, architecture.width << stage, architecture.kind == "cbam"))
                    width = architecture.width << stage
        self.trunk = nn.Sequential(*layers)
        self.outputs = nn.Linear(rank_count * width, len(MAIN_ACTIONS) + KICKER_ACTION_COUNT)

    def forward(self, views: Tensor, row_indices: Tensor, main_actions: Tensor, kickers: Tensor) -> Tensor:
        """Return a logit for each move: that of its main action, plus those of its kickers."""
        pooled = self.trunk(views.float().permute(0, 3, 1, 2)).mean(3).flatten(1)
        main_outputs, kicker_outputs = (
            self.outputs(pooled).float().split((len(MAIN_ACTIONS), KICKER_ACTION_COUNT), 1)
        )
        main_indices = row_indices * len(MAIN_ACTIONS) + main_actions
        main_logits: Tensor = main_outputs.flatten().index_select(0, main_indices)
        kicker_logits: Tensor = (kicker_outputs.index_select(0, row_indices) * kickers.float()).sum(1)
        return main_logits + kicker_logits
