"""Reads Hold'em hands in PHH, the poker hand history format (Kim, 2024).

Its players are p1, p2 and so on from the seat after the button. Heads-up, forced bets are listed in reverse.
"""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, cast

from kibitz.errors import InvalidRequestError, NotationError, truncate_repr
from kibitz.games.holdem.formats.hand_builder import CENTS_PER_UNIT, HandBuilder, Payouts, find_uniform_ante
from kibitz.games.holdem.formats.phh_syntax import HandFields, get_field, get_string_list, parse_hand
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.view import MAX_CHIPS, HoldemRecord, HoldemRules
from kibitz.records.messages import Actor, GameRecord

BET_CAP_FIELD, FULL_BLIND_FIELD = "max_completion_betting_or_raising_count", "full_blind_or_straddle_status"
DEFAULT_FIXED_LIMIT_CAP = 5
ASSUMED_STACK_BIG_BLINDS = 100
_UNBOUNDED_STACK = MAX_CHIPS // (2 * rules.MAX_SEATS)  # replaces `inf` until the betting is known
_AMOUNT_PATTERN = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?")
_UNKNOWN_CARD_PATTERN = re.compile(r"\?[?cdhs]|[2-9TJQKA]\?")
_PLAYER_NAMES = [f"p{number}" for number in range(1, rules.MAX_SEATS + 1)]
_SEAT_INDICES = {player: seat for seat, player in enumerate(_PLAYER_NAMES)}


def _is_infinite(amount: Any) -> bool:
    return isinstance(amount, Decimal) and amount.is_infinite() and amount > 0


def _check_amount(name: str, amount: Any) -> int | Decimal:
    is_number = type(amount) is int or isinstance(amount, Decimal) and amount.is_finite()
    if is_number and -MAX_CHIPS <= amount <= MAX_CHIPS:
        return cast(int | Decimal, amount)
    raise InvalidRequestError(name, f"has {truncate_repr(str(amount))}, which is not a valid amount of chips")


def _convert_to_chips(name: str, amount: int | Decimal, chips_per_unit: int) -> int:
    if amount * chips_per_unit % 1:
        raise InvalidRequestError(
            name, f"has {truncate_repr(str(amount))}, with more than two decimal places"
        )
    return int(amount * chips_per_unit)


def _read_bet_cap(hand: HandFields) -> float:
    """Return the maximum number of bets on a street."""
    if BET_CAP_FIELD not in hand:
        is_capped = hand["variant"] == "FT" and not get_field(hand, "_uncapped", bool, False)
        return DEFAULT_FIXED_LIMIT_CAP if is_capped else math.inf
    if _is_infinite(cap := hand[BET_CAP_FIELD]):
        return math.inf
    if _check_amount(BET_CAP_FIELD, cap) < 0 or cap % 1:
        raise InvalidRequestError(
            BET_CAP_FIELD, f"must be a non-negative integer or inf, not {truncate_repr(str(cap))}"
        )
    return int(cap)


def _read_setup(hand: HandFields, has_decimal_bet: bool) -> tuple[HoldemRecord, int]:
    """Return the hand without cards or actions, and the factor that converts its amounts to whole chips."""
    if (variant := get_field(hand, "variant", str)) not in ("NT", "FT"):
        raise InvalidRequestError(
            "variant", f"is {truncate_repr(variant)}, and Texas Hold'em is 'NT' or 'FT'"
        )
    if (board_count := get_field(hand, "starting_board_count", int, 1)) != 1:
        raise InvalidRequestError("starting_board_count", f"is {board_count}; only one board is supported")
    bet_fields = ("min_bet",) if variant == "NT" else ("small_bet", "big_bet")
    amounts_by_field = {
        name: get_field(hand, name, list) for name in ("starting_stacks", "antes", "blinds_or_straddles")
    }
    seat_count = len(amounts_by_field["starting_stacks"])
    for name, amounts in amounts_by_field.items():
        if len(amounts) != seat_count or not 2 <= seat_count <= rules.MAX_SEATS:
            raise InvalidRequestError(
                name, f"has {len(amounts)} entries; give one for each of 2 to 10 players"
            )
    amounts_by_field |= {name: [get_field(hand, name, object)] for name in bet_fields}
    unknown_stack_seats = [
        seat for seat, stack in enumerate(amounts_by_field["starting_stacks"]) if _is_infinite(stack)
    ]
    if unknown_stack_seats:
        amounts_by_field["starting_stacks"] = [
            0 if _is_infinite(stack) else stack for stack in amounts_by_field["starting_stacks"]
        ]
    all_amounts = [
        _check_amount(name, amount) for name, amounts in amounts_by_field.items() for amount in amounts
    ]
    has_currency = "currency" in hand or bool(get_field(hand, "currency_symbol", str, ""))
    chips_per_unit = (
        CENTS_PER_UNIT if has_currency or has_decimal_bet or Decimal in map(type, all_amounts) else 1
    )
    stacks, antes, blinds, *bet_sizes = (
        [_convert_to_chips(name, amount, chips_per_unit) for amount in amounts_by_field[name]]
        for name in amounts_by_field
    )
    for seat in unknown_stack_seats:
        stacks[seat] = _UNBOUNDED_STACK
    if bet_sizes[1:] not in ([], [[2 * bet_sizes[0][0]]]):
        raise InvalidRequestError("big_bet", "must be twice small_bet")

    seat_order = slice(None, None, -1 if seat_count == 2 else 1)
    is_ante_trimmed = get_field(hand, "ante_trimming_status", bool, False)
    ante = find_uniform_ante(antes[seat_order], stacks) if is_ante_trimmed or min(stacks) >= max(antes) else 0
    dead_posts = [] if ante else antes[seat_order]
    if "_dead_posts" in hand:
        dead_posts = [
            int(_check_amount("_dead_posts", amount)) for amount in get_field(hand, "_dead_posts", list)
        ]
        ante = antes[seat_order][0] - sum(dead_posts[:1])
    posts = list(map(abs, blinds[seat_order]))  # PHH negates a new player's post
    has_short_blind = any(
        stack - paid < post for stack, paid, post in zip(stacks, antes[seat_order], posts, strict=True)
    )
    is_blind_full = get_field(hand, FULL_BLIND_FIELD, bool, False)
    has_higher_cap = variant == "FT" and _read_bet_cap(hand) > DEFAULT_FIXED_LIMIT_CAP
    options = HoldemRules(
        fixed_limit=variant == "FT",
        uncapped=get_field(hand, "_uncapped", bool, has_higher_cap),
        short_blind_lowers_call=get_field(
            hand, "_short_blind_lowers_call", bool, has_short_blind and not is_blind_full
        ),
    )
    setup = HoldemRecord(
        stacks=stacks,
        button=seat_count - 1,
        small_blind=min(max(blinds[0], 0), bet_sizes[0][0]) if blinds[1] > 0 else 0,
        big_blind=bet_sizes[0][0],
        ante=ante,
        posts=posts,
        dead_posts=dead_posts,
        rules=options,
    )
    return setup, chips_per_unit


def _create_builder(hand: HandFields, setup: HoldemRecord) -> HandBuilder:
    builder = HandBuilder(setup, _PLAYER_NAMES[: len(setup.stacks)], _read_bet_cap(hand))
    if hand.get(FULL_BLIND_FIELD) and builder.row[rules.MAX_COMMITTED] < setup.ante + max(setup.posts):
        raise InvalidRequestError(
            FULL_BLIND_FIELD, "is true and a straddle is all-in for less; only a big blind is called in full"
        )
    return builder


def _parse_seat(player: str, seat_count: int) -> int:
    if (seat := _SEAT_INDICES.get(player, seat_count)) >= seat_count:
        raise NotationError(f"names no player; they are p1 to p{seat_count}")
    return seat


def _apply_action(builder: HandBuilder, words: list[str], seat_count: int, chips_per_unit: int) -> None:
    match words:
        case [player, "f" | "cc" as verb]:
            builder.add_move(_parse_seat(player, seat_count), rules.FOLD if verb == "f" else rules.CALL)
        case [player, "cbr", amount] if _AMOUNT_PATTERN.fullmatch(amount):
            total = min(_convert_to_chips("actions", Decimal(amount), chips_per_unit), MAX_CHIPS)
            builder.add_move(_parse_seat(player, seat_count), total)
        case ["d", "dh", player, cards]:
            builder.add_hole_cards(_parse_seat(player, seat_count), _UNKNOWN_CARD_PATTERN.sub("", cards))
        case ["d", "db", cards]:
            builder.add_board_cards(cards)
        case [player, "sm", cards]:
            seat = _parse_seat(player, seat_count)
            builder.add_hole_cards(seat, "" if cards == "-" else _UNKNOWN_CARD_PATTERN.sub("", cards))
            builder.shown_seats.add(seat)
        case [player, "sm"] if not builder.is_betting_round_open:
            builder.mucked_seats.add(_parse_seat(player, seat_count))
        case [_, "sm"]:
            raise NotationError("is a muck, and the betting is not over")
        case []:
            pass
        case _:
            raise NotationError("is not a Texas Hold'em action")


def _rotate_seats(record: HoldemRecord, button: int) -> HoldemRecord:
    """Return `record` with its seats renumbered so that the button is seat `button`."""
    seat_count = len(record.stacks)
    if not 0 <= button < seat_count:
        raise InvalidRequestError("_button", f"must be from 0 to {seat_count - 1}")
    if not (shift := seat_count - 1 - button):
        return record
    per_seat_fields = {
        name: getattr(record, name) for name in ("stacks", "posts", "dead_posts", "hole_cards", "players")
    }
    rotated_fields = {name: values[shift:] + values[:shift] for name, values in per_seat_fields.items()}
    return replace(
        record,
        button=button,
        mucked=[(seat - shift) % seat_count for seat in record.mucked],
        **rotated_fields,
    )


def _read_payouts(
    hand: HandFields, builder: HandBuilder, stacks: Sequence[int], chips_per_unit: int
) -> dict[str, Payouts]:
    """Return each seat's payout according to `winnings` and to `finishing_stacks`, where present."""
    payouts: dict[str, Payouts] = {}
    winnings = get_field(hand, "winnings", list, [])
    if len(winnings) == len(stacks) and any(winnings):  # converters write zeros for an unknown result
        payouts["winnings"] = [_check_amount("winnings", amount) * chips_per_unit for amount in winnings]
    finishing_stacks = get_field(hand, "finishing_stacks", list, [])
    if len(finishing_stacks) == len(stacks):
        payouts["finishing_stacks"] = [
            None
            if stack == _UNBOUNDED_STACK or _is_infinite(finishing_stack)
            else _check_amount("finishing_stacks", finishing_stack) * chips_per_unit - stack + committed
            for finishing_stack, stack, committed in zip(
                finishing_stacks, stacks, builder.get_committed_chips(), strict=True
            )
        ]
    return payouts


def _fill_unknown_stacks(record: HoldemRecord, builder: HandBuilder) -> HoldemRecord:
    """Set each unknown stack to the smallest multiple of ASSUMED_STACK_BIG_BLINDS that is never all-in."""
    stack_increment = ASSUMED_STACK_BIG_BLINDS * record.big_blind
    required_chips = builder.row.item(rules.MAX_COMMITTED) + max(record.dead_posts, default=0)
    assumed_stack = (required_chips // stack_increment + 1) * stack_increment
    return replace(
        record, stacks=[assumed_stack if stack == _UNBOUNDED_STACK else stack for stack in record.stacks]
    )


def read_hand(text: str) -> GameRecord:
    """Parse and validate one PHH hand.

    The default game id is a hash of its fields, so a repeated import is idempotent.
    """
    hand = parse_hand(text)
    actions = get_string_list(hand, "actions")
    action_words = [action.partition("#")[0].split() for action in actions]
    setup, chips_per_unit = _read_setup(hand, any("." in word for words in action_words for word in words))
    builder = _create_builder(hand, setup)
    for index, words in enumerate(action_words):
        try:
            _apply_action(builder, words, len(setup.stacks), chips_per_unit)
        except NotationError as error:
            raise InvalidRequestError(
                f"actions[{index}]", f"{truncate_repr(actions[index])} {error}"
            ) from None
    builder.check_winners(_read_payouts(hand, builder, setup.stacks, chips_per_unit))
    record = builder.build_record(get_string_list(hand, "players", []))
    if _UNBOUNDED_STACK in record.stacks:
        record = _fill_unknown_stacks(record, builder)
    try:
        actors = [Actor[name.upper()] for name in get_string_list(hand, "_actors", [])]
    except KeyError as error:
        reason = f"has {truncate_repr(error.args[0])}, which is not an actor"
        raise InvalidRequestError("_actors", reason) from None
    digest = hashlib.sha256(json.dumps(hand, sort_keys=True, default=str).encode()).hexdigest()
    game_id = get_field(hand, "_game_id", str, f"phh-{digest[:24]}")
    button = get_field(hand, "_button", int, record.button)
    return GameRecord(
        game_id, _rotate_seats(record, button), abandoned=builder.is_betting_round_open, actors=actors
    )
