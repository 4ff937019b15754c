"""Converts the messages of ReviewService to and from the Python API's types."""

from dataclasses import asdict, fields, replace

from kibitz.records.messages import Finding, ReviewRequest
from kibitz.v1 import review_pb2 as pb
from kibitz.wire.analysis import decode_analysis
from kibitz.wire.codecs import translate_encoding_errors
from kibitz.wire.dataset import decode_record, encode_record


def encode_review_request(request: ReviewRequest) -> pb.ReviewGameRequest:
    record = encode_record(request.record)
    with translate_encoding_errors("request"):
        return pb.ReviewGameRequest(
            record=record, seats=request.seats, effort=request.effort, first_ply=request.first_ply
        )


def decode_review_request(message: pb.ReviewGameRequest) -> ReviewRequest:
    effort = message.effort if message.HasField("effort") else None
    record = decode_record(message.record)
    return ReviewRequest(record, seats=message.seats[:], effort=effort, first_ply=message.first_ply)


def encode_finding(finding: Finding) -> pb.ReviewGameResponse:
    return pb.ReviewGameResponse(**asdict(finding))


def decode_finding(message: pb.ReviewGameResponse) -> Finding:
    finding = Finding(*(getattr(message, field.name) for field in fields(Finding)))
    return replace(
        finding,
        analysis=decode_analysis(message.analysis),
        best_analysis=decode_analysis(message.best_analysis),
    )
