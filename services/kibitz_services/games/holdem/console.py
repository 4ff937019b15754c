"""Hold'em in the web console."""

from collections.abc import Collection

from pydantic import Field

from kibitz import HoldemRules, HoldemTable
from kibitz.arrays import Ints
from kibitz.games.contract import Replay
from kibitz.games.holdem.kernels import hands, rules
from kibitz_services.games.console import ConsoleAdapter, GameSetup, Json
from kibitz_services.games.holdem import BUY_IN

_STREET_NAMES = ("preflop", "flop", "turn", "river")


class HoldemSetup(GameSetup):
    seats: int = Field(default=6, ge=2, le=9)
    fixed_limit: bool = False


def _describe_raise_range(table: HoldemTable) -> Json | None:
    """The `presets` are the raise-to amounts of a half-pot raise, a pot-sized raise and the maximum raise."""
    if not (bounds := table.raise_bounds):
        return None
    (minimum, maximum), state = bounds, table.state[0]
    current_bet = state.item(rules.MAX_COMMITTED) - state.item(rules.STREET_START_COMMITTED)
    pot_after_call = table.pot + table.owed
    raise_to_amounts = (current_bet + pot_after_call // 2, current_bet + pot_after_call, maximum)
    presets = [min(max(total, minimum), maximum) for total in raise_to_amounts]
    return {"minimum": minimum, "maximum": maximum, "presets": presets}


class HoldemConsoleAdapter(ConsoleAdapter):
    setup_type = HoldemSetup

    def create_table(self, setup: HoldemSetup, seed: int, carryover: Json) -> HoldemTable:
        stacks = carryover.get("stacks", [BUY_IN] * setup.seats)
        button = carryover.get("button", seed % setup.seats)
        return HoldemTable(seed, stacks, button=button, rules=HoldemRules(fixed_limit=setup.fixed_limit))

    def get_carryover(self, table: HoldemTable) -> Json:
        """The stacks carry over and the button advances. A seat with no chips buys in again."""
        record = table.record()
        stacks = [
            stack + payoff or BUY_IN for stack, payoff in zip(record.stacks, table.points(), strict=True)
        ]
        return {"stacks": stacks, "button": (record.button + 1) % len(stacks)}

    def get_automatic_move(self, table: HoldemTable) -> str | None:
        """Return a forced check: a replay applies it implicitly, and would show the next board card early."""
        return "check" if rules.is_check_forced(table.state[0]) else None

    def describe_choices(self, table: HoldemTable) -> Json:
        betting = {"callAmount": table.owed, "raiseRange": _describe_raise_range(table)}
        return super().describe_choices(table) | betting

    def describe_turn(self, state: Ints) -> Json:
        return {
            "stage": _STREET_NAMES[state[rules.STREET]],
            "isUnopened": bool(state[rules.MAX_COMMITTED] == state[rules.STREET_START_COMMITTED]),
        }

    def describe_table(self, replay: Replay, ply: int, seats_with_visible_cards: Collection[int]) -> Json:
        state, record = replay.states[ply], replay.record
        seats, is_finished = range(len(record.stacks)), not state[rules.TO_ACT_MASK]
        unfolded_seats = [seat for seat in seats if state.item(rules.LIVE_MASK) >> seat & 1]
        is_showdown = is_finished and len(unfolded_seats) > 1

        def describe_seat(seat: int) -> Json:
            is_shown_down = is_showdown and seat in unfolded_seats and replay.cards_revealed[seat]
            is_face_up = seat in seats_with_visible_cards or is_shown_down
            seven_cards = state.item(rules.HOLE_CARDS + seat) | state.item(rules.BOARD + rules.RIVER)
            street_bet = max(state.item(rules.COMMITTED + seat) - state.item(rules.STREET_START_COMMITTED), 0)
            return {
                "cards": record.hole_cards[seat] if is_face_up else None,
                "handClass": hands.rank_hand(seven_cards) >> hands.HAND_CLASS_SHIFT
                if is_shown_down
                else None,
                "stack": state.item(rules.STACK + seat),
                "startingStack": record.stacks[seat],
                "bet": 0 if is_finished else street_bet,
                "hasFolded": seat not in unfolded_seats,
            }

        return {
            "button": record.button,
            "pot": state.item(rules.POT),
            "board": record.board
            if is_finished
            else record.board[: 2 * rules.BOARD_CARD_COUNTS[state[rules.STREET]]],
            "seats": list(map(describe_seat, seats)),
        }
