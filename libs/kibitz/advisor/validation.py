"""Validates the request fields that all games share. Every function raises InvalidRequestError."""

from collections.abc import Sequence
from numbers import Integral

from kibitz.advisor.messages import MAX_BUDGET_MS, MAX_EFFORT, MAX_GAME_ID_LENGTH, MAX_LIST_LENGTH, Request
from kibitz.arrays import Ints
from kibitz.errors import InvalidRequestError, NotationError, truncate_repr
from kibitz.games.contract import Game, Views
from kibitz.games.text_input import CONTROL_CHARACTERS
from kibitz.levels import Level, Objective

_INTEGER_TYPES = (int, Integral)
_LEVELS = frozenset(Level)
_OBJECTIVES = frozenset(Objective)


def check_range(field: str, value: int | None, minimum: int, maximum: int) -> None:
    """Check that `value` is None or an integer from `minimum` to `maximum`, inclusive."""
    if value is not None and not (isinstance(value, _INTEGER_TYPES) and minimum <= value <= maximum):
        reason = f"must be an integer from {minimum} to {maximum}, not {truncate_repr(value)}"
        raise InvalidRequestError(field, reason)


def check_game_id(game_id: str) -> None:
    """Check the length and the characters of `game_id`, which may be empty."""
    if len(game_id) > MAX_GAME_ID_LENGTH:
        reason = f"has {len(game_id)} characters, over the limit of {MAX_GAME_ID_LENGTH}"
        raise InvalidRequestError("game_id", reason)
    if match := CONTROL_CHARACTERS.search(game_id):  # some cannot be stored, and others break URL routing
        raise InvalidRequestError("game_id", f"has the control character {truncate_repr(match[0])}")


def check_seed(seed: int | None) -> None:
    check_range("seed", seed, 0, 2**64 - 1)


def check_common_request_fields(request: Request) -> None:
    """Check the fields of `request` that do not depend on the game."""
    if request.level not in _LEVELS:
        level_names = ", ".join(level.name for level in Level)
        raise InvalidRequestError(
            "level", f"must be one of {level_names}, not {truncate_repr(request.level)}"
        )
    if request.objective not in _OBJECTIVES:
        reason = f"must be POINTS or WINS, not {truncate_repr(request.objective)}"
        raise InvalidRequestError("objective", reason)
    check_game_id(request.game_id)
    check_range("budget_ms", request.budget_ms, 1, MAX_BUDGET_MS)
    check_range("effort", request.effort, 1, MAX_EFFORT)
    check_seed(request.seed)
    check_range("candidate_count", request.candidate_count, 0, 2**31 - 1)


def parse_allowed_moves(game: Game, view: Views, move_texts: Sequence[str]) -> Ints:
    """Return the legal moves among `move_texts`. The rest are ignored, as the caller's rules may differ."""
    if len(move_texts) > MAX_LIST_LENGTH:
        reason = f"has {len(move_texts)} moves, over the limit of {MAX_LIST_LENGTH}"
        raise InvalidRequestError("allowed_moves", reason)
    canonical_texts = set()
    for index, text in enumerate(move_texts):
        try:
            canonical_texts.add(game.normalize_move(text))
        except NotationError as error:
            raise InvalidRequestError(f"allowed_moves[{index}]", f"{truncate_repr(text)} {error}") from None
    moves = game.parse_legal_moves(view, canonical_texts)
    if not len(moves):
        raise InvalidRequestError("allowed_moves", f"has no move that is legal in the {game.name} view")
    return moves
