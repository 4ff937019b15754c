"""Quantizes a card game's networks to int8. The residual stream, where errors accumulate, stays float32."""

from collections.abc import Iterable

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from kibitz.adapters.onnx_runtime import open_session
from kibitz.arrays import compute_row_indices, sample_index_per_row, softmax
from kibitz.games.contract import CardGame
from kibitz.models.integer_mlp.runtime import MOVE_OUTPUT_SCALE
from kibitz.models.registry import get_signatures
from kibitz.training.export.graph_writer import MICROSOFT_DOMAIN, GraphWriter, SymbolicTensor
from kibitz.training.ppo.networks import PolicyNetwork, PolicyValueNetworks, ResidualBlock, ValueNetwork

CALIBRATION_GAME_COUNT, CALIBRATION_STEP_COUNT = 128, 48
# Without VNNI, a CPU sums pairs of products in int16, which larger weights would overflow.
MAX_QUANTIZED_WEIGHT, MAX_QUANTIZED_INPUT = 64, 255
# Of a policy layer's calibration inputs. A value network is not clipped, as its rare large outputs matter.
POLICY_CLIPPED_FRACTION = 1e-5
MAX_VALUE_ERROR = 0.1  # of an int8 value network, relative to the standard deviation of its outputs
_ZERO_POINT = np.uint8(0)

type InputScales = dict[nn.Module, float]
"""The quantization scale of each linear layer's input."""


@torch.no_grad()
def _collect_calibration_batches(policy: PolicyNetwork, game: CardGame) -> list[dict[str, Tensor]]:
    """Return the inputs of the policy and value networks, by tensor name, at each step of self-play."""
    rng, batches = np.random.default_rng(0), []
    environment = game.create_environment(CALIBRATION_GAME_COUNT, rng)
    for _ in range(CALIBRATION_STEP_COUNT):
        offsets, moves = game.get_legal_moves(states := environment.states)
        features = game.encoder.encode_views(game.get_views(states), offsets, moves)
        arrays = (*features, compute_row_indices(offsets), game.encoder.encode_states(states))
        batch = dict(zip(("views", "moves", "owners", "states"), map(torch.from_numpy, arrays), strict=True))
        batches.append(batch)
        logits = policy(batch["views"], batch["moves"], batch["owners"])[0].numpy()
        move_indices = sample_index_per_row(
            offsets, softmax(offsets, logits), rng.random(CALIBRATION_GAME_COUNT)
        )
        next_states = game.apply_moves(states, moves[move_indices], skip_forced=True)
        environment.update_and_reset(next_states, game.is_terminal(next_states), rng)
    return batches


@torch.no_grad()
def _calibrate_input_scales(network: nn.Module, argument_lists: Iterable[list[Tensor]]) -> InputScales:
    """Measure the scales by calling `network` with each of `argument_lists`."""
    layer_inputs: dict[nn.Module, list[np.ndarray]] = {
        layer: [] for layer in network.modules() if isinstance(layer, nn.Linear)
    }

    def record_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        layer_inputs[layer].append(inputs[0].numpy().ravel())

    hooks = [layer.register_forward_pre_hook(record_input) for layer in layer_inputs]
    for arguments in argument_lists:
        network(*arguments)
    for hook in hooks:
        hook.remove()
    quantile = 1 - POLICY_CLIPPED_FRACTION * isinstance(network, PolicyNetwork)
    return {
        layer: max(float(np.quantile(np.concatenate(inputs), quantile)), 1e-3) / MAX_QUANTIZED_INPUT
        for layer, inputs in layer_inputs.items()
    }


def _quantize_with_relu(tensor: SymbolicTensor, scale: float) -> SymbolicTensor:
    """Quantize to uint8 with a zero point of 0, which also applies a ReLU."""
    return tensor.writer.add_node("QuantizeLinear", tensor, np.float32(scale), _ZERO_POINT)


def _apply_linear(
    layer: nn.Linear, inputs: SymbolicTensor, input_scale: float, output_scale: float = 0, gain: float = 1
) -> SymbolicTensor:
    """Apply `gain * layer` to uint8 `inputs`. The output is float32, or uint8 if `output_scale` is set."""
    weights = layer.weight.detach().numpy().T
    biases = np.zeros(layer.out_features) if layer.bias is None else layer.bias.detach().numpy()
    weight_scales = np.maximum(
        np.abs(weights).max(axis=0) / MAX_QUANTIZED_WEIGHT, np.abs(biases) / input_scale / 2**30 + 1e-12
    )
    input_operands = inputs, np.float32(input_scale), _ZERO_POINT
    layer_operands = (
        np.round(weights / weight_scales).astype(np.int8),
        (gain * weight_scales).astype(np.float32),
        np.zeros(len(weight_scales), np.int8),
        np.round(biases / weight_scales / input_scale).astype(np.int32),
    )
    output_operands = (np.float32(output_scale), _ZERO_POINT) if output_scale else ()
    return inputs.writer.add_node(
        "QGemm", *input_operands, *layer_operands, *output_operands, domain=MICROSOFT_DOMAIN
    )


def _apply_trunk(
    network: PolicyNetwork | ValueNetwork, features: SymbolicTensor, scales: InputScales, output_scale: float
) -> SymbolicTensor:
    """Return the output of the trunk of `network`, quantized with `output_scale`."""
    input_layer, *blocks, _ = network.trunk
    assert isinstance(input_layer, nn.Linear)
    stream = _apply_linear(input_layer, features, 1 / network.feature_scale)
    for block in blocks:
        assert isinstance(block, ResidualBlock)
        stream_scale, hidden_scale = scales[block.inner], scales[block.outer]
        hidden = _apply_linear(
            block.inner, _quantize_with_relu(stream, stream_scale), stream_scale, hidden_scale
        )
        stream = _apply_linear(block.outer, hidden, hidden_scale) + stream
    return _quantize_with_relu(stream, output_scale)


def _serialize_int8_policy(writer: GraphWriter, policy: PolicyNetwork, scales: InputScales) -> bytes:
    (views, moves, row_indices), input_scale = writer.inputs, 1 / policy.feature_scale
    trunk_scale = scales[policy.belief]
    trunk = _apply_trunk(policy, views, scales, trunk_scale)
    move_biases = writer.add_node("Gather", _apply_linear(policy.move_bias, trunk, trunk_scale), row_indices)
    view_weights = _apply_linear(policy.move_output, trunk, trunk_scale, gain=MOVE_OUTPUT_SCALE)
    move_weights = writer.add_node("Gather", view_weights, row_indices)
    move_hidden = writer.add_node("Relu", _apply_linear(policy.move_input, moves, input_scale) + move_biases)
    logits = writer.add_node("ReduceSum", move_hidden * move_weights, np.array([1]), keepdims=0)
    if policy.prior is not None:
        float_moves = writer.add_node("Cast", moves, to=onnx.TensorProto.FLOAT)
        logits += float_moves @ (policy.prior.numpy() * np.float32(input_scale))
    return writer.serialize_model(logits, _apply_linear(policy.belief, trunk, trunk_scale))


def _serialize_int8_value(writer: GraphWriter, value: ValueNetwork, scales: InputScales) -> bytes:
    trunk_scale = scales[value.outcome]
    trunk = _apply_trunk(value, writer.inputs[0], scales, trunk_scale)
    return writer.serialize_model(_apply_linear(value.outcome, trunk, trunk_scale))


@torch.no_grad()
def _is_value_accurate(content: bytes, value: ValueNetwork, state_features: Tensor) -> bool:
    expected = value(state_features).numpy()
    (outputs,) = open_session(content).run(None, {"states": state_features.numpy()})
    return bool(np.sqrt(np.square(outputs - expected).mean()) <= MAX_VALUE_ERROR * expected.std())


def quantize_networks(
    networks: PolicyValueNetworks, game: CardGame, names: Iterable[str]
) -> dict[str, bytes]:
    """Return each of the `networks` in `names` as a serialized int8 ONNX model, by name.

    A value network is omitted if quantization would exceed MAX_VALUE_ERROR.
    """
    signatures = get_signatures(game, networks.architecture)
    batches, files = _collect_calibration_batches(networks.policy, game), {}
    for name in names:
        network, signature = networks.get_submodule(name), signatures[name]
        argument_lists = ([batch[input_name] for input_name in signature.inputs] for batch in batches)
        writer, scales = GraphWriter(name, signature), _calibrate_input_scales(network, argument_lists)
        if isinstance(network, PolicyNetwork):
            files[name] = _serialize_int8_policy(writer, network, scales)
        else:
            assert isinstance(network, ValueNetwork)
            content = _serialize_int8_value(writer, network, scales)
            if _is_value_accurate(content, network, torch.cat([batch["states"] for batch in batches])):
                files[name] = content
    return files
