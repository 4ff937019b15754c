"""The interfaces that search, agents, the arena and the learners require of a game.

A state is one row of integers, and a move is one integer. Methods take a batch of rows; a parameter named
`state` or `view` is a batch of one. Legal moves are a ragged array: those of row i are
`moves[offsets[i]:offsets[i + 1]]`.

An outcome is a vector whose components the game defines. `Game.compute_returns` maps it to points for each
seat. That map is linear, so an expected outcome gives expected points.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, NewType, Protocol, TypeIs

import numpy as np

from kibitz.arrays import Bools, Bytes, Floats, Ints

States = NewType("States", Ints)
"""Rows that include the hidden information."""

Views = NewType("Views", Ints)
"""Rows with only what the current player can see. Only `CardGame.sample_states` converts them to states."""


class ParsedView(NamedTuple):
    """A caller's view, validated and encoded."""

    view: Views
    phase: str
    """The name of the public view's move list to which the next move belongs."""
    move_number: int
    """The index that the next move will have in that list."""


class ParsedViews(NamedTuple):
    """The fields of `ParsedView` for a batch. They are meaningless where `is_valid` is false."""

    views: Views
    phases: list[str]
    move_numbers: list[int]
    is_valid: list[bool]


class Replay(NamedTuple):
    """A recorded game, validated and encoded. A ply is an index in `moves`."""

    record: Any
    """The game's public record type, in canonical form."""
    states: States
    """The state before each move, and after the last. Cards that were never revealed are sampled."""
    moves: Ints
    phase_lengths: dict[str, int]
    """The number of moves in each phase, in order of play."""
    cards_revealed: list[bool]
    """For each seat, whether the record reveals its cards."""
    first_training_ply: int
    """Earlier plies are excluded from training."""
    implied_move_count: int = 0
    """The number of trailing forced moves that the submitted record omitted."""


class Encoder(Protocol):
    """Converts a card game's rows to network inputs and training targets, and decodes network outputs."""

    view_width: int
    move_width: int
    state_width: int
    belief_width: int
    outcome_width: int
    feature_scale: int
    """The byte value that represents 1.0: features are quantized to uint8, and are 0 or 1 if this is 1."""
    move_prior_weights: Floats | None
    """Weights on a move's features that give the prior logits. The policy is initialized to the prior, and
    the entropy bonus regularizes it toward the prior. None gives a uniform prior."""

    def encode_views(self, views: Views, offsets: Ints, moves: Ints) -> tuple[Bytes, Bytes]:
        """Return the policy's inputs: (views, view_width) and (moves, move_width)."""

    def encode_states(self, states: States) -> Bytes:
        """Return the value network's input: (states, state_width)."""

    def decode_values(self, states: States, outputs: Floats) -> Floats:
        """Convert the value network's `outputs` to outcomes: (states, outcome_width)."""

    def compute_value_targets(self, states: States, outcomes: Floats) -> tuple[Floats, Floats]:
        """Return the outputs that `decode_values` maps to `outcomes`, and each state's loss weight."""

    def compute_reward_weights(self, states: States, moves: Ints) -> Floats:
        """Return each outcome component's weight in the current player's reward: (states, outcome_width)."""

    def compute_belief_loss(self, states: States, logits: Floats) -> tuple[float, Floats]:
        """Return the mean loss of the belief `logits` on the hidden cards, and each state's gradient."""


class Heuristic(Protocol):
    """Scores moves and states without a model."""

    def score_moves(self, views: Views, offsets: Ints, moves: Ints) -> Floats:
        """Return a positive score for each of `moves`; higher is better."""

    def estimate_outcomes(self, states: States) -> Floats:
        """Return the expected outcomes: (states, outcome_width)."""


class SelfPlayEnvironment(Protocol):
    """A batch of self-play games, with one row of `states` for each."""

    states: States

    def apply_behavior_policy(
        self, offsets: Ints, moves: Ints, probabilities: Floats
    ) -> tuple[Floats, Bools]:
        """Return the behavior probabilities for the policy's `probabilities`, and an on-policy game mask."""

    def update_and_reset(self, states: States, terminal_mask: Bools, rng: np.random.Generator) -> None:
        """Store the `states` after a move, replacing those in `terminal_mask` with new games."""


class Game(Protocol):
    """The rules, notation and input validation of one game."""

    name: str
    feature_version: int
    """Must increase whenever the networks' inputs change."""
    heuristic: Heuristic
    default_budget_ms: int
    review_effort: int
    """The default `effort` for each move of a review."""
    rule_options: Mapping[str, str]
    """The description of each rule option, by name."""
    has_asymmetric_roles: bool
    """Whether seats differ in role, so that the arena must also play each deal with the players swapped."""
    example_views: Sequence[Any]
    example_record: Any
    """Warm-up inputs. Together with `example_views`, it must exercise every kernel."""

    def parse_view(self, view: Any) -> ParsedView:
        """Validate and encode an untrusted public view, or raise InvalidRequestError."""

    def parse_record(self, record: Any) -> Replay:
        """Validate and replay an untrusted public record, or raise InvalidRequestError."""

    def get_recorded_view(self, game_replay: Replay, ply: int) -> Any:
        """Return the public view of the seat that made the move at `ply`."""

    def apply_win_objective(self, view: Views) -> Views:
        """Return `view` under rules in which only winning counts, or raise InvalidRequestError."""

    def get_blunder_threshold(self, state: States) -> float:
        """Return the minimum loss, in points, at which the current player's move is a blunder."""

    def format_move(self, move: int) -> str:
        """Return the canonical text of `move`."""

    def normalize_move(self, text: str) -> str:
        """Return the canonical text of a move in any accepted notation, or raise NotationError."""

    def parse_legal_moves(self, view: Views, move_texts: Collection[str]) -> Ints:
        """Return the moves among the canonical `move_texts` that are legal in `view`."""

    def create_initial_states(
        self, count: int, rng: np.random.Generator, *, full_game: bool = False
    ) -> States:
        """Return `count` new games. Unless `full_game`, they skip any opening phase, such as bidding."""

    def get_legal_moves(self, rows: States | Views) -> tuple[Ints, Ints]:
        """Return offsets and moves. Moves with an amount are abstracted to a few amounts."""

    def find_nearest_moves(self, offsets: Ints, candidates: Ints, moves: Ints) -> Ints:
        """Action translation: return the index of each row's candidate nearest to `moves[row]`, or -1."""

    def apply_moves(self, states: States, moves: Ints, *, skip_forced: bool = False) -> States:
        """Return new states after one legal move each and, with `skip_forced`, any forced moves after it."""

    def get_current_players(self, rows: States | Views) -> Ints:
        """Return the seat to move in each row."""

    def get_views(self, states: States) -> Views:
        """Return the current player's view of each state."""

    def is_terminal(self, states: States) -> Bools: ...

    def get_outcomes(self, states: States) -> Floats:
        """Return (states, outcome_width), with zeros for non-terminal states."""

    def compute_chance_correction(self, states: States, next_states: States) -> Floats:
        """Return the change in expected outcome due to the cards dealt between `states` and `next_states`.

        Its mean is zero, so callers subtract it from an outcome as a control variate.
        """

    def compute_returns(self, states: States, outcomes: Floats) -> Floats:
        """Convert `outcomes` to points: (states, seats), with zeros for seats that a table does not have."""

    def compute_payoffs(self, state: States) -> list[int]:
        """Return each seat's exact points in the terminal `state`."""

    def get_evaluation_seats(self, state: States) -> list[int]:
        """Return the seats of the initial `state` in which the arena tests one player against all others."""


class CardGame(Game, Protocol):
    """An imperfect-information game, played by a policy and value network pair and trained by self-play."""

    encoder: Encoder

    def create_environment(self, count: int, rng: np.random.Generator) -> SelfPlayEnvironment:
        """Return an environment of `count` new games."""

    def sample_states(
        self, view: Views, beliefs: Floats | None, count: int, rng: np.random.Generator
    ) -> States:
        """Sample `count` states consistent with `view`, from the belief logits or else a uniform shuffle."""


def is_card_game(game: Game) -> TypeIs[CardGame]:
    """Return whether `game` implements `CardGame`."""
    return hasattr(game, "encoder")


class PerfectInformationGame(Game, Protocol):
    """A two-player game with alternating turns and no hidden information, so that a view is a state."""

    def apply_move_sequences(self, states: States, offsets: Ints, moves: Ints) -> States:
        """Return the state after each ragged row of legal `moves`. A single row of `states` is broadcast."""

    def get_position_keys(self, states: States) -> Ints:
        """Return transposition keys: equal for states of one game that differ only in move order."""


class LeafEvaluator(Protocol):
    """The game-specific part of the pruned tree. Scores are for the side that moves at the root."""

    path_feature_count: int

    def is_root_side_turn(self, states: States) -> Bools: ...

    def get_min_hand_sizes(self, states: States) -> Ints:
        """Return the size of the smallest hand in each state."""

    def count_path_features(self, states: States, moves: Ints) -> Ints:
        """Return each move's increments to the counters of its path: (states, path_feature_count)."""

    def score_leaves(self, states: States, path_features: Ints, outcomes: Floats) -> Floats:
        """Return the score of each leaf, from its path's counters and its exact or estimated outcome."""


class Table(Protocol):
    """One game in progress, including its hidden information. Moves are text."""

    @property
    def turn(self) -> int:
        """The seat to move."""

    @property
    def finished(self) -> bool: ...

    @property
    def move_count(self) -> int: ...

    def legal_moves(self) -> list[str]: ...

    def play(self, text: str) -> str:
        """Apply a move and return its canonical text, or raise IllegalMoveError."""

    def view(self) -> Any:
        """Return the public view of the seat to move."""

    def record(self) -> Any:
        """Return the public record of the moves so far."""

    def points(self) -> list[int]:
        """Return each seat's points in the finished game."""
