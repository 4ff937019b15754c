"""Hold'em's implementation of the game contract. An outcome is each seat's net winnings in big blinds."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from kibitz.arrays import Bools, Bytes, Floats, Ints
from kibitz.errors import InvalidRequestError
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
from kibitz.games.holdem import notation, replay
from kibitz.games.holdem.environment import HoldemEnvironment
from kibitz.games.holdem.kernels import beliefs as belief_kernels
from kibitz.games.holdem.kernels import card_features, deals, features, pots, rules
from kibitz.games.holdem.kernels.heuristic import DEFAULT_STYLE
from kibitz.games.holdem.validation import view as view_validation
from kibitz.games.holdem.view import RULE_OPTIONS, HoldemRecord, HoldemView, PlayerStats

# Rewards are divided by the pot to this power, or the variance of large pots would dominate the gradient.
REWARD_SCALING_POT_EXPONENT = 0.7
# A move is a blunder if its expected loss reaches the larger of these two amounts.
BLUNDER_POT_FRACTION, BLUNDER_BIG_BLINDS = 0.25, 2


def _get_pots_in_big_blinds(states: States) -> Floats:
    return rules.convert_to_big_blinds(states[:, rules.POT], states)


def _get_table_sample_weights(states: States) -> Floats:
    """Return 0.5 for tables with statistics, whose biased players cause most of the variance, and else 1."""
    return np.where(states[:, rules.PLAYER_STATS :].any(axis=1), np.float32(0.5), np.float32(1))


class HoldemEncoder:
    view_width, move_width, state_width = features.VIEW_WIDTH, features.MOVE_WIDTH, features.STATE_WIDTH
    belief_width = belief_kernels.BELIEF_LOGIT_COUNT
    outcome_width = rules.MAX_SEATS
    feature_scale = card_features.FEATURE_SCALE
    move_prior_weights: Floats | None = features.MOVE_PRIOR_WEIGHTS

    def encode_views(self, views: Views, offsets: Ints, moves: Ints) -> tuple[Bytes, Bytes]:
        return features.encode_views(views, offsets, moves)

    def encode_states(self, states: States) -> Bytes:
        return features.encode_states(states)

    def decode_values(self, states: States, outputs: Floats) -> Floats:
        return features.decode_values(states, outputs)

    def compute_value_targets(self, states: States, outcomes: Floats) -> tuple[Floats, Floats]:
        # Small pots bootstrap from the values of large ones, and diverge unless those have more weight.
        weights = (
            _get_table_sample_weights(states) * _get_pots_in_big_blinds(states) ** REWARD_SCALING_POT_EXPONENT
        )
        return features.compute_value_targets(states, outcomes), weights

    def compute_reward_weights(self, states: States, moves: Ints) -> Floats:
        # A large overbet counts as a pot of half its size. That shrinks its advantage, and keeps the sign.
        raise_increments = rules.convert_to_big_blinds(
            moves + states[:, rules.STREET_START_COMMITTED] - states[:, rules.MAX_COMMITTED], states
        )
        effective_pots = np.maximum(_get_pots_in_big_blinds(states), raise_increments / 2)
        weights = np.zeros((len(states), rules.MAX_SEATS), np.float32)
        weights[np.arange(len(states)), states[:, rules.CURRENT_SEAT]] = (
            _get_table_sample_weights(states) * effective_pots**-REWARD_SCALING_POT_EXPONENT
        )
        return weights

    def compute_belief_loss(self, states: States, logits: Floats) -> tuple[float, Floats]:
        return belief_kernels.compute_belief_loss(states, logits)


class Holdem:
    name = HoldemView.game
    feature_version = features.FEATURE_VERSION
    encoder: Encoder = HoldemEncoder()
    heuristic: Heuristic = DEFAULT_STYLE
    default_budget_ms = 20
    review_effort = 256
    rule_options: Mapping[str, str] = RULE_OPTIONS
    has_asymmetric_roles = False
    example_views: Sequence[Any] = tuple(
        HoldemView(
            seat=0,
            stacks=[200, 200],
            button=1,
            small_blind=1,
            big_blind=2,
            hole_cards="AsKd",
            board=board,
            actions=actions,
            stats=[PlayerStats(), PlayerStats(hands=1)],
        )
        for board, actions in (("", ["raise 6"]), ("Kh7c5d", ["raise 6", "call"]))
    )
    example_record: Any = HoldemRecord(
        stacks=[200, 200], button=1, small_blind=1, big_blind=2, actions=["raise 6", "fold"]
    )

    def parse_view(self, view: HoldemView) -> ParsedView:
        return view_validation.parse_view(view)

    def parse_record(self, record: HoldemRecord) -> Replay:
        return replay.parse_record(record)

    def get_recorded_view(self, game_replay: Replay, ply: int) -> HoldemView:
        return replay.get_recorded_view(game_replay, ply)

    def apply_win_objective(self, view: Views) -> Views:
        raise InvalidRequestError("objective", "cannot be wins in Hold'em, which is played for chips")

    def get_blunder_threshold(self, state: States) -> float:
        return float(
            max(BLUNDER_POT_FRACTION * state[0, rules.POT], BLUNDER_BIG_BLINDS * state[0, rules.BIG_BLIND])
        )

    def format_move(self, move: int) -> str:
        return notation.format_move(move)

    def normalize_move(self, text: str) -> str:
        return notation.format_move(notation.parse_move(text).move)

    def parse_legal_moves(self, view: Views, move_texts: Collection[str]) -> Ints:
        return view_validation.parse_legal_moves(view, move_texts)

    def create_initial_states(
        self, count: int, rng: np.random.Generator, *, full_game: bool = False
    ) -> States:
        return deals.deal_random_stacks(*deals.sample_table_configs(count, rng), rng)

    def create_environment(self, count: int, rng: np.random.Generator) -> SelfPlayEnvironment:
        return HoldemEnvironment(count, rng)

    def get_legal_moves(self, rows: States | Views) -> tuple[Ints, Ints]:
        return rules.generate_legal_moves(rows)

    def find_nearest_moves(self, offsets: Ints, candidates: Ints, moves: Ints) -> Ints:
        return rules.find_nearest_moves(offsets, candidates, moves)

    def apply_moves(self, states: States, moves: Ints, *, skip_forced: bool = False) -> States:
        return States(rules.compute_next_states(states, moves, skip_forced))

    def get_current_players(self, rows: States | Views) -> Ints:
        return rows[:, rules.CURRENT_SEAT]

    def get_views(self, states: States) -> Views:
        return Views(rules.get_views(states))

    def sample_states(
        self, view: Views, beliefs: Floats | None, count: int, rng: np.random.Generator
    ) -> States:
        return States(belief_kernels.sample_states(view[0], beliefs, count, rng))

    def is_terminal(self, states: States) -> Bools:
        terminal_mask: Bools = states[:, rules.TO_ACT_MASK] == 0
        return terminal_mask

    def get_outcomes(self, states: States) -> Floats:
        return rules.convert_to_big_blinds(pots.compute_net_winnings(states), states)

    def compute_chance_correction(self, states: States, next_states: States) -> Floats:
        return pots.compute_chance_correction(states, next_states)

    def compute_returns(self, states: States, outcomes: Floats) -> Floats:
        return np.multiply(outcomes, states[:, rules.BIG_BLIND, None], dtype=np.float32)

    def compute_payoffs(self, state: States) -> list[int]:
        chips: list[int] = pots.compute_net_winnings(state)[0, : state[0, rules.SEAT_COUNT]].tolist()
        return chips

    def get_evaluation_seats(self, state: States) -> list[int]:
        return list(range(state[0, rules.SEAT_COUNT]))


HOLDEM: CardGame = Holdem()
