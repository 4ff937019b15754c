import functools
import json

import numpy as np
import pytest
import torch

from kibitz import ModelError
from kibitz.adapters.onnx_runtime import load_and_validate_model, load_model, open_model
from kibitz.games.registry import GAMES
from kibitz.models.architecture import Architecture, NetworkSize
from kibitz.models.manifest import ModelFiles
from kibitz.models.registry import get_model_family
from kibitz.training.export.onnx_files import create_networks, load_networks
from tests.support.factories import make_model_files
from tests.support.inference import make_random_states

CARD_GAMES = pytest.mark.parametrize("game", [GAMES["doudizhu"], GAMES["holdem"]], ids=lambda game: game.name)


@functools.cache
def make_model_with_search_copies(game):
    """Return the bundled model with copies of its networks as search networks, which need no tracing."""
    parent = ModelFiles.read(game)
    source, architecture = load_networks(parent, game), parent.manifest.architecture
    size = NetworkSize(**architecture.model_dump())
    networks = create_networks(game, architecture.model_copy(update={"search": size}))
    for name in ("policy", "value", "search_policy", "search_value"):
        weights = source.get_submodule(name.removeprefix("search_")).state_dict()
        networks.get_submodule(name).load_state_dict(weights)
    return make_model_files(networks, game, parent)


def test_model_without_search_networks_is_its_own_search_evaluator(model):
    assert model.search_evaluator is model
    assert "search" not in json.loads(Architecture().model_dump_json())


@CARD_GAMES
def test_int8_search_networks_are_close_to_float_networks(game, tmp_path):
    make_model_with_search_copies(game).write(tmp_path)
    file_keys = ModelFiles.read(game, tmp_path).networks.keys()
    assert "search_policy_int8" in file_keys
    # Quantization would distort the bundled Hold'em value network.
    assert ("search_value_int8" in file_keys) == (game.name == "doudizhu")
    evaluator = load_model(game, tmp_path).search_evaluator
    reference, states = open_model(game, ModelFiles.read(game), int8=False), make_random_states(game, 300, 2)
    views = game.get_views(states)
    score_errors = evaluator.score_moves(views).scores - reference.score_moves(views).scores
    assert 0 < np.abs(score_errors).sum() / 2 / len(views) < 0.04
    expected_outcomes = reference.estimate_outcomes(states)
    outcome_errors = evaluator.estimate_outcomes(states) - expected_outcomes
    assert outcome_errors.std() < 0.1 * expected_outcomes.std()


def test_search_evaluator_is_cheaper_and_shared_by_all_callers():
    game, architecture = GAMES["doudizhu"], Architecture(search=NetworkSize(width=96, blocks=1))
    model = get_model_family(game, architecture).create_model(game, "doudizhu/1", architecture, None)
    assert model.search_evaluator.row_cost < 0.5 < model.row_cost == 1
    assert model.search_evaluator is model.search_evaluator is model.search_evaluator.search_evaluator


def test_validation_runs_search_networks():
    game = GAMES["holdem"]
    files = make_model_with_search_copies(game)
    networks = load_networks(files, game)
    torch.nn.init.constant_(networks.search_value.outcome.bias, np.nan)
    with np.errstate(invalid="ignore"), pytest.raises(ModelError, match="not finite"):
        load_and_validate_model(game, make_model_files(networks, game, files), "the model")


def test_family_without_search_networks_rejects_them():
    with pytest.raises(ModelError, match="a go model of kind 'residual' cannot have `search` networks"):
        get_model_family(GAMES["go"], Architecture(search=NetworkSize()))
