"""Models as evaluators: they encode positions, run the networks on a `Runtime`, and decode the outputs."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

import numpy as np

from kibitz.arrays import Floats, compute_row_indices, softmax
from kibitz.errors import ModelError
from kibitz.games.contract import CardGame, Encoder, Game, States, Views, is_card_game
from kibitz.levels import Source
from kibitz.models.architecture import Architecture, NetworkSize
from kibitz.models.family import ModelFamily, NativeBackend, Shape, Signature
from kibitz.models.integer_mlp.runtime import IntegerRuntime
from kibitz.search.evaluator import PolicyOutput

SEARCH_PREFIX = "search_"  # of the names of the search networks
# At the default `NetworkSize`, the fraction of a row's cost that is move generation and feature encoding.
ENCODING_COST_FRACTION = 0.2
_DEFAULT_SIZE = NetworkSize()


class Runtime(Protocol):
    """An inference backend for the networks of one model."""

    def run(self, network: str, inputs: dict[str, np.ndarray]) -> list[Floats]:
        """Run `network` on `inputs`, and return its outputs in the order of its `Signature`."""


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """An `Evaluator` that is backed by networks. `name` is its version, as GAME/NUMBER."""

    source: ClassVar[Source] = Source.NETWORK

    game: Game
    name: str
    runtime: Runtime

    @property
    def row_cost(self) -> float:
        """The inference cost of one position, relative to that of a `CardModel` of the default size."""
        return 1

    @property
    def search_evaluator(self) -> Model:
        """The evaluator for the nodes of a search: the model's search networks, or else the model itself."""
        return self

    @abstractmethod
    def score_moves(self, views: Views) -> PolicyOutput:
        """Return the legal moves of each view, with the policy's probabilities."""

    @abstractmethod
    def estimate_outcomes(self, states: States) -> Floats:
        """Return the expected outcomes, with shape (states, outcome_width)."""

    def run_smoke_test(self, states: States) -> list[Floats | None]:
        """Run every network on `states`, and return all their outputs."""
        policy = self.score_moves(self.game.get_views(states))
        return [policy.scores, policy.beliefs, policy.values, self.estimate_outcomes(states)]

    def _run_network(
        self, network: str, inputs: dict[str, np.ndarray], *expected_shapes: Shape
    ) -> list[Floats]:
        outputs = self.runtime.run(network, inputs)
        # The networks are untrusted input, and the kernels that read their outputs check no bounds.
        if (shapes := tuple(output.shape for output in outputs)) != expected_shapes:
            raise ModelError(
                f"network {network!r} of {self.name} returned shapes {shapes}; expected {expected_shapes}"
            )
        return outputs


def _count_policy_weights(encoder: Encoder, size: NetworkSize) -> int:
    """Return the number of weights that the policy network applies to each view."""
    head_width = 2 * size.move_head_width + encoder.belief_width
    return size.width * (encoder.view_width + 2 * size.blocks * size.width + head_width)


@dataclass(frozen=True, eq=False)
class CardModel(Model):
    """A policy network over views, and a value network over full states."""

    game: CardGame
    size: NetworkSize = _DEFAULT_SIZE
    search_size: NetworkSize | None = None
    network_prefix: str = ""
    """SEARCH_PREFIX in a `search_evaluator`."""

    @functools.cached_property
    def row_cost(self) -> float:
        encoder = self.game.encoder
        ratio = _count_policy_weights(encoder, self.size) / _count_policy_weights(encoder, _DEFAULT_SIZE)
        return ENCODING_COST_FRACTION + (1 - ENCODING_COST_FRACTION) * ratio

    @functools.cached_property  # requests are batched by the identity of their evaluator
    def search_evaluator(self) -> CardModel:
        if self.search_size is None:
            return self
        return replace(self, size=self.search_size, search_size=None, network_prefix=SEARCH_PREFIX)

    def score_moves(self, views: Views) -> PolicyOutput:
        encoder, (offsets, moves) = self.game.encoder, self.game.get_legal_moves(views)
        view_features, move_features = encoder.encode_views(views, offsets, moves)
        inputs: dict[str, np.ndarray] = {
            "views": view_features,
            "moves": move_features,
            "owners": compute_row_indices(offsets),
        }
        logits, beliefs = self._run_network(
            f"{self.network_prefix}policy", inputs, moves.shape, (len(views), encoder.belief_width)
        )
        return PolicyOutput(offsets, moves, softmax(offsets, logits), beliefs)

    def estimate_outcomes(self, states: States) -> Floats:
        encoder = self.game.encoder
        inputs: dict[str, np.ndarray] = {"states": encoder.encode_states(states)}
        (outputs,) = self._run_network(
            f"{self.network_prefix}value", inputs, (len(states), encoder.outcome_width)
        )
        return encoder.decode_values(states, outputs)

    def run_smoke_test(self, states: States) -> list[Floats | None]:
        outputs = super().run_smoke_test(states)
        return outputs + self.search_evaluator.run_smoke_test(states) if self.search_size else outputs


def copy_for_search_networks[T](entries: dict[str, T], architecture: Architecture) -> dict[str, T]:
    """Return `entries`, by network name, with each repeated for any search network of `architecture`."""
    if architecture.search is None:
        return entries
    return entries | {SEARCH_PREFIX + name: entry for name, entry in entries.items()}


class CardFamily(ModelFamily):
    """The policy and value networks of a `CardGame`."""

    kinds = ("residual",)
    supports_search_networks = True

    def get_signatures(self, game: Game, architecture: Architecture) -> dict[str, Signature]:
        assert is_card_game(game)
        encoder = game.encoder
        policy_inputs: dict[str, tuple[type[np.generic], Shape]] = {
            "views": (np.uint8, (encoder.view_width,)),
            "moves": (np.uint8, (encoder.move_width,)),
            "owners": (np.int64, ()),  # the index of each move's view
        }
        policy_outputs = {"logits": (), "beliefs": (encoder.belief_width,)}
        signatures = {
            "policy": Signature(policy_inputs, policy_outputs, supports_batching=False),
            "value": Signature(
                {"states": (np.uint8, (encoder.state_width,))}, {"outcomes": (encoder.outcome_width,)}
            ),
        }
        return copy_for_search_networks(signatures, architecture)

    def create_model(self, game: Game, name: str, architecture: Architecture, runtime: Runtime) -> Model:
        assert is_card_game(game)
        return CardModel(game, name, runtime, architecture, architecture.search)

    def get_native_backend(self, game: Game, architecture: Architecture) -> NativeBackend | None:
        assert is_card_game(game)
        if game.encoder.feature_scale != 1 or game.encoder.move_prior_weights is not None:
            return None
        signatures = self.get_signatures(game, architecture)
        search_size = architecture.search or architecture
        sizes = {name: search_size if name.startswith(SEARCH_PREFIX) else architecture for name in signatures}
        return NativeBackend(tuple(signatures), functools.partial(IntegerRuntime, signatures, sizes))


CARD_FAMILY = CardFamily()
