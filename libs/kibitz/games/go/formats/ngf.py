"""WBaduk's and Cyberoro's NGF format, converted to SGF nodes. It has no specification."""

import itertools
import re
from typing import NamedTuple

from kibitz.errors import InvalidRequestError, truncate_repr
from kibitz.games.go.formats.sgf_syntax import MainLine, Node, check_game_byte_count, encode_point
from kibitz.games.go.kernels.limits import MAX_MOVES

# "PM", the move number in two letters, the color, and the column and row from "B"; then these two swapped.
_MOVE_LINE_PATTERN = re.compile(rb"(?m)^[ \t]*+(PM[A-Z]{2}[^\n]{0,16})")
_MOVE_PATTERN = re.compile(rb"PM[A-Z]{2}([BW])([A-Z])([A-Z])")
_PASS_LETTER, _FIRST_COORDINATE_LETTER = b"A", ord("B")
_FREE_TEXT_LINE_COUNT = 5  # the title and the names, which may also start with "PM"
_COMMENT_PATTERN = re.compile(rb"(?m)^IDB\[(\d{1,4})]([^[]{0,256})\[EndTxt]")


class _Header(NamedTuple):
    size: bytes
    white_name: bytes
    black_name: bytes
    handicap: bytes
    komi: bytes
    date: bytes
    result: bytes
    move_count: bytes
    legacy_charset: str = "cp949"


def _parse_header(content: bytes) -> _Header:
    lines = [line.strip() for line in content.split(b"\n", 12)[:12]]
    lines += [b""] * (12 - len(lines))
    if not all(line.startswith(b"GI") for line in lines[:11]):
        _, size, white_name, black_name, _, handicap, _, komi, date, _, result, move_count = lines
        return _Header(size, white_name, black_name, handicap, komi, date, result, move_count)
    # The older, Chinese layout prefixes its header lines, and has the result in a comment on the last move.
    date, size, handicap, _, komi, move_count = (line[2:] for line in lines[5:11])
    result = next((match[2] for match in _COMMENT_PATTERN.finditer(content) if match[1] == move_count), b"")
    return _Header(size, b"", b"", handicap, komi, date, result, move_count, "gb18030")


def _build_root_node(header: _Header) -> Node:
    if not (header.size.isdigit() and header.handicap.isdigit()):
        raise InvalidRequestError("NGF", "must have the board size on line 2 and the handicap on line 6")
    has_implied_half = header.handicap == b"0" and header.komi.isdigit()  # an even game's komi of 6.5 is "6"
    properties = {
        "SZ": header.size,
        "RU": b"Korean",
        "HA": header.handicap,
        "KM": header.komi + b".5" * has_implied_half,
        "PB": b" ".join(header.black_name[:256].split()),
        "PW": b" ".join(header.white_name[:256].split()),
        "RE": header.result,
    }
    if date := re.match(rb"(\d{4})-?(\d\d?)-?(\d\d?)", header.date):
        properties["DT"] = b"%04d-%02d-%02d" % tuple(map(int, date.groups()))
    return {name: [value] for name, value in properties.items()}


def parse_main_line(content: bytes) -> MainLine:
    """Convert an NGF file to SGF nodes, or raise InvalidRequestError."""
    check_game_byte_count(content)
    content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    header = _parse_header(content)
    nodes = [_build_root_node(header)]
    body = content.split(b"\n", _FREE_TEXT_LINE_COUNT)[-1]
    for line in itertools.islice(_MOVE_LINE_PATTERN.finditer(body), MAX_MOVES + 1):
        if not (move := _MOVE_PATTERN.match(line[1])):
            text = truncate_repr(line[1].decode(errors="replace"))
            raise InvalidRequestError(f"move {len(nodes)}", f"{text} is not a move such as PMABBQEEQ")
        color, column, row = move.groups()
        is_pass = _PASS_LETTER in (column, row)
        point = (
            b""
            if is_pass
            else encode_point(column[0] - _FIRST_COORDINATE_LETTER, row[0] - _FIRST_COORDINATE_LETTER)
        )
        nodes.append({color.decode(): [point]})
    if len(nodes) - 1 > MAX_MOVES:
        raise InvalidRequestError("the game", f"is over the limit of {MAX_MOVES} moves")
    if re.fullmatch(rb"\d{1,4}", header.move_count) and len(nodes) - 1 < int(header.move_count):
        reason = (
            f"is truncated: its header states {int(header.move_count)} moves, and it has {len(nodes) - 1}"
        )
        raise InvalidRequestError("NGF", reason)
    return MainLine(nodes, legacy_charset=header.legacy_charset)
