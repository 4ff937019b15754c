"""Builds DouDizhu views, states and moves from text, for tests."""

import random

import numpy as np

from kibitz import DoudizhuRules, DoudizhuTable, DoudizhuView
from kibitz.games.doudizhu.game import DOUDIZHU
from kibitz.games.doudizhu.kernels import bidding, layout, moves
from kibitz.games.doudizhu.kernels.cards import DECK
from kibitz.games.doudizhu.notation import format_move, parse_cards, parse_move
from kibitz.games.doudizhu.validation.bidding import encode_rule_flags
from kibitz.games.doudizhu.validation.plays import resolve_play

EXAMPLE_VIEW_FIELDS = {
    "seat": 1,
    "hand": "3345678TTJQKKA22B",
    "landlord": 0,
    "bottom": "9QR",
    "plays": ["99"],
}
EXAMPLE_MOVES = {"pass", "TT", "KK", "22"}


def make_example_view(**overrides):
    return DoudizhuView(**EXAMPLE_VIEW_FIELDS | overrides)


def make_card_set(text):
    return parse_cards(text).cards


def parse_play(text, to_beat=None, options=0):
    """Return the move `text` as a lead, or as a response to the play whose text is `to_beat`."""
    move_to_beat = moves.PASS if to_beat is None else parse_play(to_beat, None, options)
    return resolve_play(parse_move(text), move_to_beat, options)


def list_legal_plays(hand, to_beat=None, **rule_options):
    """Return the legal moves of the cards `hand`, as a lead or as a response to the play `to_beat`."""
    options, move_buffer = encode_rule_flags(DoudizhuRules(**rule_options)), np.empty(1 << 17, np.int64)
    move_to_beat = moves.PASS if to_beat is None else parse_play(to_beat, None, options)
    return move_buffer[
        : moves.write_legal_plays(make_card_set(hand), move_to_beat, options, move_buffer, 0)
    ].tolist()


def format_moves(encoded_moves):
    return [format_move(int(move)) for move in encoded_moves]


def make_state(landlord_hand, next_hand, previous_hand, plays=(), turn=0):
    """Return the state after `plays`, where seat 0 is the landlord and `turn` led with these hands."""
    hand_texts = (landlord_hand, next_hand, previous_hand)
    hands = [make_card_set(text) for text in hand_texts]
    state = np.zeros((1, layout.ROW_WIDTH), np.int64)
    bidding.assign_landlord(state[0], 0, 1)
    played_ranks = [rank for rank in range(15) for _ in range((DECK - sum(hands)) >> 4 * rank & 15)]
    for seat, (text, dealt_count) in enumerate(zip(hand_texts, (20, 17, 17), strict=True)):
        state[0, layout.HAND + seat] = hands[seat]
        state[0, layout.PLAYED_CARDS + seat] = sum(
            1 << 4 * played_ranks.pop() for _ in range(dealt_count - len(text))
        )
    state[0, layout.TURN] = state[0, layout.LAST_PLAYER] = turn
    state[0, layout.LANDLORD_PLAY_COUNT] = (len(landlord_hand) < 20) * 2
    return apply_moves(state, *plays)


def apply_moves(state, *texts):
    for text in texts:
        legal_moves = DOUDIZHU.get_legal_moves(state)[1]
        state = DOUDIZHU.apply_moves(state, legal_moves[[format_moves(legal_moves).index(text)]])
    return state


def iterate_random_turns(game_count, seed=0, options=None):
    """Yield the table before each move of `game_count` random games, including the bidding."""
    rng = random.Random(seed)
    for game_index in range(game_count):
        table = DoudizhuTable(seed * 1_000_003 + game_index, options)
        while not table.finished:
            yield table
            table.play(rng.choice(table.legal_moves()))
