"""Reads KataGo's `.bin.gz` format: text tokens with each layer's name and sizes, then `@BIN@` and floats."""

import gzip
import io
import math
import zlib

import numpy as np

from kibitz.arrays import Floats
from kibitz.errors import ModelError, truncate_repr
from kibitz.games.go.katago.network import (
    Activation,
    ConvLayer,
    DenseLayer,
    GlobalPooling,
    Network,
    Norm,
    ResidualBlock,
)
from kibitz.games.go.kernels.katago_features import GLOBAL_FEATURE_COUNT, PLANE_COUNT

SUPPORTED_VERSIONS = range(8, 17)
# The first format version with each feature.
ACTIVATION_NAMES_VERSION, OUTPUT_MULTIPLIERS_VERSION, EXTENDED_HEADER_VERSION = 11, 13, 15
FILE_PLANE_COUNT, FILE_GLOBAL_FEATURE_COUNT = 22, 19
DEFAULT_LEAD_MULTIPLIER = 20.0
MAX_FILE_BYTES = 900 << 20  # the file must fit in one database field
MAX_TOKEN_BYTES, MAX_CHANNELS, MAX_BLOCKS = 200, 4096, 256
_BINARY_MARKER = b"@BIN@"


class _FormatError(Exception):
    """Its message follows the file's name in a ModelError."""


def _make_bias_norm(bias: Floats, activation: Activation = Activation.IDENTITY) -> Norm:
    return Norm(np.ones_like(bias), bias, activation)


class _NetworkReader:
    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file, self._version = file, 0
        self._location = "its header"  # for error messages

    def _read_bytes(self, byte_count: int) -> bytes:
        if len(content := self._file.read(byte_count)) < byte_count:
            raise EOFError
        return content

    def _read_token(self) -> str:
        token = b""
        for _ in range(MAX_TOKEN_BYTES):
            character = self._read_bytes(1)
            token += character.strip()
            if token == _BINARY_MARKER or token and character.isspace():
                return token.decode("ascii", "replace")
        raise _FormatError(
            f"is not a KataGo network: {self._location} has a token of over {MAX_TOKEN_BYTES} bytes"
        )

    def _read_number(self) -> float:
        token = self._read_token()
        try:
            if math.isfinite(number := float(token)):
                return number
        except ValueError:
            pass
        raise _FormatError(
            f"is not a KataGo network: {self._location} has {truncate_repr(token)} instead of a number"
        )

    def _skip_numbers(self, number_count: int) -> None:
        for _ in range(number_count):
            self._read_number()

    def _read_dimension(
        self, allowed_sizes: int | range | tuple[int, ...] = range(1, MAX_CHANNELS + 1)
    ) -> int:
        size = self._read_number()
        if size not in ((allowed_sizes,) if isinstance(allowed_sizes, int) else allowed_sizes):
            if isinstance(allowed_sizes, range):
                expected = f"{allowed_sizes[0]} to {allowed_sizes[-1]}"
            else:
                expected = " or ".join(map(str, np.atleast_1d(allowed_sizes)))
            raise _FormatError(
                f"is unsupported: {self._location} has a size of {size:g}; expected {expected}"
            )
        return int(size)

    def _read_layer_name(self) -> None:
        self._location = f"the layer {truncate_repr(self._read_token())}"

    def _read_floats(self, *shape: int) -> Floats:
        if self._read_token() != _BINARY_MARKER.decode():
            raise _FormatError(f"has no binary weights in {self._location}; use the .bin.gz, not the .txt.gz")
        byte_count = 4 * math.prod(shape)
        if self._file.tell() + byte_count > MAX_FILE_BYTES:
            raise _FormatError(f"is over the limit of {MAX_FILE_BYTES >> 20} MB when decompressed")
        values = np.frombuffer(self._read_bytes(byte_count), "<f4").reshape(shape)
        if not np.isfinite(values).all():
            raise _FormatError(f"is corrupt: {self._location} has weights that are not finite")
        return values.copy()

    def _read_out_channels(self, expected_count: int | None) -> int:
        return self._read_dimension() if expected_count is None else self._read_dimension(expected_count)

    def _read_conv(
        self, in_channels: int, out_channels: int | None = None, *, filter_sizes: tuple[int, ...] = (1, 3)
    ) -> Floats:
        self._read_layer_name()
        height = self._read_dimension(filter_sizes)
        shape = (
            height,
            self._read_dimension(height),
            self._read_dimension(in_channels),
            self._read_out_channels(out_channels),
        )
        for _ in range(2):  # the dilations
            self._read_dimension(1)
        return self._read_floats(*shape)

    def _read_matrix(self, in_channels: int, out_channels: int | None = None) -> Floats:
        self._read_layer_name()
        return self._read_floats(self._read_dimension(in_channels), self._read_out_channels(out_channels))

    def _read_activation(self) -> Activation:
        self._read_layer_name()
        token = self._read_token() if self._version >= ACTIVATION_NAMES_VERSION else "RELU"
        if (name := token.removeprefix("ACTIVATION_")) not in Activation.__members__:
            raise _FormatError(
                f"is unsupported: {self._location} has the unknown activation {truncate_repr(token)}"
            )
        return Activation[name]

    def _read_norm(self, width: int) -> Norm:
        self._read_layer_name()
        self._read_dimension(width)
        epsilon, has_scale, has_bias = self._read_number(), self._read_number(), self._read_number()
        mean, variance = self._read_floats(width), self._read_floats(width) + np.float32(epsilon)
        if variance.min() <= 0:
            raise _FormatError(f"is corrupt: {self._location} has a variance that is not positive")
        scale: Floats = np.divide(self._read_floats(width) if has_scale else 1, np.sqrt(variance))
        bias = (self._read_floats(width) if has_bias else 0) - scale * mean
        return Norm(scale, bias, self._read_activation())

    def _read_dense(
        self, in_channels: int, out_channels: int | None = None, *, has_activation: bool = False
    ) -> DenseLayer:
        weights = self._read_matrix(in_channels, out_channels)
        self._read_layer_name()
        bias = self._read_floats(self._read_dimension(weights.shape[1]))
        activation = self._read_activation() if has_activation else Activation.IDENTITY
        return DenseLayer(weights, _make_bias_norm(bias, activation))

    def _read_pooling(self, main_weights: Floats) -> tuple[Floats, GlobalPooling]:
        """Read a pooling branch. Its convolution has the same input as `main_weights`, so both are fused."""
        filter_size, _, in_channels, out_channels = main_weights.shape
        branch_weights = self._read_conv(in_channels, filter_sizes=(filter_size,))
        branch_width = branch_weights.shape[3]
        pooling = GlobalPooling(
            self._read_norm(branch_width), self._read_matrix(3 * branch_width, out_channels)
        )
        return np.concatenate((main_weights, branch_weights), axis=3), pooling

    def _read_block(self, width: int, *, allows_nesting: bool) -> ResidualBlock:
        block_type = self._read_token()
        has_nested_blocks = allows_nesting and block_type == "nested_bottleneck_block"
        if not has_nested_blocks and block_type not in ("ordinary_block", "gpool_block"):
            raise _FormatError(
                f"is unsupported: it has a block of the unknown type {truncate_repr(block_type)}"
            )
        self._read_layer_name()
        nested_count = self._read_dimension(range(1, MAX_BLOCKS)) if has_nested_blocks else 0
        norm, weights, pooling = self._read_norm(width), self._read_conv(width), None
        hidden_width = weights.shape[3]
        if block_type == "gpool_block":
            weights, pooling = self._read_pooling(weights)
        nested_blocks = [self._read_block(hidden_width, allows_nesting=False) for _ in range(nested_count)]
        last_conv = ConvLayer(self._read_norm(hidden_width), self._read_conv(hidden_width, width))
        return ResidualBlock(ConvLayer(norm, weights), pooling, nested_blocks, last_conv)

    def _read_header(self) -> float:
        """Return the multiplier that converts the lead output to points."""
        if (version := self._read_number()) not in SUPPORTED_VERSIONS:
            supported = f"{SUPPORTED_VERSIONS[0]} to {SUPPORTED_VERSIONS[-1]}"
            raise _FormatError(f"has version {version:g} of KataGo's format; Kibitz supports {supported}")
        self._version = int(version)
        self._read_dimension(FILE_PLANE_COUNT)
        self._read_dimension(FILE_GLOBAL_FEATURE_COUNT)
        lead_multiplier = DEFAULT_LEAD_MULTIPLIER
        if version >= OUTPUT_MULTIPLIERS_VERSION:
            lead_multiplier = [self._read_number() for _ in range(7)][3]
        if version >= EXTENDED_HEADER_VERSION:
            if self._read_number():
                raise _FormatError("is a human imitation network, whose player rank input is unsupported")
            self._skip_numbers(7)
        return lead_multiplier

    def _read_value_layers(self, in_channels: int, lead_multiplier: float) -> list[DenseLayer]:
        """Return a hidden layer, and one output layer for the three result logits and the lead."""
        hidden_layer = self._read_dense(in_channels, has_activation=True)
        hidden_width = hidden_layer.weights.shape[1]
        result_layer = self._read_dense(hidden_width, 3)
        score_layer = self._read_dense(hidden_width, 4 if self._version == 8 else 6)
        weights = np.hstack((result_layer.weights, lead_multiplier * score_layer.weights[:, 2:3]))
        bias = np.hstack((result_layer.norm.bias, lead_multiplier * score_layer.norm.bias[2:3]))
        return [hidden_layer, DenseLayer(weights, _make_bias_norm(bias))]

    def _read_pass_layers(self, in_channels: int) -> list[DenseLayer]:
        """Newer networks have several policy outputs. Only the first, the main policy, is kept."""
        layers = []
        if self._version >= EXTENDED_HEADER_VERSION:
            layers.append(self._read_dense(in_channels, has_activation=True))
            in_channels = layers[0].weights.shape[1]
        weights = self._read_matrix(in_channels)[:, :1].copy()
        return [*layers, DenseLayer(weights, _make_bias_norm(np.zeros(1, np.float32)))]

    def read_network(self) -> Network:
        name, lead_multiplier = self._read_token(), self._read_header()
        self._read_layer_name()
        block_count, width = self._read_dimension(range(1, MAX_BLOCKS)), self._read_dimension()
        self._skip_numbers(10 if self._version >= EXTENDED_HEADER_VERSION else 4)
        plane_weights = self._read_conv(FILE_PLANE_COUNT, width, filter_sizes=(1, 3, 5))
        global_feature_weights = self._read_matrix(FILE_GLOBAL_FEATURE_COUNT, width)
        blocks = [self._read_block(width, allows_nesting=True) for _ in range(block_count)]
        trunk_norm = self._read_norm(width)

        self._read_layer_name()
        policy_head_weights, policy_pooling = self._read_pooling(self._read_conv(width, filter_sizes=(1,)))
        pooled_width, policy_width = policy_pooling.weights.shape
        policy_norm = self._read_norm(policy_width)
        policy_weights = self._read_conv(policy_width, filter_sizes=(1,))[0, 0, :, :1].copy()
        pass_layers = self._read_pass_layers(pooled_width)

        self._read_layer_name()
        value_head_weights = self._read_conv(width, filter_sizes=(1,))
        value_width = value_head_weights.shape[3]
        value_norm = self._read_norm(value_width)
        value_layers = self._read_value_layers(3 * value_width, lead_multiplier)
        ownership_weights = self._read_conv(value_width, 1, filter_sizes=(1,))[0, 0]
        if self._file.read(MAX_TOKEN_BYTES).strip():  # reaching the end also makes gzip verify its checksum
            raise _FormatError("is corrupt: it has data after its last layer")
        padding = ((0, GLOBAL_FEATURE_COUNT - FILE_GLOBAL_FEATURE_COUNT), (0, 0))
        return Network(
            name=name,
            plane_weights=plane_weights[:, :, :PLANE_COUNT].copy(),
            global_feature_weights=np.pad(global_feature_weights, padding),
            blocks=blocks,
            head_conv=ConvLayer(
                trunk_norm, np.concatenate((policy_head_weights, value_head_weights), axis=3)
            ),
            policy_pooling=policy_pooling,
            policy_norm=policy_norm,
            policy_weights=policy_weights,
            pass_layers=pass_layers,
            value_norm=value_norm,
            value_layers=value_layers,
            ownership_weights=ownership_weights,
        )


def read_network(content: bytes, file_name: str) -> Network:
    """Parse the gzip-compressed `content`, or raise a ModelError that names `file_name`."""
    try:
        return _NetworkReader(gzip.GzipFile(fileobj=io.BytesIO(content))).read_network()
    except EOFError:
        raise ModelError(f"{file_name} is truncated; download it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ModelError(f"{file_name} is corrupt, or is not a .bin.gz file: {error}") from None
    except _FormatError as error:
        raise ModelError(f"{file_name} {error}") from None
