"""Finds the `ModelFamily` of a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from kibitz.errors import ModelError
from kibitz.games.contract import Game
from kibitz.games.registry import PLUGINS
from kibitz.models.architecture import Architecture
from kibitz.models.card_model import CARD_FAMILY, Model, Runtime
from kibitz.models.family import ModelFamily, Signature

if TYPE_CHECKING:
    from kibitz.models.manifest import Manifest


def get_model_families(game: Game) -> Sequence[ModelFamily]:
    """Return the families of the models that can play `game`."""
    return PLUGINS[game.name].model_families or (CARD_FAMILY,)


def get_model_family(game: Game, architecture: Architecture) -> ModelFamily:
    """Return the family of `game` that has `architecture.kind`, or raise ModelError."""
    families = {kind: family for family in get_model_families(game) for kind in family.kinds}
    if architecture.kind not in families:
        kinds = ", ".join(families)
        raise ModelError(f"{game.name} has no model of kind {architecture.kind!r}; its kinds are {kinds}")
    family = families[architecture.kind]
    if architecture.search and not family.supports_search_networks:
        raise ModelError(f"a {game.name} model of kind {architecture.kind!r} cannot have `search` networks")
    return family


def get_signatures(game: Game, architecture: Architecture) -> dict[str, Signature]:
    """Return the inputs and outputs of each network of a model of `game`, by name."""
    return get_model_family(game, architecture).get_signatures(game, architecture)


def create_model(game: Game, manifest: Manifest, runtime: Runtime) -> Model:
    """Return the evaluator of the model that `manifest` describes, whose networks run on `runtime`."""
    architecture = manifest.architecture
    return get_model_family(game, architecture).create_model(game, manifest.name, architecture, runtime)
