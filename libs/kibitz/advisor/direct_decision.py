"""Answers one LEVEL_STRONG request on the calling thread, without a job or the scheduler.

The decision is one inference call, which a blocking caller can neither batch nor interrupt. Scheduling it
would cost about as much as running it.
"""

from typing import cast

from kibitz.advisor.bulk_admission import is_bulk_eligible
from kibitz.advisor.messages import Answer, Request
from kibitz.advisor.move_delay import sample_move_delay_ms
from kibitz.advisor.routing import ModelRoutes
from kibitz.advisor.validation import check_common_request_fields
from kibitz.agents.types import BulkAgent
from kibitz.games.added import GamePlugin
from kibitz.levels import Level, Objective, Source
from kibitz.search.inference import InferenceCoroutine


def _run_coroutine[T](coroutine: InferenceCoroutine[T]) -> T:
    try:
        request = next(coroutine)
        while True:
            request = coroutine.send(request.function(request.rows))
    except StopIteration as stop:
        return cast(T, stop.value)


def decide_directly(plugin: GamePlugin, routes: ModelRoutes, request: Request) -> Answer | None:
    """Return the answer, or None if `request` needs a job. Raises InvalidRequestError."""
    if not (plugin.parse_views and is_bulk_eligible(request)) or request.model:
        return None
    check_common_request_fields(request)
    game, (agent, model_version) = plugin.game, routes.select_agent(request.game_id)
    view, _, move_number = game.parse_view(request.view)
    if request.objective == Objective.WINS:
        view = game.apply_win_objective(view)
    moves, delay_ms = game.get_legal_moves(view)[1], sample_move_delay_ms(move_number, request.seed)
    if len(moves) == 1:
        return Answer(game.format_move(moves.item()), move_number, Source.FORCED, "", delay_ms)
    try:
        output = _run_coroutine(cast(BulkAgent, agent).score_views(view, Level.STRONG))
    except Exception:
        return None  # a job reports the failure, and falls back to the heuristic
    move = game.format_move(output.moves.item(output.scores.argmax()))
    return Answer(move, move_number, Source.NETWORK, model_version, delay_ms)
