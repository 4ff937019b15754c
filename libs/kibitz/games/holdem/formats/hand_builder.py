"""Builds a Hold'em record from the events of a hand history, and validates them as they arrive."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from kibitz.errors import InvalidRequestError, NotationError
from kibitz.games.holdem.kernels import pots, rules
from kibitz.games.holdem.notation import format_cards, format_move, parse_cards
from kibitz.games.holdem.validation.setup import create_initial_state
from kibitz.games.holdem.validation.view import describe_illegal_move
from kibitz.games.holdem.view import HoldemRecord

CENTS_PER_UNIT = 100

Payouts = Sequence[int | Decimal | None]
"""The chips that each seat took from the pot, or None where that is unknown."""


def find_uniform_ante(antes: Sequence[int], stacks: Sequence[int]) -> int:
    """Return the ante that every seat paid or went all-in for, or 0 if `antes` differ otherwise."""
    ante = max(antes)
    return ante if all(paid in (ante, stack) for paid, stack in zip(antes, stacks, strict=True)) else 0


class HandBuilder:
    """`player_names` appear in errors. `max_bet_count` caps a street's bets, with the blinds as one."""

    def __init__(
        self, setup: HoldemRecord, player_names: Sequence[str], max_bet_count: float = math.inf
    ) -> None:
        self.row = create_initial_state(setup)
        if setup.rules.fixed_limit:
            self.row[rules.RULE_FLAGS] |= rules.UNCAPPED
        self._setup, self._player_names, self._max_bet_count = setup, player_names, max_bet_count
        self._hole_cards, self._actions = [0] * len(player_names), list[str]()
        self._board, self._board_size = "", 0
        self._exceeds_default_cap = False
        self.mucked_seats, self.shown_seats = set[int](), set[int]()

    @property
    def is_betting_round_open(self) -> bool:
        return bool(self.row[rules.TO_ACT_MASK]) and not rules.is_check_forced(self.row)

    def add_hole_cards(self, seat: int, text: str) -> None:
        cards = self._hole_cards[seat] | sum(parse_cards(text))
        if cards.bit_count() > 2:
            known_cards = format_cards(self._hole_cards[seat])
            raise NotationError(
                f"differs from the {known_cards} that {self._player_names[seat]} was dealt"
                if known_cards
                else "is not two cards"
            )
        self._hole_cards[seat] = cards

    def add_board_cards(self, text: str) -> None:
        self._board += text
        self._board_size = len(parse_cards(self._board))

    def check_turn(self, seat: int) -> None:
        if self.row.item(rules.TO_ACT_MASK) and seat != (current_seat := self.row.item(rules.CURRENT_SEAT)):
            raise NotationError(f"is out of turn: {self._player_names[current_seat]} is to act")

    def add_move(self, seat: int, parsed_move: int) -> None:
        row = self.row
        self.check_turn(seat)
        if (move := rules.resolve_move(row, parsed_move)) == rules.ILLEGAL:
            raise NotationError(describe_illegal_move(row, parsed_move, self._player_names[seat]))
        street = row.item(rules.STREET)
        if self._board_size != (expected_size := rules.BOARD_CARD_COUNTS[street]):
            raise NotationError(
                f"comes when the board has {self._board_size} cards; by the betting it has {expected_size}"
            )
        if move > 0:
            raise_count = row.item(rules.RAISE_COUNT)
            if raise_count + (street == rules.PREFLOP) >= self._max_bet_count:
                raise NotationError(f"exceeds the cap of {self._max_bet_count} bets on a street")
            self._exceeds_default_cap |= (
                self._setup.rules.fixed_limit and raise_count >= rules.FIXED_LIMIT_CAP
            )
        rules.apply_move(row, move)
        self._actions.append(format_move(move))

    def get_committed_chips(self) -> list[int]:
        values = self.row.tolist()
        return [
            values[rules.COMMITTED + seat] + values[rules.DEAD_MONEY + seat]
            for seat in range(len(self._player_names))
        ]

    def _get_showdown_seats(self) -> set[int]:
        live_mask = self.row.item(rules.LIVE_MASK)
        if live_mask.bit_count() < 2 or self.is_betting_round_open:
            return set()
        return {seat for seat in range(len(self._player_names)) if live_mask >> seat & 1}

    def compute_payouts(self) -> list[int] | None:
        """Return each seat's payout with uncalled bets, or None for an unfinished hand or invalid board."""
        if self.is_betting_round_open:
            return None
        row = self.row.copy()
        row[rules.TO_ACT_MASK] = 0
        if showdown_seats := self._get_showdown_seats():
            board = row[rules.BOARD + rules.RIVER] = sum(parse_cards(self._board))
            if self._board_size != rules.BOARD_CARD_COUNTS[rules.RIVER] or any(
                board & hole for hole in self._hole_cards
            ):
                return None
            mucked_seats = self.mucked_seats - self.shown_seats
            for seat in showdown_seats:
                row[rules.HOLE_CARDS + seat] = self._hole_cards[seat]
                row[rules.MUCKED_MASK] |= (
                    self._hole_cards[seat].bit_count() < 2 or seat in mucked_seats
                ) << seat
        net_chips = pots.compute_net_winnings(row[None])[0].tolist()
        return [
            net + committed for net, committed in zip(net_chips, self.get_committed_chips(), strict=False)
        ]

    def check_winners(self, recorded_payouts: Mapping[str, Payouts]) -> None:
        """Reject a replay that pays a seat less than `recorded_payouts`, whose keys name the file's fields.

        Unknown cards lose in the replay. With no recorded payout, that needs an opponent who showed.
        """
        unknown_seats = {
            seat
            for seat in self._get_showdown_seats() - self.mucked_seats
            if self._hole_cards[seat].bit_count() < 2
        }
        if not self.shown_seats - unknown_seats:
            for seat in sorted(unknown_seats):
                if all(amounts[seat] is None for amounts in recorded_payouts.values()):
                    raise self._make_unknown_cards_error(seat)
        if not recorded_payouts or (payouts := self.compute_payouts()) is None:
            return
        max_odd_chips = math.comb(len(self._get_showdown_seats()), 2)  # sites differ in who gets them
        for field_name, amounts in recorded_payouts.items():
            for seat, amount in enumerate(amounts):
                if amount is None or amount <= payouts[seat]:
                    continue
                if seat in unknown_seats:
                    raise self._make_unknown_cards_error(seat)
                if not payouts[seat]:
                    raise InvalidRequestError(
                        field_name,
                        f"pays {self._player_names[seat]}, who wins nothing by the actions and cards shown",
                    )
                if amount > payouts[seat] + max_odd_chips:
                    raise InvalidRequestError(
                        field_name,
                        f"pays {amount} to {self._player_names[seat]}, "
                        f"who wins {payouts[seat]} by the actions and cards shown",
                    )

    def _make_unknown_cards_error(self, seat: int) -> InvalidRequestError:
        return InvalidRequestError(
            "actions", f"do not show the cards of {self._player_names[seat]}, who may have won the showdown"
        )

    def build_record(self, players: Sequence[str]) -> HoldemRecord:
        rule_options = self._setup.rules
        return replace(
            self._setup,
            board=self._board,
            actions=self._actions,
            hole_cards=[format_cards(cards) if cards.bit_count() == 2 else "" for cards in self._hole_cards],
            mucked=sorted(self._get_showdown_seats() & self.mucked_seats - self.shown_seats),
            players=players,
            rules=replace(rule_options, uncapped=True) if self._exceeds_default_cap else rule_options,
        )
