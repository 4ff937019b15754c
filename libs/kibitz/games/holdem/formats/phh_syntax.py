"""Splits a PHH file into hands, and parses each hand's TOML fields."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from kibitz.errors import InvalidRequestError, truncate_repr

HandFields = dict[str, Any]

MAX_HAND_BYTES = 1 << 16
_TABLE_HEADER_PATTERN = re.compile(r"""\s*+\[\s*+("[^"]*"|'[^']*'|[^][,"']++)\s*+]\s*+(#.*)?""", re.DOTALL)
_CUSTOM_TABLE_PATTERN = re.compile(r"(.*\.)?_")  # a field of the previous hand, not a new hand
# tomllib's cost for each key grows with the depth of its table, and a very long integer cannot be printed.
_DEEPLY_NESTED_KEY_PATTERN = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){16}"""
)
_LONG_INTEGER_PATTERN = re.compile(r"0(?<!\w0)[xob]\w{64}")


def split_hands(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each hand's number and text, so that an invalid hand does not affect the others."""
    number, size, hand_lines = "", 0, list[str]()
    for line in lines:
        table_header = _TABLE_HEADER_PATTERN.fullmatch(line[:256].rstrip())
        if table_header and not _CUSTOM_TABLE_PATTERN.match(table_header[1]):
            if number or any(
                hand_line.strip() and not hand_line.lstrip().startswith("#") for hand_line in hand_lines
            ):
                yield number or "1", "".join(hand_lines)
            name = table_header[1].strip("\"' ")
            number, size, hand_lines = name if name.isalnum() else truncate_repr(name), 0, []
        elif size <= MAX_HAND_BYTES:
            size += len(line)
            hand_lines.append(line)
    if number or any(map(str.strip, hand_lines)):
        yield number or "1", "".join(hand_lines)


def check_hand_text(text: str) -> None:
    """Reject `text` that was not UTF-8 in its file, or that exceeds MAX_HAND_BYTES."""
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidRequestError("text", "is not UTF-8; convert the file to UTF-8") from None
    if size > MAX_HAND_BYTES:
        raise InvalidRequestError("text", f"is over the limit of {MAX_HAND_BYTES} bytes for a hand")


def parse_hand(text: str) -> HandFields:
    """Parse the TOML `text` of one hand, or raise InvalidRequestError."""
    check_hand_text(text)
    if _DEEPLY_NESTED_KEY_PATTERN.search(text) or _LONG_INTEGER_PATTERN.search(text):
        raise InvalidRequestError("text", "has a key or a number that is far too long")
    try:
        hand = tomllib.loads(text, parse_float=Decimal)
    except (ValueError, RecursionError, ArithmeticError) as error:
        raise InvalidRequestError(
            "text", f"is not valid TOML, counting lines in the hand: {str(error)[:200]}"
        ) from None
    for name, value in hand.items():
        if isinstance(value, dict) and "actions" in value:
            raise InvalidRequestError(
                "text", f"holds another hand, {truncate_repr(name)}; give that one a number"
            )
    return hand


def get_field(hand: HandFields, name: str, expected_type: Any, default: Any = None) -> Any:
    """Return the field `name`, which must be an `expected_type`, and is required if `default` is None."""
    if (value := hand.get(name, default)) is None:
        raise InvalidRequestError(name, "is missing")
    if not isinstance(value, expected_type):
        raise InvalidRequestError(name, f"has the wrong type: {truncate_repr(value)}")
    return value


def get_string_list(hand: HandFields, name: str, default: list[str] | None = None) -> list[str]:
    return [get_field({name: text}, name, str) for text in get_field(hand, name, list, default)]
