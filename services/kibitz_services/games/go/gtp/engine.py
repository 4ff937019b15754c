"""`GtpEngine`: the state of a controller's game, and the handlers of GTP's commands."""

import bisect
import copy
import json
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kibitz import Answer, GoRules, GoTable, GoView, InvalidRequestError, Level, Request
from kibitz.errors import NotationError, truncate_repr
from kibitz.games.go.formats import metadata, sgf, sgf_syntax
from kibitz.games.go.game import GO
from kibitz.games.go.kernels.limits import MAX_SIZE, MIN_SIZE
from kibitz.games.go.notation import MOVE_NAMES, get_handicap_points, get_max_handicap
from kibitz.games.go.view import DEFAULT_KOMI, get_history_fields
from kibitz_services.games.go.gtp.analysis import (
    AnalysisOptions,
    PonderFunction,
    generate_reports,
    parse_analysis_options,
)
from kibitz_services.games.go.gtp.arguments import parse_integer, parse_seat, parse_seconds, parse_vertex
from kibitz_services.games.go.gtp.clock import Clock
from kibitz_services.games.go.gtp.protocol import CommandHandler, GtpError, StreamingResponse
from kibitz_services.games.go.gtp.rule_sets import RULE_SETS, to_katago_rules

_COMMAND_NAMES = """
    name version boardsize clear_board komi play genmove reg_genmove kgs-genmove_cleanup undo loadsgf
    fixed_handicap place_free_handicap set_free_handicap time_settings time_left final_score final_status_list
    showboard lz-analyze kata-analyze lz-genmove_analyze kata-genmove_analyze stop
    kata-set-rules kata-get-rules
"""


def _clamp_komi(komi: float, size: int) -> float:
    return min(max(komi, -(size**2)), size**2)


def _set_seat_to_move(view: GoView, seat: int) -> GoView:
    """Return `view` with `seat` to move. GTP lets a color move twice, for which a view needs a pass."""
    if not view.moves:
        return replace(view, white_starts=bool(seat))
    current_seat = (len(view.moves) + bool(view.white_starts)) % 2
    return view if current_seat == seat else replace(view, moves=[*view.moves, "pass"])


class GtpEngine:
    """Each `handle_*` method implements the GTP command of that name. A failed command changes no state."""

    def __init__(
        self,
        decide: Callable[[Request], Answer],
        ponder: PonderFunction,
        level: Level,
        max_budget_ms: int | None,
        rules: GoRules,
        *,
        allow_resign: bool,
    ) -> None:
        self._decide, self._ponder = decide, ponder
        self._level, self._max_budget_ms, self._allow_resign = level, max_budget_ms, allow_resign
        self._default_rules = rules
        self._clocks_by_seat: dict[int, Clock] = {}
        self._undo_stack: list[GoView] = []
        self._handicap_compensation = 0  # the part of the view's komi that compensates for a file's handicap
        self._set_view(GoView(komi=DEFAULT_KOMI, rules=rules), "unacceptable rules")

    def get_handlers(self) -> dict[str, CommandHandler]:
        """Return the handlers by command name, for `run_command_loop`."""
        return {name: getattr(self, f"handle_{name.replace('-', '_')}") for name in _COMMAND_NAMES.split()}

    def _set_view(self, view: GoView, error_prefix: str) -> None:
        try:
            GO.parse_view(view)
        except InvalidRequestError as error:
            raise GtpError(f"{error_prefix}: {error.reason}") from None
        self._view = view

    def _create_table(self) -> GoTable:
        return GoTable(**get_history_fields(self._view))

    def _get_base_komi(self) -> float:
        return (self._view.komi or 0) - self._handicap_compensation

    def _start_game(self, error_prefix: str = "", **view_fields: Any) -> None:
        empty_view = GoView(size=self._view.size, komi=self._get_base_komi(), rules=self._default_rules)
        self._set_view(replace(empty_view, **view_fields), error_prefix)
        self._undo_stack, self._handicap_compensation = [], 0
        for clock in self._clocks_by_seat.values():
            clock.reset()

    def handle_name(self) -> str:
        return "Kibitz"

    def handle_version(self) -> str:
        return version("kibitz")

    def handle_boardsize(self, size: str) -> None:
        if not MIN_SIZE <= parse_integer(size) <= MAX_SIZE:
            raise GtpError("unacceptable size")
        self._start_game(size=int(size), komi=_clamp_komi(self._get_base_komi(), int(size)))

    def handle_clear_board(self) -> None:
        self._start_game()

    def handle_komi(self, points: str) -> None:
        """Accept any notation of a game file, because viewers forward a file's komi unchanged."""
        try:
            komi = metadata.parse_komi(points)
        except NotationError:
            komi = None
        if komi is None:
            raise GtpError(f"syntax error: {truncate_repr(points)} is not a number")
        self._view = replace(
            self._view, komi=_clamp_komi(komi + self._handicap_compensation, self._view.size)
        )

    def _play_move(self, seat: int, move: str) -> None:
        if move != "resign":
            previous_view, view = self._view, _set_seat_to_move(self._view, seat)
            self._set_view(replace(view, moves=[*view.moves, move]), "illegal move")
            self._undo_stack.append(previous_view)

    def handle_play(self, color: str, vertex: str) -> None:
        self._play_move(parse_seat(color), parse_vertex(vertex))

    def handle_undo(self) -> None:
        if not self._undo_stack:
            raise GtpError("cannot undo")
        self._view = replace(self._undo_stack.pop(), komi=self._view.komi, rules=self._view.rules)

    def _build_request(self, seat: int, *, is_cleanup: bool = False) -> Request:
        view, clock = _set_seat_to_move(self._view, seat), self._clocks_by_seat.get(seat)
        rules = replace(view.rules, capture_dead=True) if is_cleanup else view.rules
        clock_budget_ms = clock.compute_budget_ms(view.size**2 - len(view.moves)) if clock else None
        budget_ms = min(filter(None, (self._max_budget_ms, clock_budget_ms)), default=None)
        view = replace(view, rules=rules, allow_resign=self._allow_resign and not is_cleanup)
        return Request(view, level=self._level, budget_ms=budget_ms)

    def _decide_and_play(self, seat: int, request: Request) -> Answer:
        start_time, answer = time.monotonic(), self._decide(request)
        self._play_move(seat, parse_vertex(answer.move))
        if clock := self._clocks_by_seat.get(seat):
            clock.record_move(time.monotonic() - start_time)
        return answer

    def handle_reg_genmove(self, color: str) -> str:
        return self._decide(self._build_request(parse_seat(color))).move

    def handle_genmove(self, color: str) -> str:
        seat = parse_seat(color)
        return self._decide_and_play(seat, self._build_request(seat)).move

    def handle_kgs_genmove_cleanup(self, color: str) -> str:
        seat = parse_seat(color)
        return self._decide_and_play(seat, self._build_request(seat, is_cleanup=True)).move

    def _parse_options(self, arguments: tuple[str, ...], *, is_katago_format: bool) -> AnalysisOptions:
        return parse_analysis_options(arguments, self._create_table().turn, is_katago_format=is_katago_format)

    def _start_analysis(self, options: AnalysisOptions) -> StreamingResponse:
        request = options.apply_to_request(Request(_set_seat_to_move(self._view, options.seat)))
        return StreamingResponse(generate_reports(self._ponder, request, options))

    def handle_lz_analyze(self, *arguments: str) -> StreamingResponse:
        return self._start_analysis(self._parse_options(arguments, is_katago_format=False))

    def handle_kata_analyze(self, *arguments: str) -> StreamingResponse:
        return self._start_analysis(self._parse_options(arguments, is_katago_format=True))

    def _play_and_report(self, options: AnalysisOptions) -> str:
        answer = self._decide_and_play(
            options.seat, options.apply_to_request(self._build_request(options.seat))
        )
        return "\n".join(("", *filter(None, [options.format_report(answer)]), f"play {answer.move}"))

    def handle_lz_genmove_analyze(self, *arguments: str) -> str:
        return self._play_and_report(self._parse_options(arguments, is_katago_format=False))

    def handle_kata_genmove_analyze(self, *arguments: str) -> str:
        return self._play_and_report(self._parse_options(arguments, is_katago_format=True))

    def handle_stop(self) -> None:
        """Do nothing: any input line stops a running analysis."""

    def handle_kata_set_rules(self, name: str) -> None:
        if (rules := RULE_SETS.get(name.lower().replace("_", "-"))) is None:
            raise GtpError(f"unknown rules: {truncate_repr(name)} is not one of {', '.join(RULE_SETS)}")
        self._set_view(replace(self._view, rules=rules), "unacceptable rules")
        self._default_rules = rules

    def handle_kata_get_rules(self) -> str:
        return json.dumps(to_katago_rules(self._view.rules))

    def _check_handicap(self, stone_count: int, max_count: int) -> None:
        if self._view.moves or self._view.black_stones or self._view.white_stones or self._view.handicap:
            raise GtpError("board not empty")
        if not 2 <= stone_count <= max_count:
            raise GtpError("invalid number of stones")

    def handle_fixed_handicap(self, stone_count: str) -> str:
        self._check_handicap(parse_integer(stone_count), get_max_handicap(self._view.size))
        vertices = [MOVE_NAMES[point] for point in get_handicap_points(self._view.size, int(stone_count))]
        self.handle_set_free_handicap(*vertices)
        return " ".join(vertices)

    def handle_place_free_handicap(self, stone_count: str) -> str:
        """Use only the star points. GTP allows an engine to place fewer stones than requested."""
        self._check_handicap(parse_integer(stone_count), self._view.size**2 - 1)
        if max_handicap := get_max_handicap(self._view.size):
            return self.handle_fixed_handicap(str(min(int(stone_count), max_handicap)))
        self.handle_set_free_handicap("B2", "D4")
        return "B2 D4"

    def handle_set_free_handicap(self, *vertices: str) -> None:
        self._check_handicap(len(vertices), self._view.size**2 - 1)
        self._start_game("bad vertex list", black_stones=vertices, white_starts=True)

    def handle_time_settings(self, main_time: str, byo_yomi_time: str, byo_yomi_stones: str) -> None:
        main_seconds, period_seconds = parse_seconds(main_time), parse_seconds(byo_yomi_time)
        clock = Clock(main_seconds, period_seconds, parse_integer(byo_yomi_stones) if period_seconds else 0)
        is_unlimited = period_seconds and not clock.period_stones or not main_seconds + period_seconds
        self._clocks_by_seat = {} if is_unlimited else {0: clock, 1: copy.copy(clock)}

    def handle_time_left(self, color: str, seconds: str, stone_count: str) -> None:
        remaining_seconds, remaining_stones = parse_seconds(seconds), parse_integer(stone_count)
        clock = self._clocks_by_seat.setdefault(parse_seat(color), Clock(remaining_seconds))
        clock.remaining_seconds, clock.remaining_stones = remaining_seconds, remaining_stones

    def handle_final_score(self) -> str:
        return self._create_table().result()

    def handle_final_status_list(self, status: str) -> str:
        """Stones in seki are listed as alive."""
        if status not in ("alive", "dead", "seki"):
            raise GtpError(f"syntax error: {truncate_repr(status)} is not one of alive, dead, seki")
        return "" if status == "seki" else " ".join(self._create_table().stones(dead=status == "dead"))

    def handle_loadsgf(self, path: str, move_number: str = "9999") -> str:
        """Load the position before `move_number`.

        The file's rules apply until the board is cleared. Without RU or KM, the engine's rules or komi apply.
        """
        stop_move_number = parse_integer(move_number)
        try:
            main_line = sgf_syntax.parse_main_line(next(sgf_syntax.split_games(Path(path).read_bytes()), b""))
            for node in main_line.nodes:
                node.pop("RE", None)  # the position does not depend on it, so it need not be valid
            game = sgf.build_game(main_line)
        except OSError as error:
            raise GtpError(f"cannot load file: {error.strerror}") from None
        except InvalidRequestError as error:
            raise GtpError(f"cannot load file: {error}") from None
        view_fields = get_history_fields(game.record.play)
        move_count = bisect.bisect_right(game.move_numbers, stop_move_number) - (
            stop_move_number in game.move_numbers
        )
        moves = view_fields["moves"] = view_fields["moves"][:move_count]
        if view_fields["komi"] is None:
            view_fields["komi"] = self._get_base_komi() + game.handicap_compensation
        rules = view_fields["rules"]
        if not game.has_exact_rules:
            rules = RULE_SETS.get(game.rule_set, rules) if game.rule_set else self._default_rules
        try:
            self._start_game("cannot load file", **view_fields | {"rules": rules})
        except GtpError:  # the game may repeat a position, which only simple ko allows
            self._start_game("cannot load file", **view_fields)
        self._handicap_compensation = game.handicap_compensation
        self._undo_stack = [replace(self._view, moves=moves[:ply]) for ply in range(len(moves))]
        return ("black", "white")[self._create_table().turn]

    def handle_showboard(self) -> str:
        return f"\n{self._create_table()}"
