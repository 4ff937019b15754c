"""Validates a recorded game by replay, and samples the cards that were never revealed."""

import random

import numpy as np

from kibitz.games.contract import Replay, States
from kibitz.games.doudizhu.kernels import layout, rules
from kibitz.games.doudizhu.kernels.cards import DECK, RANK_COUNT, count_cards, subtract_cards
from kibitz.games.doudizhu.kernels.layout import BOTTOM_SIZE, DEALT_HAND_SIZE, SEAT_COUNT
from kibitz.games.doudizhu.kernels.moves import get_cards
from kibitz.games.doudizhu.notation import format_cards, format_move
from kibitz.games.doudizhu.validation.bidding import parse_bidding
from kibitz.games.doudizhu.validation.errors import make_move_error, make_validation_error, parse_cards_field
from kibitz.games.doudizhu.validation.plays import parse_plays
from kibitz.games.doudizhu.view import DoudizhuRecord, DoudizhuView

_DEALT_SIZES = (*[DEALT_HAND_SIZE] * SEAT_COUNT, BOTTOM_SIZE)


def _parse_hands(record: DoudizhuRecord, landlord: int | None, bottom: int) -> list[int]:
    """Return each seat's 17 dealt cards, or 0 if unknown. The landlord's text may include the bottom."""
    if len(record.hands) not in (0, SEAT_COUNT):
        reason = f"has {len(record.hands)} hands; give 3, with '' for one that was never shown"
        raise make_validation_error("hands", reason)
    hands = [0] * SEAT_COUNT
    for seat, text in enumerate(record.hands):
        field = f"hands[{seat}]"
        hand = parse_cards_field(field, text)
        if seat == landlord and hand.card_count == DEALT_HAND_SIZE + BOTTOM_SIZE:
            if missing_cards := subtract_cards(bottom, hand.cards):
                reason = f"has 20 cards, but not the {format_cards(missing_cards)} of bottom"
                raise make_validation_error(field, reason)
            hands[seat] = hand.cards - bottom
        elif hand.card_count in (0, DEALT_HAND_SIZE):
            hands[seat] = hand.cards
        else:
            reason = f"has {hand.card_count} cards; give the 17 that were dealt, or ''"
            raise make_validation_error(field, reason)
    return hands


def _validate_plays_against_hand(
    record: DoudizhuRecord, plays: list[int], landlord: int, seat: int, hand: int
) -> None:
    for index in range((seat - landlord) % SEAT_COUNT, len(plays), SEAT_COUNT):
        if missing_cards := subtract_cards(get_cards(plays[index]), hand):
            reason = f"needs {format_cards(missing_cards)}, which hands[{seat}] does not hold at that point"
            raise make_move_error("plays", record.plays, index, reason)
        hand -= get_cards(plays[index])


def _complete_deal(card_sets: list[int]) -> list[int]:
    """Fill the three hands and the bottom in `card_sets` with the unseen cards, deterministically."""
    unseen_cards = DECK
    for cards in card_sets:
        if excess_cards := subtract_cards(cards, unseen_cards):
            reason = f"with bottom and plays, use {format_cards(excess_cards)} more than the deck has"
            raise make_validation_error("hands", reason)
        unseen_cards -= cards
    if not unseen_cards:
        return card_sets
    # One single-card set per unseen card; a card set has a four-bit count for each rank.
    deck = [1 << 4 * rank for rank in range(RANK_COUNT) for _ in range(unseen_cards >> 4 * rank & 15)]
    random.Random(unseen_cards).shuffle(deck)
    return [
        cards + sum(deck.pop() for _ in range(dealt_size - count_cards(cards)))
        for cards, dealt_size in zip(card_sets, _DEALT_SIZES, strict=True)
    ]


def parse_record(record: DoudizhuRecord) -> Replay:
    """Validate and replay `record`, or raise InvalidRequestError."""
    bottom = parse_cards_field("bottom", record.bottom)
    initial_state, _, bids, doubles, landlord = parse_bidding(record)
    if bottom.card_count != BOTTOM_SIZE and (bottom.card_count or landlord is not None):
        reason = f"has {bottom.card_count} cards, and must have the 3 that were shown"
        raise make_validation_error("bottom", reason)
    initial_row, hands = initial_state[0].copy(), _parse_hands(record, landlord, bottom.cards)
    plays: list[int] = []
    known_cards = list(hands)
    if landlord is not None:
        rule_flags = initial_row.item(layout.RULE_FLAGS)
        play_array, played_cards, _ = parse_plays(record.plays, landlord, rule_flags, allow_terminal=True)
        plays = play_array.tolist()
        for seat, hand in enumerate(hands):
            bottom_cards = bottom.cards if seat == landlord else 0
            if hand and subtract_cards(played_cards[seat], hand + bottom_cards):
                _validate_plays_against_hand(record, plays, landlord, seat, hand + bottom_cards)
            known_cards[seat] = hand or subtract_cards(played_cards[seat], bottom_cards)
        if count_cards(known_cards[landlord]) > DEALT_HAND_SIZE:
            reason = "has cards that are not among those of the landlord's plays"
            raise make_validation_error("bottom", reason)
    *dealt_hands, dealt_bottom = _complete_deal([*known_cards, bottom.cards])
    # The plays reveal the hand that was emptied, but training on such hands would select winners only.
    cards_revealed = [bool(hand or bottom.card_count and hands.count(0) == 1) for hand in hands]

    initial_row[layout.HAND : layout.HAND + SEAT_COUNT], initial_row[layout.BOTTOM] = (
        dealt_hands,
        dealt_bottom,
    )
    if landlord is not None and not bids:
        initial_row[layout.HAND + landlord] += bottom.cards
    moves = np.array(bids + doubles + plays, np.int64)
    canonical_record = DoudizhuRecord(
        hands=[format_cards(dealt_hands[seat]) if cards_revealed[seat] else "" for seat in range(SEAT_COUNT)],
        first_bidder=record.first_bidder if bids or landlord is None else 0,
        bids=list(map(format_move, bids)),
        landlord=landlord,
        bottom=format_cards(bottom.cards),
        doubles=list(map(format_move, doubles)),
        plays=list(map(format_move, plays)),
        rules=record.rules,
    )
    states = States(rules.replay_moves(initial_row, moves))
    phase_lengths = {"bids": len(bids), "doubles": len(doubles), "plays": len(plays)}
    # Bids are excluded from training: deals on which all seats passed are not recorded, which biases them.
    return Replay(canonical_record, states, moves, phase_lengths, cards_revealed, len(bids))


def get_recorded_view(game_replay: Replay, ply: int) -> DoudizhuView:
    """Return the view of the seat that moved at `ply`. Its hand is empty unless the record reveals it."""
    record: DoudizhuRecord = game_replay.record
    row, bid_count = game_replay.states[ply], len(record.bids)
    seat, is_bidding = int(row[layout.TURN]), row[layout.PHASE] == layout.BIDDING
    return DoudizhuView(
        seat=seat,
        hand=format_cards(int(row[layout.HAND + seat])) if game_replay.cards_revealed[seat] else "",
        first_bidder=record.first_bidder,
        bids=record.bids[:ply],
        landlord=None if is_bidding else record.landlord,
        bottom="" if is_bidding else record.bottom,
        doubles=record.doubles[: max(ply - bid_count, 0)],
        plays=record.plays[: max(ply - bid_count - len(record.doubles), 0)],
        rules=record.rules,
    )
