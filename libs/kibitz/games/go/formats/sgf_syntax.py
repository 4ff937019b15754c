"""SGF syntax: splits a collection into games, which isolates malformed ones, and parses a main line.

The syntax is parsed as bytes and only values are decoded, so a wrong `CA` cannot hide a property. Every
pattern is possessive or bounded, and each byte is scanned a constant number of times.
"""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from sgfmill import sgf_grammar

from kibitz.errors import InvalidRequestError, truncate_repr

Node = dict[str, list[bytes]]
"""Maps each property identifier to its raw values."""

PRIVATE_PROPERTY_PREFIX = "KZ"
MAX_GAME_BYTES = 8 << 20
MAX_MAIN_LINE_TOKENS = 100_000  # nodes and property values

_IDENTIFIER = rb"(?=[a-z]{0,32}+[A-Z])[A-Za-z]{1,64}+"  # FF[3] allows lower case, which is ignored
# Some servers do not escape "]". It ends a value only where syntax follows it, as in any valid file.
_SYNTAX_AFTER_VALUE = rb";[BW]\[|\s*+\[|[\s;()]*+(?:%s\s*+\[|\Z)|[\s;(]*+\)[^][]*+(?:\[|\Z)" % _IDENTIFIER
# In Shift JIS, Big5 and GBK, the second byte of a character can be an ASCII backslash.
_TRAIL_BYTE_BACKSLASH = rb"(?<=[\x80-\xff])\\(?=](?:[\s;()]*+[A-Z]{1,4}\[|\s*+\)[\s)]*+\Z))"

_PROPERTY_START = rb"(?<![A-Za-z])[A-Z]{1,4}\["
# A root node that lacks its "(" or ";" is distinguished from other text by the syntax after its first value.
_GAME_START = re.compile(
    rb"\(\s*+(?:;|%s|%s\s*+\[[^][]*+]\s*+(?:[;[]|%s\s*+\[))" % (_PROPERTY_START, _IDENTIFIER, _IDENTIFIER)
    + rb"|(?:;\s*+)?%s[^][]*+](?:\[[^][]*+])*+[\s;()]*+%s|;\s*+[BW]\[" % (_PROPERTY_START, _PROPERTY_START)
)
_MOVE_NODE = re.compile(rb";\s*+[BW]\[")
# Most nodes hold only a move and its ignored clock. One match consumes a run of them, up to a move.
_CONSECUTIVE_MOVE_NODES = re.compile(
    rb"(?:;[BW]\[[a-z]{0,2}+](?:[BW]L\[[\d.]*+])?[\s(]*+(?=;[BW]\[)){1,1000}+"
)
_MOVE_COLOR_AND_POINT = re.compile(rb";([BW])\[([a-z]*+)")
_COLOR_NAMES = {b"B": "B", b"W": "W"}
# As in `C[fine :\];W[dd]`, where an unescaped backslash ends the text.
_ESCAPED_BRACKET_BEFORE_PROPERTY = re.compile(rb"\\][\s;()]*+[A-Z]{1,2}\[[^][]*+\Z")
_STRICT_ROOT_NODE_START = re.compile(rb"(?m)^\(\s*+;?\s*+(?:GM|FF|CA|SZ|AP)\[[^]\\]{0,64}+]")
_LENIENT_ROOT_NODE_START = re.compile(rb"\(\s*+;?\s*+(?:GM|FF|CA|SZ|AP|PB|PW|EV|GN|DT|KM|RU|TE)\[")
_CHARSET_PROPERTY = re.compile(rb"CA\[\s*+([\w-]{1,20})\s*+]")
_UNESCAPED_PREFIX = re.compile(rb"(?s)(?:[^]\\]++|\\.)*+")
_ASCII_TEST_BYTES = rb"(;C[+\u0041~])"
# Files with these labels use their vendors' extensions.
_CHARSET_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
_LOWER_CASE = bytes(range(ord("a"), ord("z") + 1))


class _Grammar(NamedTuple):
    next_parenthesis: re.Pattern[bytes]
    token: re.Pattern[bytes]


def _compile_grammar(escape: bytes) -> _Grammar:
    content = rb"(?:[^]\\]++|%s|](?!%s))*+" % (escape, _SYNTAX_AFTER_VALUE)
    return _Grammar(
        re.compile(rb"(?s)(?:[^()[]++|\[%s])*+([()])" % content),
        re.compile(rb"(?s)\s*+(?:([;()])|(?:(%s)\s*+)?\[(%s)])" % (_IDENTIFIER, content)),
    )


_GRAMMAR, _DOUBLE_BYTE_GRAMMAR = _compile_grammar(rb"\\."), _compile_grammar(_TRAIL_BYTE_BACKSLASH + rb"|\\.")


def _is_utf8(value: bytes) -> bool:
    return "\ufffd" not in value.decode(errors="replace")


class MainLine(NamedTuple):
    """The first variation of a game tree."""

    nodes: list[Node]
    """Empty nodes are omitted."""
    charset: str | None = None
    """The codec that `CA` names."""
    legacy_charset: str = "gb18030"
    """The codec for a value that is not valid UTF-8, if the game names no charset."""

    def get_charset(self, value: bytes) -> str:
        return self.charset or ("utf-8" if _is_utf8(value) else self.legacy_charset)

    def transcode(self, value: bytes) -> bytes:
        """Return a raw value in UTF-8, or unchanged if the game names no charset."""
        return value.decode(self.charset, "replace").encode(errors="replace") if self.charset else value

    def decode_text(self, value: bytes) -> str:
        return str(sgf_grammar.text_value(self.transcode(value)).decode(errors="replace"))


def _find_charset(content: bytes) -> str | None:
    """Return the codec that `CA` names. One that Python lacks, or that does not extend ASCII, is ignored."""
    if not (match := _CHARSET_PROPERTY.search(content)):
        return None
    try:
        name = codecs.lookup(match[1].decode()).name
        name = _CHARSET_SUPERSETS.get(name, name)
        return name if _ASCII_TEST_BYTES.decode(name, "replace") == _ASCII_TEST_BYTES.decode() else None
    except LookupError, UnicodeError:
        return None


def _select_grammar(charset: str | None) -> _Grammar:
    is_double_byte = charset and len(b"\xe0\\".decode(charset, "replace")) == 1
    return _DOUBLE_BYTE_GRAMMAR if is_double_byte else _GRAMMAR


def _find_game_end(content: bytes, start: int, grammar: _Grammar) -> int | None:
    """Return the index after the game at `start`, or None if a parenthesis or a value is never closed."""
    has_parenthesis = content.startswith(b"(", start)
    depth, position = 1, start + has_parenthesis
    while match := grammar.next_parenthesis.match(content, position):
        depth, position = depth + (1 if match[1] == b"(" else -1), match.end()
        if not depth:
            return position
    return len(content) if depth == 1 and not has_parenthesis else None


def _split_before(pattern: re.Pattern[bytes], content: bytes) -> Iterator[bytes]:
    starts = (match.start() for match in pattern.finditer(content, 1))
    for start, stop in itertools.pairwise(itertools.chain([0], starts, [len(content)])):
        yield content[start:stop]


def _split_segment(segment: bytes, *, can_resynchronize: bool) -> Iterator[bytes]:
    grammar, match = _select_grammar(_find_charset(segment)), _GAME_START.search(segment)
    while match:
        start = match.start()
        if (stop := _find_game_end(segment, start, grammar)) is None:
            if not can_resynchronize:
                yield segment[start:]
                return
            for part in _split_before(_LENIENT_ROOT_NODE_START, segment[start:]):
                yield from _split_segment(part, can_resynchronize=False)
            return
        match = _GAME_START.search(segment, stop)
        # Moves after the closing parenthesis belong to this game, for which `parse_main_line` rejects it.
        while match and _MOVE_NODE.match(segment, match.start()):
            stop = _find_game_end(segment, match.start(), grammar) or len(segment)
            match = _GAME_START.search(segment, stop)
        yield segment[start:stop]


def split_games(content: bytes) -> Iterator[bytes]:
    """Yield each game, without the text between games. An unclosed game extends to the next root node."""
    for segment in _split_before(_STRICT_ROOT_NODE_START, content):
        yield from _split_segment(segment, can_resynchronize=True)


def encode_point(column: int, row: int) -> bytes:
    """Return the SGF value of a point. Both indices count from 0, at the upper left."""
    return bytes(min(ord("a") + index, ord("z")) for index in (column, row))


def check_game_byte_count(game: bytes) -> None:
    if len(game) > MAX_GAME_BYTES:
        raise InvalidRequestError("the game", f"is over the limit of {MAX_GAME_BYTES >> 20} MiB for one game")


def _make_syntax_error(reason: str) -> InvalidRequestError:
    return InvalidRequestError("SGF", f"is malformed: {reason}")


def make_charset_error(name: str, charset: str | None) -> InvalidRequestError:
    """Return the error for the property `name`, which cannot be decoded in the game's declared `charset`."""
    if charset:
        reason = f"is not valid in the charset {charset} that CA names; correct CA"
    else:
        reason = "is not in UTF-8, so the file must name the charset in CA (SGF only) or be saved as UTF-8"
    return InvalidRequestError(name, reason)


def _check_brackets(name: str, value: bytes, charset: str | None) -> None:
    """Reject a value that may run past its closing bracket into the following properties."""
    if not (charset == "utf-8" and _is_utf8(value)) and re.search(_TRAIL_BYTE_BACKSLASH, value):
        raise make_charset_error(name, charset)
    if not name.startswith(PRIVATE_PROPERTY_PREFIX) and _ESCAPED_BRACKET_BEFORE_PROPERTY.search(value):
        raise _make_syntax_error(f"{name} ends in a backslash, which escapes its closing bracket")
    prefix = _UNESCAPED_PREFIX.match(value)
    if prefix and re.search(_PROPERTY_START, value[prefix.end() :]):
        raise _make_syntax_error(f"{name} has an unescaped closing bracket, or stray text follows it")


def parse_main_line(game: bytes) -> MainLine:
    """Parse one item of `split_games`. The main line ends at the first closing parenthesis."""
    check_game_byte_count(game)
    charset = _find_charset(game)
    grammar = _select_grammar(charset)
    nodes, name, position, token_count = [Node()], "", 0, 0
    while (token_count := token_count + 1) <= MAX_MAIN_LINE_TOKENS:
        if not (token := grammar.token.match(game, position)):
            if remainder := game[position:].strip(b" \t\r\n\x1a"):
                raise _make_syntax_error(
                    f"cannot parse {truncate_repr(remainder[:40].decode(errors='replace'))}"
                )
            break
        (delimiter, identifier, value), position = token.groups(), token.end()
        if delimiter == b")":
            break
        if delimiter:
            name = ""
            if nodes[-1]:
                nodes.append(Node())
            if delimiter == b";" and (move_nodes_match := _CONSECUTIVE_MOVE_NODES.match(game, position - 1)):
                moves, position = _MOVE_COLOR_AND_POINT.findall(move_nodes_match[0]), move_nodes_match.end()
                nodes[-1:-1] = [{_COLOR_NAMES[color]: [point]} for color, point in moves]
                token_count += 2 * len(moves) - 1
            continue
        if identifier:
            name = identifier.translate(None, _LOWER_CASE).decode()
        if not name:
            raise _make_syntax_error(
                f"the value {truncate_repr(value[:40].decode(errors='replace'))} has no property"
            )
        if b"]" in value:
            _check_brackets(name, value, charset)
        nodes[-1].setdefault(name, []).append(value)
    else:
        raise InvalidRequestError(
            "the game", f"is over the limit of {MAX_MAIN_LINE_TOKENS:,} nodes and values in its main line"
        )
    if not game or (stop := _find_game_end(game, 0, grammar)) is None:
        raise _make_syntax_error("a parenthesis or a bracket is never closed")
    if game[stop:].strip():
        raise _make_syntax_error("moves follow its closing parenthesis; a bracket may be unescaped")
    return MainLine(nodes, charset)
