"""Hold'em in a terminal. Hands are dealt until the user quits or has no chips."""

import random

from rich.text import Text

from kibitz import Candidate, HoldemTable
from kibitz_services.games.holdem import BUY_IN
from kibitz_services.games.tables import TableOptionValues, create_seats_option
from kibitz_services.games.terminal import USER_SEAT, Terminal, format_seat_name

_SUIT_SYMBOLS = str.maketrans({"c": "♣ ", "d": "♦ ", "h": "♥ ", "s": "♠ "})


def _format_cards(cards: str) -> Text:
    text = Text(cards.translate(_SUIT_SYMBOLS).rstrip(), style="bold")
    text.highlight_regex(".[♦♥]", "red")
    return text


class HoldemTerminal(Terminal):
    cli_options = (create_seats_option(6, minimum=2, maximum=10),)
    notation_help = "Type fold, check, call, all-in, or raise and the total for this street, as in raise 300."
    hint_count = 7
    table: HoldemTable

    def run_game(self, seed: int | None, option_values: TableOptionValues) -> None:
        rng, seat_count = random.Random(seed), option_values["seats"]
        stacks, button = [BUY_IN] * seat_count, rng.randrange(seat_count)
        self.print_help()
        while stacks[USER_SEAT]:
            button = (button + 1) % seat_count
            self.table = HoldemTable(rng.getrandbits(63), stacks, button=button)
            self.console.print(f"\nBlinds 50 and 100. Button: {format_seat_name(button)}.", style="bold")
            if not self._play_hand():
                break
            stacks = [stack + payoff for stack, payoff in zip(stacks, self.table.points(), strict=True)]
            stacks[1:] = [stack or BUY_IN for stack in stacks[1:]]
        self.console.print(f"\nYou leave with {stacks[USER_SEAT]:,} chips ({stacks[USER_SEAT] - BUY_IN:+,}).")

    def _play_hand(self) -> bool:
        """Return False if the user quits, which voids the hand."""
        table, console = self.table, self.console
        while not table.finished:
            if table.turn != USER_SEAT:
                self.play_bot_move()
                continue
            console.print("Your cards:", _format_cards(table.hole_cards(USER_SEAT)), f" Pot {table.pot:,}.")
            prompt = f"{table.owed:,} to call" if table.owed else "Check or bet"
            if not self.prompt_for_move(prompt, bare_number_move_prefix="raise "):
                return False
        for seat, payoff in enumerate(table.points()):
            line = f"{format_seat_name(seat):6} {payoff:+8,}"
            if seat in table.live and len(table.live) > 1:
                console.print(f"{line} ", _format_cards(table.hole_cards(seat)), table.hand_class(seat))
            elif payoff:
                console.print(line)
        return True

    def play_move(self, move: str) -> None:
        table = self.table
        seat, previous_board = table.turn, table.board
        canonical_move = table.play(move)
        stack_text = f"{table.stack(seat):,} left" if table.stack(seat) else "all-in"
        self.console.print(f"{format_seat_name(seat):6} {canonical_move:12}", Text(stack_text, "dim"))
        if table.board != previous_board:
            self.console.print("\nBoard:", _format_cards(table.board))

    def print_hint(self, candidate: Candidate) -> None:
        value_text = "" if candidate.value is None else f"{candidate.value:+,.0f} chips"
        self.console.print(f"  {candidate.move:12} {candidate.probability:4.0%}  {value_text}")
