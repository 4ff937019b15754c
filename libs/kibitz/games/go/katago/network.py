"""The layers of a KataGo network (Wu, 2019), and the forward pass that all backends share.

A tensor has the shape (boards, rows, columns, channels). A global tensor has one row and one column.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from kibitz.arrays import Floats
from kibitz.games.go.kernels.katago_features import BOARD_SIZE, GLOBAL_FEATURE_COUNT

Tensor = Any
"""An array, or a symbolic tensor that supports `+`, `*` and `@`."""


class Activation(IntEnum):
    IDENTITY, RELU, MISH = range(3)


class Norm(NamedTuple):
    """A batch normalization, folded into a scale and a bias for each channel, and its activation."""

    scale: Floats
    bias: Floats
    activation: Activation


@dataclass(frozen=True, eq=False)
class ConvLayer:
    """A pre-activation convolution: `norm`, then `weights` (rows, columns, inputs, outputs)."""

    norm: Norm
    weights: Floats


class GlobalPooling(NamedTuple):
    """Pools a tensor's last channels over the board, and adds a linear map of them to the other channels."""

    norm: Norm
    weights: Floats


class ResidualBlock(NamedTuple):
    """Two convolutions, with either a pooling layer, nested blocks or nothing between them."""

    first_conv: ConvLayer
    pooling: GlobalPooling | None
    nested_blocks: list[ResidualBlock]
    last_conv: ConvLayer


class DenseLayer(NamedTuple):
    weights: Floats
    norm: Norm


class Network(NamedTuple):
    name: str
    plane_weights: Floats
    global_feature_weights: Floats
    blocks: list[ResidualBlock]
    head_conv: ConvLayer
    """Outputs the policy head's channels, then its pooled channels, then the value head's channels."""
    policy_pooling: GlobalPooling
    policy_norm: Norm
    policy_weights: Floats
    pass_layers: list[DenseLayer]
    value_norm: Norm
    value_layers: list[DenseLayer]
    ownership_weights: Floats

    @property
    def width(self) -> int:
        """The number of channels in the trunk."""
        return int(self.plane_weights.shape[-1])


def list_conv_layers(blocks: list[ResidualBlock]) -> list[ConvLayer]:
    """Return the convolutions of `blocks` and of their nested blocks, in the order of execution."""
    return [
        layer
        for block in blocks
        for layer in (block.first_conv, *list_conv_layers(block.nested_blocks), block.last_conv)
    ]


class Backend(ABC):
    """The tensor operations of the forward pass. A backend either computes them or builds a graph."""

    @abstractmethod
    def embed_planes(self, planes: Tensor, weights: Floats) -> Tensor:
        """Convolve the binary input `planes` with `weights`."""

    @abstractmethod
    def apply_norm(self, tensor: Tensor, norm: Norm) -> Tensor:
        """Scale, shift and activate each channel."""

    @abstractmethod
    def apply_conv(self, tensor: Tensor, layer: ConvLayer) -> Tensor:
        """Apply the layer's norm and then its convolution, with zero padding."""

    @abstractmethod
    def mean_pool(self, tensor: Tensor) -> Tensor:
        """Return each channel's mean over the board: (boards, 1, 1, channels)."""

    @abstractmethod
    def max_pool(self, tensor: Tensor) -> Tensor:
        """Return each channel's maximum over the board: (boards, 1, 1, channels)."""

    @abstractmethod
    def slice_channels(self, tensor: Tensor, start: int, stop: int) -> Tensor:
        """Return `tensor[..., start:stop]`."""

    @abstractmethod
    def concatenate(self, *tensors: Tensor) -> Tensor:
        """Concatenate along the last axis."""

    @abstractmethod
    def flatten(self, tensor: Tensor) -> Tensor:
        """Reshape to (boards, -1)."""

    def apply_conv_pair(self, tensor: Tensor, first_conv: ConvLayer, last_conv: ConvLayer) -> Tensor:
        """Apply two consecutive layers, which a backend may fuse."""
        return self.apply_conv(self.apply_conv(tensor, first_conv), last_conv)

    def forward(self, network: Network, planes: Tensor, global_features: Tensor) -> list[Tensor]:
        """Run `network` on `planes` and `global_features` (boards, 1, 1, GLOBAL_FEATURE_COUNT).

        Return the move logits (boards, points + 1), the ownership before tanh (boards, points), and the value
        outputs (boards, 4): the logits of a win, a loss and no result, and the lead.
        """
        size_feature = self.slice_channels(global_features, BOARD_SIZE, GLOBAL_FEATURE_COUNT)
        trunk = self.embed_planes(planes, network.plane_weights)
        trunk += global_features @ network.global_feature_weights
        heads = self.apply_conv(self._apply_blocks(trunk, network.blocks, size_feature), network.head_conv)

        policy_head, pooled = self._apply_pooling(heads, network.policy_pooling, size_feature)
        point_logits = self.apply_norm(policy_head, network.policy_norm) @ network.policy_weights
        logits = self.concatenate(
            self.flatten(point_logits), self.flatten(self._apply_dense(pooled, network.pass_layers))
        )

        channel_count = network.head_conv.weights.shape[-1]
        value_head = self.slice_channels(heads, channel_count - len(network.ownership_weights), channel_count)
        value_head = self.apply_norm(value_head, network.value_norm)
        mean = self.mean_pool(value_head)
        pooled = self.concatenate(
            mean, mean * size_feature, mean * (size_feature * size_feature + np.float32(-0.1))
        )
        value_outputs = self._apply_dense(pooled, network.value_layers)
        return [logits, self.flatten(value_head @ network.ownership_weights), self.flatten(value_outputs)]

    def _apply_blocks(self, trunk: Tensor, blocks: list[ResidualBlock], size_feature: Tensor) -> Tensor:
        for first_conv, pooling, nested_blocks, last_conv in blocks:
            if pooling:
                hidden, _ = self._apply_pooling(self.apply_conv(trunk, first_conv), pooling, size_feature)
                residual = self.apply_conv(hidden, last_conv)
            elif nested_blocks:
                hidden = self._apply_blocks(self.apply_conv(trunk, first_conv), nested_blocks, size_feature)
                residual = self.apply_conv(hidden, last_conv)
            else:
                residual = self.apply_conv_pair(trunk, first_conv, last_conv)
            residual += trunk
            trunk = residual
        return trunk

    def _apply_pooling(
        self, tensor: Tensor, pooling: GlobalPooling, size_feature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the unpooled channels with the pooling's bias added, and the pooled features."""
        out_channels = pooling.weights.shape[1]
        pooling_input = self.slice_channels(tensor, out_channels, out_channels + len(pooling.norm.scale))
        pooling_input = self.apply_norm(pooling_input, pooling.norm)
        mean = self.mean_pool(pooling_input)
        pooled = self.concatenate(mean, mean * size_feature, self.max_pool(pooling_input))
        return self.slice_channels(tensor, 0, out_channels) + pooled @ pooling.weights, pooled

    def _apply_dense(self, tensor: Tensor, layers: list[DenseLayer]) -> Tensor:
        for weights, norm in layers:
            tensor = self.apply_norm(tensor @ weights, norm)
        return tensor
