"""Converts the messages of AdvisorService to and from the Python API's types."""

from collections.abc import Callable, Iterable
from typing import Any

from kibitz.advisor.messages import Answer, AnswerFields, Candidate, GameRules, Request, Result, RuleOption
from kibitz.errors import InvalidRequestError, KibitzError, truncate_repr
from kibitz.levels import Level, Objective, Source
from kibitz.v1 import advisor_pb2 as pb
from kibitz.wire.analysis import decode_analysis, encode_analysis
from kibitz.wire.codecs import CODECS, get_codec_and_payload, get_game_field_name, make_encoding_error
from kibitz.wire.status import decode_validation_error, encode_error

LEVELS_WITHOUT_SEARCH = (pb.LEVEL_NOVICE, pb.LEVEL_CASUAL, pb.LEVEL_STRONG)
_LEVELS: dict[int, Level] = {pb.LEVEL_UNSPECIFIED: Level.EXPERT} | {level.value: level for level in Level}
_OBJECTIVES: dict[int, Objective] = {0: Objective.POINTS} | {
    objective.value: objective for objective in Objective
}


def convert_or_error[A, B](convert: Callable[[A], B], item: A) -> B | InvalidRequestError:
    """Return `convert(item)` or its validation error, so that one invalid item does not fail a batch."""
    try:
        return convert(item)
    except InvalidRequestError as error:
        return error


def encode_request(request: Request) -> pb.DecideRequest:
    game = getattr(request.view, "game", "")
    if game not in CODECS:
        raise InvalidRequestError("view", f"must be a game's view, not {truncate_repr(request.view)}")
    try:
        return pb.DecideRequest(
            game_id=request.game_id,
            level=pb.Level.ValueType(request.level),
            budget_ms=request.budget_ms,
            effort=request.effort,
            seed=request.seed,
            candidate_count=request.candidate_count,
            allowed_moves=request.allowed_moves,
            review=request.review,
            objective=pb.Objective.ValueType(request.objective),
            model=request.model,
            **{get_game_field_name(game): CODECS[game].encode_view(request.view)},
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise make_encoding_error("request", error) from None


def decode_request(message: pb.DecideRequest) -> Request:
    codec, view = get_codec_and_payload(message, "view")
    if message.level not in _LEVELS:
        raise InvalidRequestError("level", f"{message.level} is none of {', '.join(pb.Level.keys()[1:])}")
    if message.objective not in _OBJECTIVES:
        raise InvalidRequestError(
            "objective", f"{message.objective} is neither OBJECTIVE_POINTS nor OBJECTIVE_WINS"
        )
    return Request(
        codec.decode_view(view),
        game_id=message.game_id,
        level=_LEVELS[message.level],
        budget_ms=message.budget_ms if message.HasField("budget_ms") else None,
        effort=message.effort if message.HasField("effort") else None,
        seed=message.seed if message.HasField("seed") else None,
        candidate_count=message.candidate_count,
        allowed_moves=message.allowed_moves,
        review=message.review,
        objective=_OBJECTIVES[message.objective],
        model=message.model,
    )


def encode_answer(answer: Answer) -> pb.DecideResponse:
    message = pb.DecideResponse(
        move=answer.move,
        move_number=answer.move_number,
        source=pb.Source.ValueType(answer.source),
        model_version=answer.model_version,
        suggested_delay_ms=answer.suggested_delay_ms,
        analysis=encode_analysis(answer.analysis),
    )
    for candidate in answer.candidates:
        message.candidates.add(
            move=candidate.move,
            probability=candidate.probability,
            value=candidate.value,
            analysis=encode_analysis(candidate.analysis),
        )
    return message


def decode_answer(message: pb.DecideResponse) -> Answer:
    candidates = tuple(
        Candidate(
            candidate.move,
            candidate.probability,
            candidate.value if candidate.HasField("value") else None,
            decode_analysis(candidate.analysis),
        )
        for candidate in message.candidates
    )
    source = Source(message.source)
    return Answer(
        message.move,
        message.move_number,
        source,
        message.model_version,
        message.suggested_delay_ms,
        candidates,
        decode_analysis(message.analysis),
    )


def write_result(message: pb.DecideResult, result: AnswerFields | Answer | KibitzError) -> pb.DecideResult:
    """Store `result` in the empty `message`, and return that."""
    if isinstance(result, tuple):
        answer: Any = message.answer
        answer.move, answer.move_number, answer.source, answer.model_version, answer.suggested_delay_ms = (
            result
        )
    elif isinstance(result, Answer):
        message.answer.CopyFrom(encode_answer(result))
    else:
        message.error.CopyFrom(encode_error(result))
    return message


def decode_result(message: pb.DecideResult) -> Result:
    return (
        decode_answer(message.answer)
        if message.HasField("answer")
        else decode_validation_error(message.error)
    )


def encode_rules(games: Iterable[GameRules]) -> pb.ListRulesResponse:
    return pb.ListRulesResponse(
        games=[
            pb.GameRules(
                game=game.game,
                model_version=game.model_version,
                default_budget_ms=game.default_budget_ms,
                levels=map(pb.Level.ValueType, game.levels),
                options=[
                    pb.RuleOption(name=option.name, description=option.description) for option in game.options
                ],
                offered_models=game.offered_models,
            )
            for game in games
        ]
    )


def decode_rules(message: pb.ListRulesResponse) -> list[GameRules]:
    return [
        GameRules(
            game.game,
            game.model_version,
            game.default_budget_ms,
            tuple(map(Level, game.levels)),
            tuple(RuleOption(option.name, option.description) for option in game.options),
            tuple(game.offered_models),
        )
        for game in message.games
    ]
