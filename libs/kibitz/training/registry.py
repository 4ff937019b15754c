"""Finds a game's training methods and networks through its plugin."""

import functools
import pkgutil
from dataclasses import replace
from typing import Any

from kibitz.errors import KibitzError, ModelError
from kibitz.games.contract import Game, is_card_game
from kibitz.games.registry import PLUGINS
from kibitz.models.architecture import Architecture
from kibitz.models.card_model import CARD_FAMILY
from kibitz.models.registry import get_model_families
from kibitz.training.methods import GameTraining
from kibitz.training.network_family import NetworkFamily
from kibitz.training.ppo.methods import (
    create_continuous_training_method,
    create_distillation_method,
    create_self_play_method,
)


def _load_training(game_name: str) -> GameTraining:
    """Return the training that the game's plugin refers to, or PPO self-play if it refers to none."""
    plugin = PLUGINS[game_name]
    if plugin.training is None:
        if not is_card_game(plugin.game):
            raise KibitzError(f"{game_name} is not a CardGame, so its GamePlugin must set `training`")
        return GameTraining(
            methods={"self-play": create_self_play_method(plugin.game)},
            trainer=create_continuous_training_method(plugin.game),
        )
    training = pkgutil.resolve_name(plugin.training)
    if not isinstance(training, GameTraining):
        raise KibitzError(f"{plugin.training}, the `training` of {game_name}, must be a GameTraining")
    return training


@functools.cache
def get_training(game_name: str) -> GameTraining:
    """Return the training of a game. If it has `CardModel`s, its methods include `distill`."""
    game, training = PLUGINS[game_name].game, _load_training(game_name)
    if "distill" in training.methods or not (is_card_game(game) and CARD_FAMILY in get_model_families(game)):
        return training
    self_play = training.methods.get("self-play")
    distillation = create_distillation_method(game, self_play.default_architecture if self_play else None)
    return replace(training, methods={**training.methods, "distill": distillation})


def get_network_family(game: Game, architecture: Architecture) -> NetworkFamily[Any]:
    """Return the family of `game` that has `architecture.kind`, or raise ModelError."""
    training = get_training(game.name)
    families = [method.network_family for method in training.methods.values()]
    for family in (*families, training.trainer.network_family):
        if architecture.kind in family.kinds:
            return family
    raise ModelError(f"{game.name} has no training method for a model of kind {architecture.kind!r}")
