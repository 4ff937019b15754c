"""Tygem's GIB format, converted to SGF nodes. It has no specification, and names no charset."""

import re

from kibitz.errors import InvalidRequestError, truncate_repr
from kibitz.games.go.formats.sgf_syntax import MainLine, Node, check_game_byte_count, encode_point
from kibitz.games.go.kernels.limits import MAX_MOVES

# Anchored to a line, and bounded, so that a search takes linear time.
_HEADER_PATTERN = re.compile(rb"(?m)^[ \t]*+\\\[(\w++)=([^\r\n]{0,4096})\\]")
_COMMAND_PATTERN = re.compile(rb"(?m)^[ \t]*+(STO|SKI|INI)\b([^\r\n]{0,256})")
_STONE_ARGUMENTS_PATTERN = re.compile(rb"\s+\d+\s+\d+\s+([12])\s+(\d{1,2})\s+(\d{1,2})\b")
# By the code in GRLT. ZIPSU has the margin, in tenths of a point.
_RESULTS_BY_CODE = {0: "B+{}", 1: "W+{}", 3: "B+R", 4: "W+R", 7: "B+T", 8: "W+T"}


def _find_header_number(headers: dict[bytes, bytes], name: bytes, tag: bytes | None = None) -> int | None:
    """Return a field of GAMEINFOMAIN, or else its own header, or else the field `tag` of GAMETAG."""
    match = (
        re.search(rb"\b%s: *(-?\d{1,5})" % name, headers.get(b"GAMEINFOMAIN", b""))
        or re.match(rb" *(-?\d{1,5})", headers.get(b"GAME" + name, b""))
        or tag
        and re.search(rb",%s(\d{1,5})\b" % tag, headers.get(b"GAMETAG", b""))
    )
    return int(match[1]) if match else None


def _build_root_node(headers: dict[bytes, bytes]) -> Node:
    properties = {
        "SZ": b"%d" % (_find_header_number(headers, b"LINE") or 19),
        "RU": b"Korean",
        "PB": headers.get(b"GAMEBLACKNAME", b""),
        "PW": headers.get(b"GAMEWHITENAME", b""),
        "RE": headers.get(b"GAMERESULT", b""),
    }
    # DUM is a second komi field, whose sign and unit are not known.
    if (komi_tenths := _find_header_number(headers, b"GONGJE", b"G")) is not None:
        properties["KM"] = (
            b"?" if _find_header_number(headers, b"DUM", b"D") else b"%.1f" % (komi_tenths / 10)
        )
    if (result_code := _find_header_number(headers, b"GRLT", b"W")) in _RESULTS_BY_CODE:
        margin_tenths = _find_header_number(headers, b"ZIPSU", b"Z")
        properties["RE"] = (
            _RESULTS_BY_CODE[result_code].format(margin_tenths / 10 if margin_tenths else "").encode()
        )
    date_fields = b" ".join(headers.get(name, b"") for name in (b"GAMEDATE", b"GAMETAG"))
    if date := re.search(rb"((?:19|20)\d\d)\D{1,4}(\d\d?)\D{1,4}(\d\d?)", date_fields):
        properties["DT"] = b"%04d-%02d-%02d" % tuple(map(int, date.groups()))
    return {name: [value] for name, value in properties.items()}


def parse_main_line(content: bytes) -> MainLine:
    """Convert a GIB file to SGF nodes, or raise InvalidRequestError."""
    check_game_byte_count(content)
    content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    nodes = [_build_root_node({match[1]: match[2] for match in _HEADER_PATTERN.finditer(content)})]
    setup_count, next_color = 0, "B"
    for match in _COMMAND_PATTERN.finditer(content):
        command, arguments = match.groups()
        if command == b"INI":
            setup_count += 1
            handicap = b"".join(arguments.split()[2:3]) or b"0"
            nodes[0]["HA"], next_color = [handicap], "B" if handicap in (b"0", b"1") else "W"
            continue
        if command == b"SKI":
            color, point = next_color, b""
        elif stone := _STONE_ARGUMENTS_PATTERN.match(arguments):
            color, point = "B" if stone[1] == b"1" else "W", encode_point(int(stone[2]), int(stone[3]))
        else:
            line = truncate_repr(match[0].decode(errors="replace"))
            raise InvalidRequestError(f"move {len(nodes)}", f"{line} is not STO 0 NUMBER COLOR COLUMN ROW")
        if len(nodes) > MAX_MOVES:
            raise InvalidRequestError("the game", f"is over the limit of {MAX_MOVES} moves")
        nodes.append({color: [point]})
        next_color = "W" if color == "B" else "B"
    if setup_count > 1:
        raise InvalidRequestError("GIB", f"has {setup_count} INI lines; a file holds one game")
    if not setup_count and len(nodes) == 1:
        raise InvalidRequestError("GIB", "has no INI or STO line, so it holds no Tygem game")
    if b"\\GS" in content and b"\\GE" not in content:
        raise InvalidRequestError("GIB", "is truncated: its moves do not end in \\GE")
    return MainLine(nodes, legacy_charset="cp949")
