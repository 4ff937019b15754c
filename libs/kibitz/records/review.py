"""Reviews a game's moves with an advisor, which receives only the view of the seat that moved.

The first pass finds the advisor's best move. Where that differs from the move played, a second pass values
each of the two separately on the same new samples, because the search that selected a move overestimates it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from kibitz.advisor.messages import Analysis, Answer, Request, Result
from kibitz.advisor.validation import check_range
from kibitz.errors import InvalidRequestError, OverloadedError, truncate_repr
from kibitz.games.contract import Game, Replay, States
from kibitz.games.registry import GAMES, PLUGINS, get_loaded_game
from kibitz.records.messages import MAX_REVIEW_EFFORT, Finding, ReviewRequest

MAX_BATCH_EFFORT = 512  # so that a batch fits the maximum budget, and findings stream at a steady rate
BATCHES_PER_WINDOW = 32  # a window is the batches that are planned from one replay of the record


class _Decision(NamedTuple):
    finding: Finding
    """The finding if the move played is the best."""
    request: Request
    blunder_threshold: float


class _MoveValue(NamedTuple):
    move: str
    value: float
    analysis: Analysis | None


def _get_best_move_value(result: Result) -> _MoveValue:
    if not isinstance(result, Answer):
        raise result
    if (value := result.candidates[0].value) is None:
        raise OverloadedError("no model had time for this review; retry with backoff, or with a lower effort")
    return _MoveValue(result.candidates[0].move, value, result.analysis)


class ReviewBatch:
    """A batch of decisions to review in two passes.

    Decide `initial_requests`, pass the results to `build_value_requests`, decide the requests that it
    returns, and pass those results to `build_findings`.
    """

    def __init__(self, decisions: list[_Decision]) -> None:
        self._decisions, self._first_pass_best_moves = decisions, list[_MoveValue]()
        self.initial_requests = [decision.request for decision in decisions]
        self.last_ply = decisions[-1].finding.ply

    def build_value_requests(self, results: Sequence[Result]) -> list[Request]:
        self._first_pass_best_moves = list(map(_get_best_move_value, results))
        return [
            replace(request, allowed_moves=[move], seed=2**32 + finding.ply)
            for (finding, request, _), first_pass_best in zip(
                self._decisions, self._first_pass_best_moves, strict=True
            )
            if first_pass_best.move != finding.move
            for move in (first_pass_best.move, finding.move)
        ]

    def build_findings(self, results: Sequence[Result]) -> list[Finding]:
        move_values, findings = map(_get_best_move_value, results), []
        for (finding, _, blunder_threshold), first_pass_best in zip(
            self._decisions, self._first_pass_best_moves, strict=True
        ):
            best, played = (
                (first_pass_best, first_pass_best)
                if first_pass_best.move == finding.move
                else (next(move_values), next(move_values))
            )
            finding = replace(finding, value=max(best.value, played.value), analysis=played.analysis)
            if (loss := best.value - played.value) > 0:
                finding = replace(
                    finding,
                    best_move=best.move,
                    best_analysis=best.analysis,
                    loss=loss,
                    blunder=loss >= blunder_threshold,
                )
            findings.append(finding)
        return findings


def _get_reviewed_seats(request: ReviewRequest, replay: Replay) -> Sequence[int]:
    revealed_seats = [seat for seat, is_revealed in enumerate(replay.cards_revealed) if is_revealed]
    if not revealed_seats:
        raise InvalidRequestError("record", "shows no seat's cards, so no move can be reviewed")
    for seat in request.seats:
        if seat not in revealed_seats:
            seat_list = ", ".join(map(str, revealed_seats))
            reason = f"has {truncate_repr(seat)}; the seats that can be reviewed are {seat_list}"
            raise InvalidRequestError("seats", reason)
    return request.seats or revealed_seats


def _generate_batches(
    game: Game, replay: Replay, seats: Sequence[int], effort: int, first_ply: int
) -> Iterator[ReviewBatch]:
    phase_and_number_by_ply = [
        (phase, number) for phase, count in replay.phase_lengths.items() for number in range(count)
    ]
    plugin = PLUGINS[game.name]
    batch_size, decisions = min(max(MAX_BATCH_EFFORT // effort, 1), plugin.max_review_batch_size), []
    for ply in range(first_ply, len(phase_and_number_by_ply)):
        state, move = States(replay.states[ply : ply + 1]), game.format_move(replay.moves.item(ply))
        seat = int(game.get_current_players(state)[0])
        if seat in seats and move not in plugin.unreviewed_moves and len(game.get_legal_moves(state)[1]) > 1:
            view = game.get_recorded_view(replay, ply)
            request = Request(view, effort=effort, seed=ply, candidate_count=1, review=True)
            finding = Finding(ply, *phase_and_number_by_ply[ply], seat, move, move)
            decisions.append(_Decision(finding, request, game.get_blunder_threshold(state)))
        if len(decisions) == batch_size or decisions and ply == len(phase_and_number_by_ply) - 1:
            yield ReviewBatch(decisions)
            decisions = []


def _plan_window(game: Game, request: ReviewRequest, first_ply: int) -> list[ReviewBatch]:
    """Plan up to BATCHES_PER_WINDOW batches. The replay is not retained, as it can take 15 kB per move."""
    replay = game.parse_record(request.record.play)
    batches = _generate_batches(
        game, replay, _get_reviewed_seats(request, replay), request.effort or game.review_effort, first_ply
    )
    return list(islice(batches, BATCHES_PER_WINDOW))


def _iterate_windows(game: Game, request: ReviewRequest, window: list[ReviewBatch]) -> Iterator[ReviewBatch]:
    yield from window
    while len(window) == BATCHES_PER_WINDOW:
        window = _plan_window(game, request, window[-1].last_ply + 1)
        yield from window


def plan_review(request: ReviewRequest) -> Iterator[ReviewBatch]:
    """Return the batches of a review. An invalid `request` raises immediately, not at the first batch."""
    if (game_name := getattr(request.record.play, "game", "")) not in GAMES:
        raise InvalidRequestError("record", "must hold a game's record")
    game = get_loaded_game(game_name)
    check_range("effort", request.effort, 1, MAX_REVIEW_EFFORT)
    check_range("first_ply", request.first_ply, 0, 2**31 - 1)
    return _iterate_windows(game, request, _plan_window(game, request, request.first_ply))
