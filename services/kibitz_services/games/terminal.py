"""`Terminal`: one game's user interface for `kibitz play`."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar

from kibitz import Answer, Candidate, IllegalMoveError, Level, Request
from kibitz_services.games.tables import TableOption, TableOptionValues, format_as_text, get_table_factory

if TYPE_CHECKING:
    from kibitz.games.added import GamePlugin
    from kibitz.games.contract import Table

USER_SEAT = 0
HINT_BUDGET_MS = 1000  # on a busy machine, the default budget can expire before any move has a value
COMMAND_HELP = "Also: hint, moves (lists them), auto (the bot moves for you), help, quit."


class Terminal(ABC):
    """The user plays against bots, each of which receives only its own view."""

    cli_options: ClassVar[Sequence[TableOption]] = ()
    notation_help: ClassVar[str]
    hint_count: ClassVar[int] = 5
    table: Table

    def __init__(self, plugin: GamePlugin, decide: Callable[[Request], Answer], bot_level: Level) -> None:
        from rich.console import Console  # a server imports this module, but creates no terminal

        self.plugin, self.decide, self.bot_level = plugin, decide, bot_level
        self.console = Console(highlight=False, markup=False)

    @abstractmethod
    def run_game(self, seed: int | None, option_values: TableOptionValues) -> None:
        """Set `table`, and play until the game ends or the user quits."""

    @abstractmethod
    def play_move(self, move: str) -> None:
        """Apply and print `move`, or raise IllegalMoveError."""

    def print_hint(self, candidate: Candidate) -> None:
        value_text = "" if candidate.value is None else f"{candidate.value:+.2f}"
        self.console.print(f"  {candidate.move:5} {candidate.probability:4.0%}  {value_text}")

    def print_help(self) -> None:
        self.console.print(f"{self.notation_help}\n{COMMAND_HELP}", style="dim")

    def play_bot_move(self) -> None:
        self.play_move(self.decide(Request(self.table.view(), level=self.bot_level)).move)

    def prompt_for_move(self, prompt: str, bare_number_move_prefix: str = "") -> bool:
        """Read commands until one makes a move, and return False if the user quits instead.

        `bare_number_move_prefix` is prepended to an input that has only digits.
        """
        table, console = self.table, self.console
        while True:
            try:
                line = console.input(f"{prompt}> ", markup=False).strip()
            except EOFError:
                return False
            match command := line.lower():
                case "quit" | "exit":
                    return False
                case "" | "help" | "?":
                    self.print_help()
                case "moves":
                    console.print(", ".join(table.legal_moves()))
                case "hint":
                    request = Request(table.view(), candidate_count=self.hint_count, budget_ms=HINT_BUDGET_MS)
                    for candidate in self.decide(request).candidates:
                        self.print_hint(candidate)
                case "auto":
                    self.play_move(self.decide(Request(table.view())).move)
                    return True
                case _:
                    try:
                        self.play_move(bare_number_move_prefix + line if command.isdigit() else line)
                        return True
                    except IllegalMoveError as error:
                        console.print(f"{error}.", style="red")


class TextTerminal(Terminal):
    """The default terminal: it prints the user's view as text, and each move."""

    notation_help = "Type a move as the command `moves` lists it."

    def run_game(self, seed: int | None, option_values: TableOptionValues) -> None:
        table = self.table = get_table_factory(self.plugin)(secrets.randbits(63) if seed is None else seed)
        self.print_help()
        while not table.finished:
            if table.turn != USER_SEAT:
                self.play_bot_move()
                continue
            self.console.print(f"\n{format_as_text(table.view())}")
            if not self.prompt_for_move("Your move"):
                return
        points = table.points()
        outcome = "win" if points[USER_SEAT] > 0 else "lose" if points[USER_SEAT] < 0 else "break even"
        self.console.print(f"\nYou {outcome}.", style="bold")
        for seat, seat_points in enumerate(points):
            self.console.print(f"{format_seat_name(seat):6} {seat_points:+,}")

    def play_move(self, move: str) -> None:
        seat_name = format_seat_name(self.table.turn)
        self.console.print(f"{seat_name:6} {self.table.play(move)}")


def format_seat_name(seat: int) -> str:
    return "You" if seat == USER_SEAT else f"Bot {seat}"
