"""Converts errors to and from `google.rpc.Status`."""

from typing import Any

import grpc
from google.rpc import code_pb2, error_details_pb2, status_pb2

from kibitz.errors import DatabaseError, InvalidRequestError, KibitzError, RemoteError


def encode_error(error: KibitzError) -> status_pb2.Status:
    """Return the status of `error`. A DatabaseError's text is replaced, as it may name the host and user."""
    if isinstance(error, DatabaseError):
        return status_pb2.Status(code=code_pb2.UNAVAILABLE, message="the database failed; try again")
    if not isinstance(error, InvalidRequestError):
        reason = error.reason if isinstance(error, RemoteError) else str(error)
        return status_pb2.Status(code=code_pb2.Code.Value(error.code), message=reason)
    status = status_pb2.Status(code=code_pb2.INVALID_ARGUMENT, message=str(error))
    violation = error_details_pb2.BadRequest.FieldViolation(field=error.field, description=error.reason)
    status.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
    return status


def decode_validation_error(status: status_pb2.Status) -> InvalidRequestError:
    """Return the error in the `BadRequest` detail of `status`, or else one for the whole request."""
    details = error_details_pb2.BadRequest()
    if any(detail.Unpack(details) for detail in status.details) and details.field_violations:
        return InvalidRequestError(details.field_violations[0].field, details.field_violations[0].description)
    return InvalidRequestError("request", status.message)


def decode_error(status: status_pb2.Status) -> KibitzError:
    if status.code == code_pb2.INVALID_ARGUMENT:
        return decode_validation_error(status)
    return RemoteError(code_pb2.Code.Name(status.code), status.message)


def decode_rpc_error(rpc_error: Any) -> KibitzError:
    """Convert the `grpc.RpcError` of a failed blocking or asyncio call."""
    if rpc_error.code() != grpc.StatusCode.INVALID_ARGUMENT:
        return RemoteError(rpc_error.code().name, rpc_error.details() or "")
    from grpc_status import rpc_status  # imported on first use, as it would slow every client's start

    try:
        status = rpc_status.from_call(rpc_error)
    except ValueError:  # the trailer contradicts the call's status, as when a proxy rewrites the message
        status = None
    return decode_validation_error(status or status_pb2.Status(message=rpc_error.details()))
