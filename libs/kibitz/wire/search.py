"""Converts the messages between the gateway and the search service."""

import numpy as np

from kibitz.advisor.bulk_admission import BatchEntry
from kibitz.advisor.bulk_job import BulkJob, ScoredRows
from kibitz.advisor.job import Job, SingleJob
from kibitz.agents.types import AgentOutput, PositionAnalysis
from kibitz.internal.v1 import search_pb2 as pb
from kibitz.levels import Source
from kibitz.search.puct import MAX_PV_LENGTH
from kibitz.v1 import advisor_pb2
from kibitz.wire.advisor import encode_request

TENANT_HEADER = "kibitz-tenant"  # in metadata, as search acquires permits before it decodes a request


# In the protos, `Think` is the search RPC, `Advice` is an `AgentOutput`, and `Foresight` is a
# `PositionAnalysis`, whose `replies` are the principal variations and whose `leads` are per-move score leads.
def _encode_analysis(analysis: PositionAnalysis) -> pb.Foresight:
    outcome, lead = analysis[:2]
    ownership, leads, variations = (array.tobytes() for array in analysis[2:])
    return pb.Foresight(outcome=outcome, lead=lead, ownership=ownership, leads=leads, replies=variations)


def _decode_analysis(message: pb.Foresight) -> PositionAnalysis:
    ownership, leads = (np.frombuffer(buffer, np.float32) for buffer in (message.ownership, message.leads))
    variations = np.frombuffer(message.replies, np.int64).reshape(-1, MAX_PV_LENGTH)
    return PositionAnalysis(message.outcome, message.lead, ownership, leads, variations)


def add_job(message: pb.ThinkRequest, job: Job) -> pb.Job | pb.BulkJob:
    """Append `job` to `message`, without its `seconds_left`, and return its message."""
    if isinstance(job, BulkJob):
        return message.bulk_jobs.add(requests=job.rows.items, traceparent=job.traceparent)
    request = job.message if isinstance(job, SingleJob) and job.message else encode_request(job.request)
    return message.jobs.add(request=request, traceparent=job.traceparent)


def add_bulk_output(response: pb.ThinkResponse, job: BulkJob | None) -> None:
    """Append the scores of `job` to `response`. They are empty for None."""
    message = response.bulk_outputs.add()
    for model_version, row_indices, moves, scores in job.scored_rows[:] if job else ():
        message.scored_rows.add(
            model_version=model_version,
            row_indices=row_indices.tobytes(),
            moves=moves.tobytes(),
            scores=scores.tobytes(),
        )


def apply_bulk_output(job: BulkJob, message: pb.BulkOutput) -> None:
    """Add the scores in `message` to `job`, except those that are not for its legal moves."""
    for rows_message in message.scored_rows:
        scored_rows = ScoredRows(
            rows_message.model_version,
            np.frombuffer(rows_message.row_indices, np.int64).copy(),  # a kernel takes it writable
            np.frombuffer(rows_message.moves, np.int64),
            np.frombuffer(rows_message.scores, np.float32),
        )
        if job.matches_legal_moves(scored_rows):
            job.scored_rows.append(scored_rows)


def add_search_result(response: pb.ThinkResponse, job: BatchEntry) -> pb.Advice:
    """Append the agent output of `job` to `response`, and return that message. It is empty for no output."""
    if not isinstance(job, SingleJob) or (output := job.output) is None:
        return response.advice.add()
    return response.advice.add(
        source=advisor_pb2.Source.ValueType(output.source),
        model_version=job.model_version,
        moves=output.moves.tobytes(),
        probabilities=output.probabilities.tobytes(),
        values=None if output.values is None else output.values.tobytes(),
        visits=None if output.visit_counts is None else output.visit_counts.tobytes(),
        choice=output.choice_index,
        chance=output.choice_probability,
        foresight=_encode_analysis(output.analysis) if output.analysis else None,
    )


def apply_search_response(job: SingleJob, message: pb.Advice) -> None:
    """Set the output of `job` from `message`.

    A message whose moves are not the job's legal moves, as from another release, is ignored.
    """
    moves = np.frombuffer(message.moves, np.int64)
    if not len(moves) or sorted(moves.tolist()) != sorted(job.moves.tolist()):
        return
    values, visits = message.values, message.visits
    job.model_version = message.model_version
    job.agent_context.output = AgentOutput(
        Source(message.source),
        moves,
        np.frombuffer(message.probabilities, np.float32),
        np.frombuffer(values, np.float32) if values else None,
        message.choice,
        message.chance,
        np.frombuffer(visits, np.int64) if visits else None,
        _decode_analysis(message.foresight) if message.HasField("foresight") else None,
    )
