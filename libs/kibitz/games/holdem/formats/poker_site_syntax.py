"""Parses a PokerStars or GGPoker hand history into each hand's header, seats and events."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kibitz.errors import InvalidRequestError, NotationError, truncate_repr
from kibitz.games.holdem.formats.hand_builder import CENTS_PER_UNIT
from kibitz.games.holdem.formats.phh_syntax import MAX_HAND_BYTES, check_hand_text
from kibitz.games.holdem.kernels.rules import MAX_SEATS

MAX_LINE_LENGTH = 512  # of a line other than chat; it bounds the backtracking of every pattern

_WHITESPACE_AND_BOM = " \t\r\n\xa0\ufeff"
_HEADER = re.compile(r"(?P<site>[A-Z][A-Za-z0-9 .]{0,40}?) (?i:Hand|Game) #(?P<number>[A-Za-z0-9-]{1,40}):")
_EMBEDDED_HEADER = re.compile(r"PokerStars (?:Zoom |Home Game )?(?:Hand|Game) #[0-9]{1,40}:")
_CURRENCY = r"[A-Z]{0,2}[$¢-¥₠-⃀￥元]"
_AMOUNT = rf"(?:{_CURRENCY})?[0-9](?:[0-9,.]*[0-9])?(?: ?{_CURRENCY})?"
_AMOUNT_PARTS = re.compile(
    rf"(?P<prefix>{_CURRENCY})?(?P<whole>[1-9][0-9]{{0,2}}(?:,[0-9]{{2,3}}){{0,5}},[0-9]{{3}}|[0-9]{{1,18}})"
    rf"(?:[.,](?P<fraction>[0-9]{{1,2}}))?(?P<suffix> ?{_CURRENCY})?"
)
_VARIANT_AND_STAKES = re.compile(
    r"(?P<variant>6\+ |Split |Swap |Showtime |Tempest |Unfold |Deep Water |Short ?Deck )?"
    r"(?:Hold['\u2019]?em (?P<limit>No Limit|(?:Fixed )?Limit)|No Limit Hold['\u2019]?em)\)?,? *+"
    r"(?:- (?:Match Round \w+, )?Level ?\w+ *+)?"
    rf"\(?(?P<low_stake>{_AMOUNT})/(?P<high_stake>{_AMOUNT})"
    rf"(?: - (?P<cap>{_AMOUNT}) Cap -)? *+(?P<currency>(?-i:[A-Z]{{3}}))?",
    re.IGNORECASE,
)
_BUTTON_LINE = re.compile(r"Seat #([0-9]{1,2}) is the button$")
_SEAT_LINE = re.compile(rf"Seat ([0-9]{{1,2}}): (.+) \(({_AMOUNT}) in chips[,)]")
_SUMMARY_SEAT = re.compile(r"Seat ([0-9]{1,2}): ")
_SUMMARY_CARDS = re.compile(r" (?:showed|mucked) \[([^]]*)]")
_STREET_LINE = re.compile(r"\*\*\* (?:FLOP|TURN|RIVER) \*\*\*.*\[([^][]*)]$")
_UNKNOWN_CARD_PATTERN = re.compile(r"XX|\?\?")
# What follows a player's name. A match's last group is named for its event, and holds the argument.
_PLAYER_EVENT = re.compile(
    r"(?::|(?= shows | collected )) (?:"
    r"folds(?P<fold>(?: \[[^]]*])?)|checks(?P<check>)"
    rf"|calls (?P<call>{_AMOUNT})|(?:bets|raises(?: {_AMOUNT})? to) (?P<raise>{_AMOUNT})"
    rf"|posts (?:the )?ante (?P<ante>{_AMOUNT})"
    rf"|posts small blind (?P<small_blind>{_AMOUNT})|posts big blind (?P<big_blind>{_AMOUNT})"
    rf"|posts small & big blinds (?P<both_blinds>{_AMOUNT})|posts missed blind (?P<dead_blind>{_AMOUNT})"
    rf"|(?:posts )?straddle (?P<straddle>{_AMOUNT})"
    r"|shows (?P<show>\[[^]]*]).*|mucks hand(?P<muck>)"
    rf"|collected (?P<collect>{_AMOUNT}) from (?:main |side )?pot(?:-[0-9]+)?"
    rf")(?: and is all-in| and has reached the {_AMOUNT} cap)?"
)
_EVENT_KINDS_WITHOUT_AMOUNT = frozenset(("fold", "check", "show", "muck"))
_MALFORMED_EVENT = re.compile(r": (?:posts|bets|calls|raises|straddle|folds|checks)\b|:? collected ")
_CASH_OUT = re.compile(r":? (?:cashed out|Chooses to EV Cashout|Receives Cashout|Pays Cashout)")
_ERRORS_BY_LINE_PREFIX = {
    "*** FIRST ": "shows that the hand was run twice; only one board is supported",
    "Cash Drop": "is a cash drop; only chips from the players' stacks are supported",
    "STP added": "is a cash drop; only chips from the players' stacks are supported",
    "Hand cancelled": "shows that the hand was cancelled",
}


class Seat(NamedTuple):
    player: str
    stack: int


class Event(NamedTuple):
    kind: str
    """A group name of `_PLAYER_EVENT`, `deal` for cards that are known but not shown, or `board`."""
    seat_number: int
    amount: int
    cards: str
    line_number: int
    line: str


@dataclass(slots=True)
class SiteHand:
    """All amounts are in hundredths, of money or of a chip."""

    game_id: str = ""
    is_fixed_limit: bool = False
    has_currency_amounts: bool = False
    stakes: tuple[int, int] = (0, 0)
    cap: int | None = None
    """In a cap game, the most that a player can commit in one hand."""
    button_seat_number: int | None = None
    seats: dict[int, Seat] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)


def make_line_error(line_number: int, line: str, reason: object) -> InvalidRequestError:
    return InvalidRequestError(f"line {line_number} of the hand", f"{truncate_repr(line)} {reason}")


def _is_chat(line: str) -> bool:
    return ' said, "' in line


def _find_header(line: str) -> tuple[re.Match[str], str] | None:
    """Return the header's match and its line. A client that crashed appends one to an unfinished line."""
    if "#" not in line or "/" not in line or _is_chat(line):  # a name may look like a header with no date
        return None
    embedded = _EMBEDDED_HEADER.search(line)
    header_line = line[embedded.start() :] if embedded else line.lstrip(_WHITESPACE_AND_BOM)
    return (match, header_line) if (match := _HEADER.match(header_line)) else None


def split_hands(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each hand's number and text. Text before the first header is skipped."""
    number, size, hand_lines = "", 0, list[str]()
    for line in lines:
        if header := _find_header(line):
            if number:
                yield number, "".join(hand_lines)
            number, size, hand_lines = header[0]["number"], len(header[1]), [header[1]]
        elif number and size <= MAX_HAND_BYTES:
            size += len(line)
            hand_lines.append(line)
    if number:
        yield number, "".join(hand_lines)


class _HandParser:
    def __init__(self) -> None:
        self.hand, self.is_in_summary = SiteHand(), False
        self._seat_numbers: dict[str, int] = {}

    def _parse_amount(self, text: str) -> int:
        if not (match := _AMOUNT_PARTS.fullmatch(text)):
            raise NotationError(
                f"has the amount {truncate_repr(text)}; expected a form such as 1,250 or $12.50"
            )
        prefix, whole, fraction, suffix = match.groups("")
        self.hand.has_currency_amounts |= bool(prefix or fraction or suffix)
        return int(whole.replace(",", "")) * CENTS_PER_UNIT + int(fraction.ljust(2, "0"))

    def parse_header(self, line: str) -> None:
        if not (header := _HEADER.match(line)):
            raise NotationError("is not the header of a PokerStars or GGPoker hand")
        if not (game := _VARIANT_AND_STAKES.search(line)) or game["variant"]:
            raise NotationError(
                f"has the game {line[header.end() :].strip()[:100]!r}; "
                "only no-limit and fixed-limit Texas Hold'em with blinds are supported"
            )
        hand, site = self.hand, header["site"].lower()
        site = "pokerstars" if site.startswith("pokerstars") else "ggpoker" if site == "poker" else site
        hand.game_id = f"{site.replace(' ', '')}-{header['number']}"
        hand.is_fixed_limit = (game["limit"] or "no limit").lower() != "no limit"
        hand.has_currency_amounts = bool(game["currency"])
        hand.stakes = self._parse_amount(game["low_stake"]), self._parse_amount(game["high_stake"])
        hand.cap = self._parse_amount(game["cap"]) if game["cap"] else None

    def _add_seat(self, seat_number: int, player: str, stack: str) -> None:
        if seat_number in self.hand.seats or player in self._seat_numbers:
            raise NotationError("repeats a seat number or a player name")
        if len(self.hand.seats) == MAX_SEATS:
            raise NotationError(f"exceeds the limit of {MAX_SEATS} seats")
        self.hand.seats[seat_number] = Seat(player, self._parse_amount(stack))
        self._seat_numbers[player] = seat_number

    def _add_cards(self, kind: str, seat_number: int, cards: str, line_number: int, line: str) -> None:
        self.hand.events.append(
            Event(kind, seat_number, 0, _UNKNOWN_CARD_PATTERN.sub("", cards), line_number, line)
        )

    def _parse_player_line(self, line_number: int, line: str) -> bool:
        """Return whether `line` is a player's event. One name may be a prefix of another."""
        remainders = [
            (seat_number, line[len(player) :])
            for player, seat_number in self._seat_numbers.items()
            if line.startswith(player)
        ]
        for seat_number, remainder in remainders:
            if (match := _PLAYER_EVENT.fullmatch(remainder)) and (kind := match.lastgroup):
                if kind in _EVENT_KINDS_WITHOUT_AMOUNT:
                    self._add_cards(kind, seat_number, match[kind], line_number, line)
                else:
                    amount = self._parse_amount(match[kind])
                    self.hand.events.append(Event(kind, seat_number, amount, "", line_number, line))
                return True
        if remainders:
            remainder = min((remainder for _, remainder in remainders), key=len)
            if _CASH_OUT.match(remainder):
                raise NotationError("is a cash-out; only pots that the cards decide are supported")
            if _MALFORMED_EVENT.match(remainder):
                raise NotationError("is not a supported action or forced bet")
        return False

    def _parse_summary_line(self, line_number: int, line: str) -> None:
        if (match := _SUMMARY_SEAT.match(line)) and (seat := self.hand.seats.get(int(match[1]))):
            remainder = line[match.end() :].removeprefix(seat.player)
            if cards := _SUMMARY_CARDS.search(remainder):
                self._add_cards("deal", int(match[1]), cards[1], line_number, line)

    def parse_line(self, line_number: int, line: str) -> None:
        """Lines with no effect on the hand, such as `ann leaves the table`, are skipped."""
        hand = self.hand
        if self.is_in_summary:
            self._parse_summary_line(line_number, line)
        elif not hand.events and (match := _SEAT_LINE.match(line)):
            self._add_seat(int(match[1]), match[2], match[3])
        elif not hand.seats and (match := _BUTTON_LINE.search(line)):
            hand.button_seat_number = int(match[1])
        elif self._parse_player_line(line_number, line):
            return
        elif line.startswith("Dealt to "):
            player, cards = line.removeprefix("Dealt to "), ""
            if player not in self._seat_numbers:
                player, _, cards = player.rpartition(" [")
            if player not in self._seat_numbers:
                raise NotationError("names a player who has no seat line")
            self._add_cards("deal", self._seat_numbers[player], cards, line_number, line)
        elif match := _STREET_LINE.match(line):
            self._add_cards("board", 0, match[1], line_number, line)
        elif line == "*** SUMMARY ***":
            self.is_in_summary = True
        elif (player_name := line.rpartition(":")[0]) and _PLAYER_EVENT.fullmatch(line, len(player_name)):
            raise NotationError("names a player who has no seat line")
        else:
            for prefix, reason in _ERRORS_BY_LINE_PREFIX.items():
                if line.startswith(prefix):
                    raise NotationError(reason)


def parse_hand(text: str) -> SiteHand:
    check_hand_text(text)
    parser = _HandParser()
    for line_number, padded_line in enumerate(
        text.lstrip(_WHITESPACE_AND_BOM).replace("\xa0", " ").split("\n"), 1
    ):
        if _is_chat(line := padded_line.strip(_WHITESPACE_AND_BOM)):
            continue
        try:
            if len(line) > MAX_LINE_LENGTH:
                raise NotationError(f"has {len(line)} characters, over the limit of {MAX_LINE_LENGTH}")
            if line_number == 1:
                parser.parse_header(line)
            elif line:
                parser.parse_line(line_number, line)
        except NotationError as error:
            raise make_line_error(line_number, line, error) from None
    if not parser.is_in_summary:
        raise InvalidRequestError("text", "is truncated: it has no '*** SUMMARY ***' line")
    return parser.hand
