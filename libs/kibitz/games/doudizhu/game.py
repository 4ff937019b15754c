"""DouDizhu's implementation of the game contract."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from kibitz.arrays import Bools, Bytes, Floats, Ints, find_in_ragged_rows
from kibitz.games.contract import (
    CardGame,
    Encoder,
    Heuristic,
    ParsedView,
    Replay,
    SelfPlayEnvironment,
    States,
    Views,
)
from kibitz.games.doudizhu import notation, replay
from kibitz.games.doudizhu.environment import DoudizhuEnvironment
from kibitz.games.doudizhu.kernels import deals, features, heuristic, layout, rules, scoring
from kibitz.games.doudizhu.kernels.beliefs import BELIEF_LOGIT_COUNT, compute_belief_loss, sample_states
from kibitz.games.doudizhu.kernels.cards import RANK_COUNT
from kibitz.games.doudizhu.validation import view as view_validation
from kibitz.games.doudizhu.view import RULE_OPTIONS, DoudizhuRecord, DoudizhuView

# The reward for a win is 25% above its payoff, which raises the win rate at a small cost in points.
WIN_WEIGHT = 1.25
BLUNDER_WIN_PROBABILITY_LOSS = 0.2
NO_SHUFFLE_SAMPLE_WEIGHT = 0.3  # in training; their payoffs have a far higher variance than other games'


def _get_sample_weights(states: States) -> Floats:
    is_no_shuffle = states[:, layout.RULE_FLAGS] & layout.NO_SHUFFLE != 0
    return np.where(is_no_shuffle, np.float32(NO_SHUFFLE_SAMPLE_WEIGHT), np.float32(1))


class DoudizhuEncoder:
    """Implements `Encoder`."""

    view_width, move_width, state_width = features.VIEW_WIDTH, features.MOVE_WIDTH, features.STATE_WIDTH
    belief_width = BELIEF_LOGIT_COUNT
    outcome_width = scoring.OUTCOME_WIDTH
    feature_scale = 1
    move_prior_weights: Floats | None = None

    def encode_views(self, views: Views, offsets: Ints, moves: Ints) -> tuple[Bytes, Bytes]:
        return features.encode_views(views, offsets, moves)

    def encode_states(self, states: States) -> Bytes:
        return features.encode_states(states)

    def decode_values(self, states: States, outputs: Floats) -> Floats:
        return scoring.decode_values(states, outputs)

    def compute_value_targets(self, states: States, outcomes: Floats) -> tuple[Floats, Floats]:
        return scoring.compute_value_targets(states, outcomes), _get_sample_weights(states) ** 2

    def compute_reward_weights(self, states: States, moves: Ints) -> Floats:
        return scoring.compute_reward_weights(states, WIN_WEIGHT) * _get_sample_weights(states)[:, None]

    def compute_belief_loss(self, states: States, logits: Floats) -> tuple[float, Floats]:
        return compute_belief_loss(states, logits)


class Doudizhu:
    """Implements `CardGame`. `kernels/scoring.py` defines the components of an outcome."""

    name = DoudizhuView.game
    feature_version = features.FEATURE_VERSION
    encoder: Encoder = DoudizhuEncoder()
    heuristic: Heuristic = heuristic
    default_budget_ms = 20
    review_effort = 64
    rule_options: Mapping[str, str] = RULE_OPTIONS
    has_asymmetric_roles = True
    example_views: Sequence[Any] = (
        DoudizhuView(seat=1, hand="3345678TTJQKKA22B", bids=["bid 1"]),
        DoudizhuView(seat=1, hand="3345678TTJQKKA22B", landlord=0, bottom="9QR", plays=["99"]),
        DoudizhuView(seat=1, hand="3345678TTJQKKA22B", landlord=0, bottom="9QR", plays=["9 9"]),
    )
    example_record: Any = DoudizhuRecord(landlord=0, bottom="9QR", plays=["99"])

    def parse_view(self, view: DoudizhuView) -> ParsedView:
        return view_validation.parse_view(view)

    def parse_record(self, record: DoudizhuRecord) -> Replay:
        return replay.parse_record(record)

    def get_recorded_view(self, game_replay: Replay, ply: int) -> DoudizhuView:
        return replay.get_recorded_view(game_replay, ply)

    def apply_win_objective(self, view: Views) -> Views:
        capped_view = view.copy()
        capped_view[:, layout.MAX_MULTIPLIER] = 1
        return capped_view

    def get_blunder_threshold(self, state: States) -> float:
        (row,) = state
        is_peasant = not is_bidding_phase(state) and row[layout.TURN] != row[layout.LANDLORD]
        win_outcome = np.array([1, scoring.get_bomb_factor(row) - 1, 0, 0, 0, 0], np.float32)
        scoring.write_seat_points(row, win_outcome)
        points_at_stake = win_outcome[
            scoring.POINTS_INDEX + row[layout.TURN if is_peasant else layout.LANDLORD]
        ]
        return 2 * BLUNDER_WIN_PROBABILITY_LOSS * abs(float(points_at_stake))

    def format_move(self, move: int) -> str:
        return notation.format_move(move)

    def normalize_move(self, text: str) -> str:
        return notation.format_parsed_move(notation.parse_move_allow_empty(text))

    def parse_legal_moves(self, view: Views, move_texts: Collection[str]) -> Ints:
        legal_moves = rules.get_legal_moves(view)[1].tolist()
        return np.array([move for move in legal_moves if notation.format_move(move) in move_texts], np.int64)

    def create_initial_states(
        self, count: int, rng: np.random.Generator, *, full_game: bool = False
    ) -> States:
        return deals.deal_states(count, rng, full_game)

    def create_environment(self, count: int, rng: np.random.Generator) -> SelfPlayEnvironment:
        return DoudizhuEnvironment(count, rng)

    def get_legal_moves(self, rows: States | Views) -> tuple[Ints, Ints]:
        return rules.get_legal_moves(rows)

    def find_nearest_moves(self, offsets: Ints, candidates: Ints, moves: Ints) -> Ints:
        return find_in_ragged_rows(offsets, candidates, moves)

    def apply_moves(self, states: States, moves: Ints, *, skip_forced: bool = False) -> States:
        return States(rules.apply_moves(states, moves, skip_forced))

    def get_current_players(self, rows: States | Views) -> Ints:
        return rows[:, layout.TURN]

    def get_views(self, states: States) -> Views:
        return Views(rules.get_views(states))

    def sample_states(
        self, view: Views, beliefs: Floats | None, count: int, rng: np.random.Generator
    ) -> States:
        logits = np.zeros(BELIEF_LOGIT_COUNT, np.float32) if beliefs is None else beliefs
        return States(sample_states(view[0], logits, rng.random((count, 2, RANK_COUNT))))

    def is_terminal(self, states: States) -> Bools:
        return rules.is_terminal(states)

    def get_outcomes(self, states: States) -> Floats:
        return scoring.get_outcomes(states)

    def compute_chance_correction(self, states: States, next_states: States) -> Floats:
        return np.zeros((len(next_states), scoring.OUTCOME_WIDTH), np.float32)

    def compute_returns(self, states: States, outcomes: Floats) -> Floats:
        return outcomes[:, scoring.POINTS_INDEX :]

    def compute_payoffs(self, state: States) -> list[int]:
        return [round(points) for points in self.compute_returns(state, self.get_outcomes(state))[0].tolist()]

    def get_evaluation_seats(self, state: States) -> list[int]:
        return list(range(layout.SEAT_COUNT)) if is_bidding_phase(state) else [int(state[0, layout.LANDLORD])]


def is_bidding_phase(state: States | Views) -> bool:
    """Return whether `state`, a batch of one, is in the bidding phase."""
    return bool(state[0, layout.PHASE] == layout.BIDDING)


def is_play_phase(state: States | Views) -> bool:
    """Return whether `state`, a batch of one, is in the play phase."""
    return bool(state[0, layout.PHASE] == layout.PLAYING)


DOUDIZHU: CardGame = Doudizhu()
