"""Reads Hold'em hands in the text format of PokerStars and GGPoker.

As in PHH, seat 0 is the first seat after the button, and the button is the last.
"""

from kibitz.errors import IllegalMoveError, InvalidRequestError, NotationError, truncate_repr
from kibitz.games.holdem.formats.hand_builder import CENTS_PER_UNIT, HandBuilder, find_uniform_ante
from kibitz.games.holdem.formats.poker_site_syntax import Event, SiteHand, make_line_error, parse_hand
from kibitz.games.holdem.kernels import rules
from kibitz.games.holdem.validation.setup import get_blind_order
from kibitz.games.holdem.validation.view import check_stated_amount
from kibitz.games.holdem.view import MAX_CHIPS, HoldemRecord, HoldemRules
from kibitz.records.messages import GameRecord

_FORCED_BET_EVENT_KINDS = frozenset(
    ("ante", "small_blind", "big_blind", "both_blinds", "dead_blind", "straddle")
)
_MOVES_BY_EVENT_KIND = {
    "fold": rules.FOLD,
    "check": rules.CHECK,
    "call": rules.CALL,
    "raise": rules.RAISE_WITHOUT_AMOUNT,
}


def _order_seats(hand: SiteHand) -> list[int]:
    """Return the seat numbers that were dealt in, clockwise from the one after the button."""
    if (button_number := hand.button_seat_number) is None:
        raise InvalidRequestError("text", "has no line that ends in 'Seat #N is the button'")
    # `is sitting out` is unreliable: in a tournament such a seat is dealt in, posts and folds.
    seat_numbers = {
        event.seat_number
        for event in hand.events
        if event.kind in _FORCED_BET_EVENT_KINDS or event.kind in _MOVES_BY_EVENT_KIND
    }
    if len(seat_numbers) < 2:
        raise InvalidRequestError("text", "has fewer than 2 players who post or act")
    return sorted(seat_numbers, key=lambda seat_number: (seat_number <= button_number, seat_number))


def _find_big_blind(hand: SiteHand) -> int:
    """Return the big blind. The posted amount has priority: GGPoker's header can name the next level."""
    low_stake, high_stake = hand.stakes
    post = next((event for event in hand.events if event.kind == "big_blind"), None)
    if post:
        antes = (
            event.amount
            for event in hand.events
            if event.kind == "ante" and event.seat_number == post.seat_number
        )
        if post.amount < hand.seats[post.seat_number].stack - sum(antes):
            return post.amount
    return low_stake if hand.is_fixed_limit else high_stake  # fixed limit names the small and the big bet


def _read_setup(hand: SiteHand, seat_indices: dict[int, int], hundredths_per_chip: int) -> HoldemRecord:
    """Return the hand without cards or actions. The amounts in `hand` are converted to chips."""
    seat_count = len(seat_indices)
    stacks = [hand.seats[seat_number].stack // hundredths_per_chip for seat_number in seat_indices]
    if hand.cap:
        stacks = [min(stack, hand.cap // hundredths_per_chip) for stack in stacks]
    big_blind = _find_big_blind(hand) // hundredths_per_chip
    first_seat, second_seat, *_ = get_blind_order(seat_count, seat_count - 1)
    antes, posts, dead_posts = ([0] * seat_count for _ in range(3))
    small_blind_seat, has_big_blind = None, False
    for event in hand.events:
        if event.kind not in _FORCED_BET_EVENT_KINDS:
            continue
        seat, amount = seat_indices[event.seat_number], event.amount // hundredths_per_chip
        match event.kind:
            case "ante":
                antes[seat] += amount
            case "small_blind" if small_blind_seat is None and (seat == first_seat or not has_big_blind):
                small_blind_seat, posts[seat] = seat, amount
            case "small_blind" | "dead_blind":
                dead_posts[seat] += amount
            case "big_blind":
                has_big_blind, posts[seat] = True, max(amount, big_blind)
            case "both_blinds":
                posts[seat] = min(amount, big_blind)
                dead_posts[seat] += amount - posts[seat]
            case "straddle":  # the seat's total; GGPoker writes a line for each increase
                posts[seat] = amount
    if not has_big_blind:  # its ante put the big blind all-in, so that it has no line
        for seat in (second_seat, first_seat):
            if antes[seat] >= stacks[seat]:
                posts[seat] = big_blind
                break
    if not (ante := find_uniform_ante(antes, stacks)):
        dead_posts = [dead_post + paid for dead_post, paid in zip(dead_posts, antes, strict=True)]
    return HoldemRecord(
        stacks=stacks,
        button=seat_count - 1,
        small_blind=min(posts[first_seat], big_blind) if small_blind_seat == first_seat else 0,
        big_blind=big_blind,
        ante=ante,
        posts=posts,
        dead_posts=dead_posts,
        rules=HoldemRules(fixed_limit=hand.is_fixed_limit),
    )


def _apply_move(builder: HandBuilder, event: Event, seat: int, amount: int, player: str) -> None:
    row = builder.row
    to_act_mask = row.item(rules.TO_ACT_MASK)
    if event.kind == "check" and not to_act_mask:  # every opponent is all-in
        return
    if event.kind == "fold" and not (to_act_mask and row.item(rules.STACK + seat)):
        builder.mucked_seats.add(seat)  # PokerStars folds an absent player's hand even with no bet to call
        return
    builder.check_turn(seat)
    if event.kind == "call" and to_act_mask:
        check_stated_amount(row, rules.CALL, amount, player)
    if event.kind != "raise":
        builder.add_move(seat, _MOVES_BY_EVENT_KIND[event.kind])
    elif rules.get_raise_status(row, False) == rules.NO_POSSIBLE_CALLER:  # all of the excess is returned
        builder.add_move(seat, rules.CALL)
    else:
        builder.add_move(seat, min(amount, MAX_CHIPS))


def _check_site_payouts(builder: HandBuilder, collected_chips: list[int], names: list[str]) -> None:
    """Compare the site's payouts, which are after rake, with those of the replay."""
    builder.check_winners({"text": collected_chips} if any(collected_chips) else {})
    if (folded_seats := builder.mucked_seats - builder.shown_seats) and builder.compute_payouts() is None:
        reason = f"has no showdown, because {names[min(folded_seats)]} folded with no bet to call"
        raise InvalidRequestError("text", f"{reason}; such a hand cannot be stored")


def read_hand(text: str) -> GameRecord:
    """Parse and validate one hand. Its game id is the site and hand number, so imports are idempotent."""
    hand = parse_hand(text)
    seat_indices = {seat_number: seat for seat, seat_number in enumerate(_order_seats(hand))}
    players = [hand.seats[seat_number].player for seat_number in seat_indices]
    names, hundredths_per_chip = (
        list(map(truncate_repr, players)),
        1 if hand.has_currency_amounts else CENTS_PER_UNIT,
    )
    builder = HandBuilder(_read_setup(hand, seat_indices, hundredths_per_chip), names)
    collected_chips = [0] * len(players)
    for event in hand.events:
        try:
            if event.kind == "board":
                builder.add_board_cards(event.cards)
            elif (seat := seat_indices.get(event.seat_number)) is not None:
                if event.cards:
                    builder.add_hole_cards(seat, event.cards)
                if event.kind in _MOVES_BY_EVENT_KIND:
                    _apply_move(builder, event, seat, event.amount // hundredths_per_chip, names[seat])
                elif event.kind == "show":
                    builder.shown_seats.add(seat)
                elif event.kind == "muck":
                    builder.mucked_seats.add(seat)
                elif event.kind == "collect":
                    collected_chips[seat] += event.amount // hundredths_per_chip
        except (NotationError, IllegalMoveError) as error:
            raise make_line_error(event.line_number, event.line, error) from None
    if builder.is_betting_round_open:
        raise InvalidRequestError("text", f"lacks an action of {names[builder.row[rules.CURRENT_SEAT]]}")
    _check_site_payouts(builder, collected_chips, names)
    return GameRecord(hand.game_id, builder.build_record(players))
