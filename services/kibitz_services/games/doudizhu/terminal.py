"""DouDizhu in a terminal."""

from rich.text import Text

from kibitz import Candidate, DoudizhuTable
from kibitz_services.games.tables import TableOptionValues, create_seats_option
from kibitz_services.games.terminal import USER_SEAT, Terminal

SEAT_NAMES = ("You", "East", "West")


def _format_cards(cards_or_move: str) -> Text:
    spaced_text = cards_or_move if cards_or_move.islower() else " ".join(cards_or_move)
    text = Text(spaced_text, style="dim" if cards_or_move == "pass" else "bold")
    text.highlight_words("R", "red")
    return text


class DoudizhuTerminal(Terminal):
    cli_options = (create_seats_option(3, minimum=3, maximum=3),)
    notation_help = (
        "Type cards (33, 10 J Q K A), pass, or a bid (1, 2, 3). T is the ten; B and R are the jokers."
    )
    hint_count = 3
    table: DoudizhuTable

    def run_game(self, seed: int | None, option_values: TableOptionValues) -> None:
        table = self.table = DoudizhuTable(seed)
        self.print_help()
        while not table.finished:
            if table.turn != USER_SEAT:
                self.play_bot_move()
            elif table.legal_moves() == ["pass"]:
                self.play_move("pass", "nothing beats it")
            elif not self._play_user_turn():
                return
        points = table.points()
        self.console.print(f"\nYou {'win' if points[USER_SEAT] > 0 else 'lose'}.", style="bold")
        for seat, seat_points in enumerate(points):
            self.console.print(
                f"{self._format_seat(seat):16} {seat_points:+4}  ", _format_cards(table.hand(seat))
            )

    def _format_seat(self, seat: int) -> str:
        landlord = self.table.landlord
        if seat == landlord:
            return f"{SEAT_NAMES[seat]} (landlord)"
        is_partner = landlord not in (None, USER_SEAT) and seat != USER_SEAT
        return f"{SEAT_NAMES[seat]} (partner)" if is_partner else SEAT_NAMES[seat]

    def play_move(self, move: str, annotation: str = "") -> None:
        table, console = self.table, self.console
        seat, seat_name, was_bidding = table.turn, self._format_seat(table.turn), table.landlord is None
        canonical_move = table.play(move)
        if not was_bidding:
            annotation = annotation or f"{len(table.hand(seat))} left"
        console.print(f"{seat_name:16}", _format_cards(canonical_move), Text(f" {annotation}", "dim"))
        if was_bidding and not table.bids:
            console.print("All passed, so the cards are dealt again.")
        elif was_bidding and table.landlord is not None:
            heading = f"\nLandlord: {SEAT_NAMES[table.landlord]}, with the bottom cards"
            console.print(heading, _format_cards(table.bottom))

    def _play_user_turn(self) -> bool:
        """Return False if the user quits."""
        table = self.table
        self.console.print("\nYour hand:", _format_cards(table.hand(USER_SEAT)))
        if table.landlord is None:
            return self.prompt_for_move("Bid", bare_number_move_prefix="bid ")
        return self.prompt_for_move(f"Beat {table.to_beat}" if table.to_beat else "Lead")

    def print_hint(self, candidate: Candidate) -> None:
        value_text = "" if candidate.value is None else f" {candidate.value:+.2f} points"
        self.console.print(" ", _format_cards(candidate.move), value_text)
