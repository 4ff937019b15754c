"""The integer runtime, against ONNX Runtime in float32."""

import functools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from kibitz.adapters.onnx_runtime import OnnxRuntime, open_model
from kibitz.arrays import compute_row_indices
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.holdem.game import HOLDEM
from kibitz.models.architecture import Architecture
from kibitz.models.integer_mlp.runtime import IntegerRuntime
from kibitz.models.manifest import ModelFiles
from kibitz.models.registry import get_signatures
from tests.support.inference import make_random_states

BUNDLED_FILES = ModelFiles.read(DOUDIZHU)


def make_inputs(state_count):
    states = make_random_states(DOUDIZHU, state_count, 0)
    offsets, moves = DOUDIZHU.get_legal_moves(states)
    views, move_features = DOUDIZHU.encoder.encode_views(DOUDIZHU.get_views(states), offsets, moves)
    return {
        "policy": {"views": views, "moves": move_features, "owners": compute_row_indices(offsets)},
        "value": {"states": DOUDIZHU.encoder.encode_states(states)},
    }


def open_runtimes(architecture, files):
    """Return the integer runtime, the networks that it leaves to ONNX Runtime, and a float runtime."""
    signatures, fallback_networks = get_signatures(DOUDIZHU, architecture), []
    create_float_runtime = functools.partial(OnnxRuntime, DOUDIZHU, architecture)

    def create_fallback(networks):
        fallback_networks.extend(networks)
        return create_float_runtime(networks)

    runtime = IntegerRuntime(signatures, dict.fromkeys(signatures, architecture), files, create_fallback)
    return runtime, fallback_networks, create_float_runtime(files)


def edit_weights(network, edit):
    """Return the bundled ONNX file of `network`, with `edit(name, array)` applied to each weight."""
    model = onnx.load_from_string(BUNDLED_FILES.networks[network])
    for tensor in model.graph.initializer:
        if tensor.name.endswith((".weight", ".bias")):
            tensor.CopyFrom(
                numpy_helper.from_array(edit(tensor.name, numpy_helper.to_array(tensor)), tensor.name)
            )
    return model.SerializeToString()


def assert_outputs_are_close(runtime, float_runtime, network, inputs):
    for actual, expected in zip(
        runtime.run(network, inputs), float_runtime.run(network, inputs), strict=True
    ):
        assert actual.shape == expected.shape
        assert np.std(actual - expected) < 0.08 * expected.std()


@pytest.mark.parametrize("network", ["policy", "value"])
@pytest.mark.parametrize("max_feature", [1, 3])
def test_outputs_match_float_network(network, max_feature):
    files, inputs = {network: BUNDLED_FILES.networks[network]}, make_inputs(100)[network]
    runtime, fallback_networks, float_runtime = open_runtimes(BUNDLED_FILES.manifest.architecture, files)
    for name in inputs.keys() - {"owners"}:
        inputs[name][:, ::7] *= max_feature
    assert not fallback_networks
    assert_outputs_are_close(runtime, float_runtime, network, inputs)


@pytest.mark.parametrize("network", ["policy", "value"])
def test_widths_need_not_be_multiples_of_the_block(network):
    size = BUNDLED_FILES.manifest.architecture
    new_sizes = {size.width: 45, size.move_head_width: 21}
    content = edit_weights(
        network, lambda _, array: array[tuple(slice(new_sizes.get(n)) for n in array.shape)]
    )
    architecture = Architecture(width=45, blocks=size.blocks, move_head_width=21)
    runtime, fallback_networks, float_runtime = open_runtimes(architecture, {network: content})
    assert not fallback_networks
    assert_outputs_are_close(runtime, float_runtime, network, make_inputs(40)[network])


def test_input_layer_cannot_overflow():
    content = edit_weights("value", lambda name, array: np.abs(array) if name == "trunk.0.weight" else array)
    runtime, _, float_runtime = open_runtimes(BUNDLED_FILES.manifest.architecture, {"value": content})
    states = np.ones((2, DOUDIZHU.encoder.state_width), np.uint8)
    assert_outputs_are_close(runtime, float_runtime, "value", {"states": states})


def test_result_does_not_depend_on_batch(model):
    states = make_random_states(DOUDIZHU, 53, 1)
    views = DOUDIZHU.get_views(states)
    scores = np.concatenate([model.score_moves(view).scores for view in views[:, None]])
    assert model.score_moves(views).scores.tolist() == scores.tolist()
    outcomes = np.concatenate([model.estimate_outcomes(state) for state in states[:, None]])
    assert model.estimate_outcomes(states).tolist() == outcomes.tolist()


def test_network_of_another_size_or_with_nan_runs_on_onnx_runtime():
    architecture, value_file = BUNDLED_FILES.manifest.architecture, BUNDLED_FILES.networks["value"]
    assert open_runtimes(architecture.model_copy(update={"width": 64}), {"value": value_file})[1] == ["value"]
    nan_file = edit_weights("value", lambda _, array: array * np.nan)
    assert open_runtimes(architecture, {"value": nan_file})[1] == ["value"]


def test_only_games_with_binary_features_use_the_runtime():
    assert isinstance(open_model(DOUDIZHU, BUNDLED_FILES).runtime, IntegerRuntime)
    assert isinstance(open_model(HOLDEM, ModelFiles.read(HOLDEM)).runtime, OnnxRuntime)
