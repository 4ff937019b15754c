"""Formats the results of AdvisorService as proto-JSON."""

import functools
import json
from operator import attrgetter

from kibitz.advisor.messages import Answer, AnswerFields, Result
from kibitz.levels import Source
from kibitz.v1 import advisor_pb2 as pb
from kibitz.wire.advisor import write_result
from kibitz.wire.proto_json import to_json

_SOURCE_NAMES = {source: pb.Source.Name(pb.Source.ValueType(source)) for source in Source}
_get_answer_fields = attrgetter("move", "move_number", "source", "model_version", "suggested_delay_ms")
_encode_json_string = functools.lru_cache(1 << 15)(json.dumps)


def format_result(result: Result | AnswerFields) -> str:
    """Return the DecideResult of `result`. A plain answer skips `to_json`, which is far slower."""
    if isinstance(result, Answer) and not (result.candidates or result.analysis):
        result = _get_answer_fields(result)
    if not isinstance(result, tuple):
        return to_json(write_result(pb.DecideResult(), result))
    move, move_number, source, model_version, delay_ms = result
    return (
        f'{{"answer": {{"move": {_encode_json_string(move)}, "moveNumber": {move_number}, '
        f'"source": "{_SOURCE_NAMES[source]}", "modelVersion": {_encode_json_string(model_version)}, '
        f'"suggestedDelayMs": {delay_ms}, "candidates": []}}}}'
    )
