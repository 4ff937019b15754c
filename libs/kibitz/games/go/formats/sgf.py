"""Converts Go games from and to SGF. Only the main line is read."""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any, NamedTuple

from sgfmill import sgf_grammar

from kibitz.errors import InvalidRequestError, NotationError, truncate_repr
from kibitz.games.go.formats import metadata
from kibitz.games.go.formats.metadata import POINTS_PER_STONE, RuleSet
from kibitz.games.go.formats.sgf_syntax import (
    PRIVATE_PROPERTY_PREFIX,
    MainLine,
    Node,
    encode_point,
    make_charset_error,
    parse_main_line,
)
from kibitz.games.go.kernels.board import PASS, STRIDE, VOID
from kibitz.games.go.kernels.limits import MAX_SIZE, MIN_SIZE
from kibitz.games.go.notation import MOVE_NAMES, MOVES_BY_NAME, Result, get_handicap_points, get_max_handicap
from kibitz.games.go.view import RULE_OPTIONS, GoRecord, GoRules
from kibitz.records.messages import Actor, GameRecord
from kibitz.records.validation import ValidatedGame

# Private properties, for fields that SGF does not define.
GAME_ID_PROPERTY, RULE_OPTIONS_PROPERTY, ACTORS_PROPERTY = (
    PRIVATE_PROPERTY_PREFIX + name for name in ("ID", "RU", "AC")
)
# Marks an export whose KM excludes White's compensation for handicap stones, as other programs expect.
HANDICAP_COMPENSATION_OPTION = "handicap_allowance"
MAX_SETUP_POINTS = 10 * MAX_SIZE**2
MAX_NAME_LENGTH, MAX_COMMENT_LENGTH = 128, 4000
# Cyberoro's files use these identifiers in their first node.
_ROOT_ALIASES = {"KO": "KM", "HD": "HA", "RD": "DT"}


def _get_property_text(node: Node, name: str) -> str:
    return node.get(name, [b""])[0].decode("ascii", "replace").strip()


def _parse_size(root: Node) -> int:
    if _get_property_text(root, "GM") not in ("", "1"):
        raise InvalidRequestError(
            "GM", f"must be 1, which is Go, not {truncate_repr(_get_property_text(root, 'GM'))}"
        )
    match = re.fullmatch(r"(\d{1,2})(?::\1)?", _get_property_text(root, "SZ") or str(MAX_SIZE))
    if not match or not MIN_SIZE <= int(match[1]) <= MAX_SIZE:
        size_text = truncate_repr(_get_property_text(root, "SZ"))
        raise InvalidRequestError("SZ", f"must be a square of {MIN_SIZE} to {MAX_SIZE}, not {size_text}")
    return int(match[1])


def _parse_metadata_property[T](
    main_line: MainLine, properties: Node, name: str, parse: Callable[[str], T]
) -> T:
    value = properties.get(name, [b""])[0]
    try:
        return parse(text := metadata.decode_metadata_value(value, main_line.get_charset(value)))
    except UnicodeError:
        raise make_charset_error(name, main_line.charset) from None
    except NotationError as error:
        raise InvalidRequestError(name, f"{truncate_repr(text)} {error}") from None


@cache
def _get_point_names(size: int) -> dict[bytes, str]:
    return {
        encode_point(column, row): MOVE_NAMES[STRIDE * (size - row) + column + 1]
        for column, row in itertools.product(range(size), repeat=2)
    }


def _parse_point(value: bytes, size: int) -> str | None:
    """Return the name of the SGF point `value`, such as `E5`, or None if it is off the board."""
    return _get_point_names(size).get(value.strip().lower())


def _parse_point_list(node: Node, name: str, size: int) -> Iterator[str]:
    """Yield the points of the property `name`. Each value is a point, or a rectangle such as `aa:bc`."""
    for value in filter(bytes.strip, node.get(name, ())):
        corners = [_parse_point(corner, size) for corner in value.split(b":", 1)]
        if not all(corners):
            raise InvalidRequestError(
                name, f"{truncate_repr(value.decode('ascii', 'replace'))} is off the board"
            )
        rows, columns = zip(*(divmod(MOVES_BY_NAME[str(corner)], STRIDE) for corner in corners), strict=True)
        for row in range(min(rows), max(rows) + 1):
            yield from (MOVE_NAMES[STRIDE * row + column] for column in range(min(columns), max(columns) + 1))


def _parse_moves_and_setup(nodes: list[Node], size: int) -> tuple[dict[str, str], str, list[str], list[int]]:
    """Return each setup point's property, the first move's color, the moves, and their numbers in the file.

    A pass is inserted between two consecutive moves of one color.
    """
    setup, first_color, last_color, number = dict[str, str](), "", "", 0
    moves, move_numbers, setup_point_count = list[str](), list[int](), 0
    for node in nodes:
        for name in ("AE", "AB", "AW"):
            if name in node:
                stones = list(itertools.islice(_parse_point_list(node, name, size), MAX_SETUP_POINTS + 1))
                if (setup_point_count := setup_point_count + len(stones)) > MAX_SETUP_POINTS:
                    raise InvalidRequestError(name, f"is over the limit of {MAX_SETUP_POINTS} setup points")
                if moves and stones:
                    raise InvalidRequestError(name, f"edits the board after move {number}")
                setup |= dict.fromkeys(stones, name)
        for color in node:
            for value in node[color] if color in ("B", "W") else ():
                number, move = number + 1, _parse_point(value, size)
                if not move and value.strip().lower() not in (b"", b"tt", b"pass"):
                    text = truncate_repr(value.decode("ascii", "replace"))
                    raise InvalidRequestError(f"move {number}", f"{text} is off the board")
                moves += ["pass"] * (color == last_color) + [move or "pass"]
                move_numbers += [number] * (1 + (color == last_color))
                first_color, last_color = first_color or color, color
    return setup, first_color, moves, move_numbers


def _convert_margin(result: Result, komi: float | None, *, server_uses_stones: bool) -> Result:
    """Return `result` with its margin in points. A margin that ends in a quarter is always in stones."""
    margin = abs(result.lead or 0)
    is_consistent_with_komi = komi is not None and komi % 1 == margin % 1 == 0.5
    may_be_stones = margin and margin % 0.5 == 0 and not is_consistent_with_komi
    if margin % 0.5 == 0.25 or server_uses_stones and may_be_stones:
        return Result(result.winner, f"{POINTS_PER_STONE * margin:g}")
    return result


def _get_rules(properties: Node, rule_set: RuleSet | None) -> GoRules:
    if RULE_OPTIONS_PROPERTY in properties:
        options = _get_property_text(properties, RULE_OPTIONS_PROPERTY).split()
        return GoRules(**{name: name in options for name in RULE_OPTIONS})
    # Servers that name the same rules differ on superko, so only simple ko is enforced.
    allows_suicide = rule_set is not None and rule_set.allows_suicide
    return GoRules(simple_ko=True, suicide=allows_suicide, territory_scoring=rule_set == RuleSet.JAPANESE)


def _get_fixed_handicap(stated_handicap: int, size: int, black_stones: list[str], first_color: str) -> int:
    """Return `stated_handicap` if its stones are on the star points or are not listed; otherwise 0."""
    if not 2 <= stated_handicap <= get_max_handicap(size):
        return 0
    if black_stones:
        is_on_star_points = black_stones == sorted(
            MOVE_NAMES[point] for point in get_handicap_points(size, stated_handicap)
        )
        return stated_handicap * is_on_star_points
    return stated_handicap * (first_color != "B")


def _count_handicap_stones(go_record: GoRecord, stated_handicap: int | None) -> int:
    """Return how many stones Black has before White's first move, but no more than `stated_handicap`."""
    stone_count = go_record.handicap or len(go_record.black_stones)
    if stated_handicap is None:
        return stone_count if go_record.white_starts and not go_record.white_stones else 0
    if not go_record.white_starts:  # free placement may be recorded as moves
        white_passes = itertools.takewhile("pass".__eq__, go_record.moves[1::2])
        stone_count += len(list(white_passes)) + 1
    return min(stone_count, stated_handicap)


def _transpose_points(points: list[int]) -> list[str]:
    return sorted(MOVE_NAMES[STRIDE * (point % STRIDE) + point // STRIDE] for point in points)


class SgfGame(NamedTuple):
    """A game parsed from a file."""

    record: GameRecord
    """Not yet validated. Its komi includes `handicap_compensation`."""
    move_numbers: list[int]
    """Each move's number in the file, from 1, as a viewer shows it."""
    has_implicit_handicap_stones: bool
    """Whether the file has a handicap but lists no stones for it."""
    rule_set: RuleSet | None
    """The rule set that `RU` names."""
    has_exact_rules: bool
    """Whether the record's rules come from a Kibitz export."""
    handicap_compensation: int
    """The points that White receives for Black's handicap stones."""
    main_line: MainLine

    def get_annotations(self) -> dict[str, Any]:
        """Return the players' `names`, and the `comments` by the number of moves made before each."""
        nodes, decode_text = self.main_line.nodes, self.main_line.decode_text
        plies_by_move_number = {number: ply for ply, number in enumerate(self.move_numbers, 1)}
        comments, move_number = defaultdict[int, list[str]](list), 0
        for node in nodes:
            move_number += len(node.get("B", ())) + len(node.get("W", ()))
            if "C" in node and (comment := decode_text(node["C"][0]).strip()[:MAX_COMMENT_LENGTH]):
                comments[plies_by_move_number.get(move_number, 0)].append(comment)
        names = (next((node[name][0] for node in nodes if name in node), b"") for name in ("PB", "PW"))
        return {
            "names": [decode_text(name).strip()[:MAX_NAME_LENGTH] for name in names],
            "comments": {ply: "\n".join(texts) for ply, texts in comments.items()},
        }

    def translate_error(self, error: InvalidRequestError) -> InvalidRequestError:
        """Return the record's validation `error` with the file's move number in place of the index."""
        if not (match := re.fullmatch(r"go\.moves\[(\d+)]", error.field)):
            return error
        hint = "; the file lists no stones for its HA, so they were placed on the star points"
        return InvalidRequestError(
            f"move {self.move_numbers[int(match[1])]}",
            error.reason + hint * self.has_implicit_handicap_stones,
        )


def _collect_properties(nodes: list[Node]) -> Node:
    """Return the first occurrence of each property in the main line."""
    aliased_properties = {name: nodes[0][alias] for alias, name in _ROOT_ALIASES.items() if alias in nodes[0]}
    return aliased_properties | {name: values for node in reversed(nodes) for name, values in node.items()}


def _get_game_id(main_line: MainLine, properties: Node, stated_fields: tuple[Any, ...]) -> str:
    if GAME_ID_PROPERTY in properties:
        return main_line.decode_text(properties[GAME_ID_PROPERTY][0])
    date_and_name = (
        list(map(main_line.transcode, properties[name])) if name in properties else None
        for name in ("DT", "GN")
    )
    return f"sgf-{hashlib.sha256(repr((*stated_fields, *date_and_name)).encode()).hexdigest()[:24]}"


def _parse_actors(properties: Node) -> list[Actor]:
    if not re.fullmatch(f"[0-{max(Actor):d}]*", digits := _get_property_text(properties, ACTORS_PROPERTY)):
        raise InvalidRequestError(
            ACTORS_PROPERTY, f"must have a digit for each move's actor, not {truncate_repr(digits)}"
        )
    return [Actor(int(digit)) for digit in digits]


def build_game(main_line: MainLine) -> SgfGame:
    """Convert `main_line` to a record, or raise InvalidRequestError. The moves are not replayed."""
    properties = _collect_properties(main_line.nodes)
    size, options = _parse_size(properties), _get_property_text(properties, RULE_OPTIONS_PROPERTY).split()
    has_fox_app_tag = b"foxwq" in properties.get("AP", ())  # Fox is a Go server
    is_fox = has_fox_app_tag or "TC" in properties and "TT" in properties
    rule_set = _parse_metadata_property(main_line, properties, "RU", metadata.parse_rule_set)
    if RULE_OPTIONS_PROPERTY in properties and re.fullmatch(
        r"-?\d{1,3}\.[05]", _get_property_text(properties, "KM")
    ):
        komi: float | None = float(
            _get_property_text(properties, "KM")
        )  # an export's komi is always in points
    else:
        parse_komi = partial(metadata.parse_komi, rule_set=rule_set, is_fox=is_fox)
        komi = _parse_metadata_property(main_line, properties, "KM", parse_komi)
    setup, first_color, moves, move_numbers = _parse_moves_and_setup(main_line.nodes, size)
    black_stones, white_stones = (
        sorted(point for point in setup if setup[point] == name) for name in ("AB", "AW")
    )
    handicap_match = re.match(r"\d{1,3}", _get_property_text(properties, "HA"))
    stated_handicap = int(handicap_match[0]) if handicap_match else None
    handicap = _get_fixed_handicap(stated_handicap or 0, size, black_stones, first_color)
    result: Result | None = None  # the board is scored later, or the game is unfinished
    if _get_property_text(properties, "RE"):
        result = _parse_metadata_property(main_line, properties, "RE", metadata.parse_result_text)
    elif moves[-2:] == ["pass", "pass"] and (komi is None or rule_set is None):
        result = Result(VOID)
    is_abandoned = result.winner == VOID if result else moves[-2:] != ["pass", "pass"]
    if "resign" in options:
        moves.append("resign")
    # The id hashes the values as the file states them, so the corrections below do not change it.
    game_id = _get_game_id(
        main_line, properties, (size, komi, handicap, black_stones, white_stones, moves, str(result or ""))
    )

    if result and RULE_OPTIONS_PROPERTY not in properties:
        has_no_unit = bool(re.fullmatch(r"[BW]\+[\d.]+", _get_property_text(properties, "RE")))
        server_uses_stones = is_fox and rule_set == RuleSet.CHINESE and has_no_unit
        result = _convert_margin(result, komi, server_uses_stones=server_uses_stones)
        if is_fox and has_no_unit and abs(result.lead or 0) < metadata.MIN_MARGIN:
            result = Result(result.winner)  # 0.0, 0.02 and 0.03 mark games that were not scored
    go_record = GoRecord(
        size=size,
        komi=komi,
        handicap=handicap,
        black_stones=[] if handicap else black_stones,
        white_stones=white_stones,
        white_starts=(first_color or _get_property_text(properties, "PL").upper() or "BW"[handicap > 0])
        == "W",
        moves=moves,
        rules=_get_rules(properties, rule_set),
        result=str(result or ""),
    )
    has_implicit_handicap_stones = handicap > 0 and not black_stones
    if has_implicit_handicap_stones and handicap in (6, 7) and is_fox and not has_fox_app_tag:
        # Before Fox wrote AP[foxwq], it placed the side stones at the top and bottom.
        go_record = replace(
            go_record, handicap=0, black_stones=_transpose_points(get_handicap_points(size, handicap))
        )
    compensation = 0
    if rule_set and (RULE_OPTIONS_PROPERTY not in properties or HANDICAP_COMPENSATION_OPTION in options):
        compensation = rule_set.compute_handicap_compensation(
            _count_handicap_stones(go_record, stated_handicap)
        )
    if komi is not None:
        go_record = replace(go_record, komi=komi + compensation)
    record = GameRecord(game_id, go_record, abandoned=is_abandoned, actors=_parse_actors(properties))
    return SgfGame(
        record,
        move_numbers,
        has_implicit_handicap_stones,
        rule_set,
        RULE_OPTIONS_PROPERTY in properties,
        compensation,
        main_line,
    )


def read_game(content: bytes) -> SgfGame:
    """Parse one item of `split_games`, or raise InvalidRequestError."""
    return build_game(parse_main_line(content))


def _encode_move(move: str, size: int) -> bytes:
    row, column = divmod(MOVES_BY_NAME[move], STRIDE)
    return b"" if MOVES_BY_NAME[move] == PASS else encode_point(column - 1, size - row)


def write_game(game: ValidatedGame) -> bytes:
    """Return `game` as SGF, from which `read_game` restores the same record."""
    record, go_record = game.record, game.replay.record
    moves = [move for move in go_record.moves if move != "resign"]
    options = [name for name, is_set in asdict(go_record.rules).items() if is_set] + go_record.moves[
        len(moves) :
    ]
    rule_set = RuleSet.JAPANESE if go_record.rules.territory_scoring else RuleSet.CHINESE
    if compensation := rule_set.compute_handicap_compensation(
        _count_handicap_stones(go_record, go_record.handicap or None)
    ):
        options.append(HANDICAP_COMPENSATION_OPTION)
    root_properties = {
        "FF": "4",
        "GM": "1",
        "CA": "UTF-8",
        "SZ": str(go_record.size),
        "KM": None if go_record.komi is None else str(go_record.komi - compensation),
        "HA": str(go_record.handicap) if go_record.handicap else None,
        "PL": "BW"[go_record.white_starts],
        "RU": rule_set.title(),
        "RE": go_record.result or None,
        GAME_ID_PROPERTY: record.game_id,
        RULE_OPTIONS_PROPERTY: " ".join(options),
        ACTORS_PROPERTY: "".join(f"{actor:d}" for actor in record.actors) or None,
    }
    root = {
        name: [sgf_grammar.escape_text(text.encode())]
        for name, text in root_properties.items()
        if text is not None
    }
    handicap_stones = [MOVE_NAMES[point] for point in get_handicap_points(go_record.size, go_record.handicap)]
    for name, stones in (("AB", handicap_stones or go_record.black_stones), ("AW", go_record.white_stones)):
        if stones:
            root[name] = [_encode_move(stone, go_record.size) for stone in stones]
    tree = sgf_grammar.Coarse_game_tree()
    turns = enumerate(moves, go_record.white_starts)
    tree.sequence = [root, *({"BW"[turn % 2]: [_encode_move(move, go_record.size)]} for turn, move in turns)]
    return bytes(sgf_grammar.serialise_game_tree(tree))
