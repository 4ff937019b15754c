"""A `CardGame` on torch tensors, so that one learner works with the CPU's kernels and with a GPU's."""

import importlib.util
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from kibitz.arrays import compute_row_indices
from kibitz.games.contract import CardGame, SelfPlayEnvironment, States
from kibitz.training.ppo.ragged import build_ragged_index, compute_column_indices


class Positions(NamedTuple):
    """A batch of states, with their legal moves, ragged by `offsets`, and the policy's input features."""

    states: Tensor
    view_features: Tensor
    offsets: Tensor
    moves: Tensor
    row_indices: Tensor
    """The index of each move's state."""
    move_features: Tensor

    def select_rows(self, indices: Tensor) -> tuple[Positions, Tensor]:
        """Return the positions at `indices`, and the index in `self.moves` of each of their moves."""
        starts = self.offsets[indices]
        offsets, row_indices = build_ragged_index(self.offsets[indices + 1] - starts)
        move_indices = starts[row_indices] + compute_column_indices(offsets, row_indices)
        selection = Positions(
            states=self.states.index_select(0, indices),
            view_features=self.view_features.index_select(0, indices),
            offsets=offsets,
            moves=self.moves[move_indices],
            row_indices=row_indices,
            move_features=self.move_features.index_select(0, move_indices),
        )
        return selection, move_indices

    @classmethod
    def concatenate(cls, batches: Sequence[Positions]) -> Positions:
        """Return the positions of all `batches`, in order."""
        states, view_features, offsets, moves, _, move_features = zip(*batches, strict=True)
        all_offsets, row_indices = build_ragged_index(torch.cat([tensor.diff() for tensor in offsets]))
        return cls(
            states=torch.cat(states),
            view_features=torch.cat(view_features),
            offsets=all_offsets,
            moves=torch.cat(moves),
            row_indices=row_indices,
            move_features=torch.cat(move_features),
        )


class StepResult(NamedTuple):
    """The result of one move in each game of an environment."""

    is_terminal: Tensor
    outcomes: Tensor
    chance_corrections: Tensor
    """A zero-mean control variate: the change in expected outcome due to the cards dealt in this step."""


class TensorEnvironment(Protocol):
    """A `SelfPlayEnvironment` on tensors."""

    @property
    def states(self) -> Tensor: ...

    def apply_behavior_policy(self, positions: Positions, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Return the behavior probabilities for the policy's `probabilities`, and an on-policy game mask."""

    def apply_moves(self, moves: Tensor, rng: np.random.Generator) -> StepResult:
        """Apply `moves` and any forced moves after them, and replace the games that end."""


class ScriptedPlayer(NamedTuple):
    """A population member that a game defines."""

    default_fraction: float
    """Of the seats in self-play."""
    choose_moves: Callable[[Tensor], Tensor]
    """Maps states to one move each. Where that is not a legal move, the learner's policy decides."""


def get_host_states(states: Tensor) -> States:
    """Return `states` as a numpy array, which is a copy only if they are on a GPU."""
    return States(states.cpu().numpy())


class HostEnvironment:
    """The `TensorEnvironment` around a game's own `environment`."""

    def __init__(self, game: CardGame, environment: SelfPlayEnvironment) -> None:
        self._game, self._environment = game, environment

    @property
    def states(self) -> Tensor:
        return torch.from_numpy(self._environment.states)

    def apply_behavior_policy(self, positions: Positions, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        behavior_probabilities, is_on_policy = self._environment.apply_behavior_policy(
            positions.offsets.numpy(), positions.moves.numpy(), probabilities.numpy()
        )
        return torch.from_numpy(behavior_probabilities), torch.from_numpy(is_on_policy)

    def apply_moves(self, moves: Tensor, rng: np.random.Generator) -> StepResult:
        game, states = self._game, self._environment.states
        next_states = game.apply_moves(states, moves.numpy(), skip_forced=True)
        is_terminal, outcomes = game.is_terminal(next_states), game.get_outcomes(next_states)
        chance_corrections = game.compute_chance_correction(states, next_states)
        self._environment.update_and_reset(next_states, is_terminal, rng)
        return StepResult._make(map(torch.from_numpy, (is_terminal, outcomes, chance_corrections)))


class TensorGame:
    """Runs the methods of `game` and of its `Encoder` on CPU tensors, without copies.

    A `cuda_class` overrides the methods from `create_environment` on, and its tensors are on `device`.
    """

    device = torch.device("cpu")
    max_belief_batch_size = 8192
    """The number of decisions in a minibatch that train hidden-card prediction."""

    def __init__(
        self,
        game: CardGame,
        scripted_players: Mapping[str, ScriptedPlayer] | None = None,
        cuda_class: str | None = None,
    ) -> None:
        """`cuda_class` is a `module:attribute` reference to a subclass, whose argument is a CUDA device."""
        self.game, self.scripted_players, self.cuda_class = game, scripted_players or {}, cuda_class

    def has_cuda_kernels(self, device: torch.device) -> bool:
        """Return whether `device` is a GPU, the game has a `cuda_class`, and numba-cuda is installed."""
        return device.type == "cuda" and bool(self.cuda_class and importlib.util.find_spec("numba_cuda"))

    def select_implementation(self, device: torch.device) -> TensorGame:
        """Return the game on `device` if it has kernels for it, or else this object."""
        if not self.has_cuda_kernels(device):
            return self
        cuda_game: TensorGame = pkgutil.resolve_name(str(self.cuda_class))(device)
        return cuda_game

    def create_environment(self, count: int, rng: np.random.Generator) -> TensorEnvironment:
        return HostEnvironment(self.game, self.game.create_environment(count, rng))

    def get_current_players(self, states: Tensor) -> Tensor:
        return torch.tensor(self.game.get_current_players(get_host_states(states)), dtype=torch.int64)

    def encode_positions(self, states: Tensor) -> Positions:
        """Return the legal moves of `states`, and the features of the current players' views."""
        game, rows = self.game, get_host_states(states)
        offsets, moves = game.get_legal_moves(rows)
        view_features, move_features = game.encoder.encode_views(game.get_views(rows), offsets, moves)
        arrays = view_features, offsets, moves, compute_row_indices(offsets), move_features
        return Positions(states, *map(torch.from_numpy, arrays))

    def encode_states(self, states: Tensor) -> Tensor:
        return torch.from_numpy(self.game.encoder.encode_states(get_host_states(states)))

    def decode_values(self, states: Tensor, outputs: Tensor) -> Tensor:
        return torch.from_numpy(self.game.encoder.decode_values(get_host_states(states), outputs.numpy()))

    def compute_value_targets(self, states: Tensor, outcomes: Tensor) -> tuple[Tensor, Tensor]:
        targets, weights = self.game.encoder.compute_value_targets(get_host_states(states), outcomes.numpy())
        return torch.from_numpy(targets).float(), torch.from_numpy(weights).float()

    def compute_reward_weights(self, states: Tensor, moves: Tensor) -> Tensor:
        weights = self.game.encoder.compute_reward_weights(get_host_states(states), moves.numpy())
        return torch.from_numpy(weights).float()

    def compute_belief_loss(self, states: Tensor, logits: Tensor) -> tuple[float, Tensor]:
        loss, gradient = self.game.encoder.compute_belief_loss(get_host_states(states), logits.numpy())
        return loss, torch.from_numpy(gradient)
