"""Writes a Hold'em hand in PHH. Fields that start with `_` hold data that the format has no field for."""

import math
from typing import Any

import tomli_w

from kibitz.games.holdem.formats.phh_reader import BET_CAP_FIELD, FULL_BLIND_FIELD
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.validation.setup import find_last_blind_seat, get_blind_order, get_default_posts
from kibitz.games.holdem.view import HoldemRecord
from kibitz.records.validation import ValidatedGame


def _format_actions(validated_game: ValidatedGame, seat_order: list[int]) -> list[str]:
    record: HoldemRecord = validated_game.replay.record
    states = validated_game.replay.states
    names = {seat: f"p{position}" for position, seat in enumerate(seat_order, 1)}
    lines = [f"d dh {names[seat]} {record.hole_cards[seat] or '????'}" for seat in seat_order]
    board_actions = [
        f"d db {cards}" for cards in (record.board[:6], record.board[6:8], record.board[8:]) if cards
    ]
    dealt_street_count = 0
    for row, move in zip(states.tolist(), validated_game.replay.moves.tolist(), strict=False):
        lines += board_actions[dealt_street_count : row[rules.STREET]]
        dealt_street_count = row[rules.STREET]
        verb = f"cbr {move}" if move > 0 else "f" if move == rules.FOLD else "cc"
        lines.append(f"{names[row[rules.CURRENT_SEAT]]} {verb}")
    live_seats = [seat for seat in seat_order if states[-1, rules.LIVE_MASK] >> seat & 1]
    if validated_game.points and len(live_seats) > 1:
        shown_seats = [seat for seat in live_seats if record.hole_cards[seat] and seat not in record.mucked]
        lines += [f"{names[seat]} sm {record.hole_cards[seat]}" for seat in shown_seats]
        lines += [f"{names[seat]} sm" for seat in live_seats if seat not in shown_seats]
    return lines + board_actions[dealt_street_count:]


def write_hand(validated_game: ValidatedGame) -> str:
    """Return the PHH text of one hand."""
    record: HoldemRecord = validated_game.replay.record
    seat_count, is_fixed_limit = len(record.stacks), record.rules.fixed_limit
    seat_order = [(record.button + 1 + position) % seat_count for position in range(seat_count)]
    posts, dead_posts = record.posts or get_default_posts(record), record.dead_posts or [0] * seat_count
    blind_order = get_blind_order(seat_count, record.button)
    blind_seat = find_last_blind_seat(record, posts)
    new_player_seats = blind_order[blind_order.index(blind_seat) + 1 :]
    is_blind_short = record.stacks[blind_seat] - record.ante - dead_posts[blind_seat] < posts[blind_seat]
    is_blind_called_in_full = (
        validated_game.replay.states.item(0, rules.MAX_COMMITTED) == record.ante + posts[blind_seat]
    )
    hand: dict[str, Any] = {
        "variant": "FT" if is_fixed_limit else "NT",
        "ante_trimming_status": not record.dead_posts,
        "antes": [record.ante + dead_posts[seat] for seat in blind_order],
        "blinds_or_straddles": [
            -posts[seat] if seat in new_player_seats else posts[seat] for seat in blind_order
        ],
        **(
            {"small_bet": record.big_blind, "big_bet": 2 * record.big_blind}
            if is_fixed_limit
            else {"min_bet": record.big_blind}
        ),
        "starting_stacks": [record.stacks[seat] for seat in seat_order],
        "actions": _format_actions(validated_game, seat_order),
    }
    optional_fields = {
        "players": record.players and [record.players[seat] for seat in seat_order],
        "finishing_stacks": validated_game.points
        and [record.stacks[seat] + validated_game.points[seat] for seat in seat_order],
        BET_CAP_FIELD: record.rules.uncapped and math.inf,
        FULL_BLIND_FIELD: is_blind_short and is_blind_called_in_full,
        "_actors": [actor.name.lower() for actor in validated_game.record.actors],
        "_dead_posts": record.dead_posts and [dead_posts[seat] for seat in seat_order],
        "_uncapped": record.rules.uncapped,
    }
    hand |= {name: value for name, value in optional_fields.items() if value}
    hand |= {"_game_id": validated_game.record.game_id, "_button": record.button}
    return tomli_w.dumps(hand | {"_short_blind_lowers_call": record.rules.short_blind_lowers_call})
