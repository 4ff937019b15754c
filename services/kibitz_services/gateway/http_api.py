"""The public API over HTTP, as proto3 JSON."""

import contextlib
import functools
import inspect
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, NewType

from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from google.protobuf.message import Message
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from kibitz import KibitzError, RemoteError
from kibitz.advisor.messages import MAX_MESSAGE_BYTES
from kibitz.advisor.time_slicing import call_in_time_slice, collect_in_time_slices
from kibitz.errors import ForbiddenError, InvalidRequestError, OverloadedError
from kibitz.records.messages import Scope
from kibitz.v1 import advisor_pb2, dataset_pb2, models_pb2, review_pb2
from kibitz.wire.advisor import convert_or_error
from kibitz.wire.advisor_json import format_result
from kibitz.wire.proto_json import get_batch_items, parse_json, to_document, to_json, to_message
from kibitz.wire.status import encode_error
from kibitz_services.gateway.advisor_handlers import AdvisorHandlers
from kibitz_services.gateway.authentication import Authenticator
from kibitz_services.runtime.rpc.context import (
    READ_TIMEOUT_SECONDS,
    Handler,
    Interceptor,
    RequestContext,
    parse_bearer_token,
)
from kibitz_services.runtime.rpc.limiter import BYTES_PER_PERMIT
from kibitz_services.runtime.rpc.read_timeout import ReadTimeout
from kibitz_services.runtime.service import get_metrics

MAX_JSON_OBJECTS = 40_000  # more than the "{" characters of any valid batch, including its game ids

_HTTP_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "DEADLINE_EXCEEDED": 408,
    "ALREADY_EXISTS": 409,
    "RESOURCE_EXHAUSTED": 413,
    "CANCELLED": 499,
    "UNAVAILABLE": 503,
}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_LOOPBACK_HOST_PATTERN = re.compile(r"(localhost|127(\.[0-9]+){3}|\[?::1]?)(:[0-9]+)?", re.IGNORECASE)

JsonText = NewType("JsonText", str)
_ListResponse = dataset_pb2.ListGamesResponse | dataset_pb2.GetGameResponse
RequestReader = Callable[[Request, RequestContext], Awaitable[Any]]


class HttpMiddleware(NamedTuple):
    """The checks that run before a request is read: `check_headers`, then `interceptor`. Both may raise."""

    transport: str
    """The value of the `transport` metric label."""
    check_headers: Callable[[Mapping[str, str]], None]
    interceptor: Interceptor


class Route(NamedTuple):
    """The HTTP binding of one RPC method."""

    http_method: str
    path: str
    read_request: RequestReader


def _build_json_response(message: Message | JsonText, status: int = 200) -> Response:
    text = message if isinstance(message, str) else to_json(message)
    return Response(text + "\n", status, _HEADERS_BY_STATUS.get(status), "application/json")


async def serialize_list_response(tenant: str, response: _ListResponse) -> JsonText:
    """Serialize a response that lists games or decision logs, in the time slices of `tenant`."""
    if isinstance(response, dataset_pb2.ListGamesResponse):
        games = await collect_in_time_slices(tenant, map(to_document, response.games))
        response.ClearField("games")
        document = to_document(response) | {"games": games}
    else:
        decisions = await collect_in_time_slices(tenant, map(to_document, response.game.decisions))
        response.game.ClearField("decisions")
        document = {"game": to_document(response.game) | {"decisions": decisions}}
    return JsonText(await call_in_time_slice(tenant, json.dumps, document))


def build_error_response(error: KibitzError) -> Response:
    """Return `error` as a JSON google.rpc.Status, with the matching HTTP status."""
    status = 429 if isinstance(error, OverloadedError) else _HTTP_STATUSES.get(error.code, 500)
    return _build_json_response(encode_error(error), status)


def _make_size_error() -> RemoteError:
    return RemoteError("RESOURCE_EXHAUSTED", f"the request is over the limit of {MAX_MESSAGE_BYTES} bytes")


async def read_body(request: Request, context: RequestContext) -> bytes:
    """Read the body within the size and time limits, acquiring permits as it arrives."""
    if int(request.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
        raise _make_size_error()
    body = bytearray()
    context.release_permits()  # a stalled request holds permits only for the bytes that it has sent
    try:
        with ReadTimeout(READ_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_MESSAGE_BYTES:
                    raise _make_size_error()
                context.acquire_permits(len(body) // BYTES_PER_PERMIT)
    except ClientDisconnect:
        raise RemoteError("CANCELLED", "the client disconnected before sending the whole request") from None
    context.acquire_permits(1)
    return bytes(body)


def _parse_json(content: bytes) -> Any:
    """Limit the object count first: each object costs a Python call, and parsing cannot be preempted."""
    if content.count(b"{") > MAX_JSON_OBJECTS:
        raise InvalidRequestError("request", f"has over {MAX_JSON_OBJECTS} JSON objects")
    return parse_json(content)


async def read_document(request: Request, context: RequestContext) -> Any:
    """Read the body and parse it as JSON."""
    return await call_in_time_slice(context.tenant, _parse_json, await read_body(request, context))


def _create_body_reader(message_type: type[Message]) -> RequestReader:
    async def read_message(request: Request, context: RequestContext) -> Message:
        body = await read_body(request, context)
        return await call_in_time_slice(
            context.tenant, lambda content: to_message(_parse_json(content), message_type), body
        )

    return read_message


def _create_url_reader(message_type: type[Message]) -> RequestReader:
    async def read_message(request: Request, _: RequestContext) -> Message:
        return to_message({**request.query_params, **request.path_params}, message_type)

    return read_message


async def _read_record_request(request: Request, context: RequestContext) -> Message:
    return dataset_pb2.RecordGameRequest(
        record=await _create_body_reader(dataset_pb2.GameRecord)(request, context)
    )


ROUTES: dict[str, Route] = {
    "Decide": Route("POST", "/v1/decide", _create_body_reader(advisor_pb2.DecideRequest)),
    "BatchDecide": Route("POST", "/v1/batchDecide", read_document),
    "ReviewGame": Route("POST", "/v1/review", _create_body_reader(review_pb2.ReviewGameRequest)),
    "ListRules": Route("GET", "/v1/rules", _create_url_reader(advisor_pb2.ListRulesRequest)),
    "RecordGame": Route("POST", "/v1/games", _read_record_request),
    "ListGames": Route("GET", "/v1/games", _create_url_reader(dataset_pb2.ListGamesRequest)),
    "GetGame": Route("GET", "/v1/games/{game_id:path}", _create_url_reader(dataset_pb2.GetGameRequest)),
    "DeleteGame": Route(
        "DELETE", "/v1/games/{game_id:path}", _create_url_reader(dataset_pb2.DeleteGameRequest)
    ),
    "ListConflicts": Route("GET", "/v1/conflicts", _create_url_reader(dataset_pb2.ListConflictsRequest)),
    "GetTenant": Route("GET", "/v1/tenant", _create_url_reader(dataset_pb2.GetTenantRequest)),
    "SetTraining": Route("POST", "/v1/tenant/training", _create_body_reader(dataset_pb2.SetTrainingRequest)),
    "ListModels": Route("GET", "/v1/models", _create_url_reader(models_pb2.ListModelsRequest)),
    "PromoteModel": Route("POST", "/v1/models/promote", _create_body_reader(models_pb2.PromoteModelRequest)),
    "SetCanary": Route("POST", "/v1/models/canary", _create_body_reader(models_pb2.SetCanaryRequest)),
    "OfferModel": Route("POST", "/v1/models/offer", _create_body_reader(models_pb2.OfferModelRequest)),
    "RollBack": Route("POST", "/v1/models/rollBack", _create_body_reader(models_pb2.RollBackRequest)),
}


def _reject_browser_requests(headers: Mapping[str, str], authenticator: Authenticator) -> None:
    """Prevent CSRF: any page in a local browser could otherwise read games or switch models."""
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise ForbiddenError("a web page may not call this API")
    check_host_header(headers, authenticator)


def check_host_header(headers: Mapping[str, str], authenticator: Authenticator) -> None:
    """Prevent DNS rebinding: unless keys are required, raise ForbiddenError for a non-loopback Host."""
    if not authenticator.is_key_required and not _LOOPBACK_HOST_PATTERN.fullmatch(
        headers.get("host", "localhost")
    ):
        raise ForbiddenError("this server has no keys, so Host must be localhost or its address")


def create_endpoint(
    method: str,
    read_request: RequestReader,
    handler: Handler,
    middleware: HttpMiddleware,
    build_response: Callable[[Any], Response] = _build_json_response,
) -> Callable[[Request], Awaitable[Response]]:
    """Return the endpoint of the RPC `method`. A `handler` that is an async generator streams NDJSON."""
    transport, check_headers, interceptor = middleware

    def admit_request(request: Request, context: RequestContext) -> None:
        check_headers(context.headers)
        interceptor(context)
        request.scope["state"]["connection"].record_tenant(context.tenant)

    async def handle_unary(request: Request) -> Response:
        headers = dict(request.headers.items())
        try:
            with RequestContext(method, transport, headers) as context:
                admit_request(request, context)
                response = await handler(await read_request(request, context), context)
                if isinstance(response, _ListResponse):
                    response = await serialize_list_response(context.tenant, response)
                return await call_in_time_slice(context.tenant, build_response, response)
        except KibitzError as error:
            return await call_in_time_slice(context.tenant, build_error_response, error)

    async def generate_lines(request: Request) -> AsyncGenerator[str]:
        headers = dict(request.headers.items())
        with RequestContext(method, transport, headers) as context:
            admit_request(request, context)
            async with contextlib.aclosing(
                handler(await read_request(request, context), context)
            ) as responses:
                async for response in responses:
                    yield await call_in_time_slice(context.tenant, to_json, response) + "\n"

    async def handle_streaming(request: Request) -> Response:
        remaining_lines = generate_lines(request)
        try:
            first_line = await anext(remaining_lines, "")
        except KibitzError as error:
            return build_error_response(error)
        return StreamingResponse(
            _stream_lines(first_line, remaining_lines), media_type="application/x-ndjson"
        )

    return handle_streaming if inspect.isasyncgenfunction(handler) else handle_unary


async def _stream_lines(first_line: str, remaining_lines: AsyncGenerator[str]) -> AsyncIterator[str]:
    """Yield the lines, and an error as the last line, since the HTTP status has already been sent."""
    async with contextlib.aclosing(remaining_lines):
        try:
            yield first_line
            async for line in remaining_lines:
                yield line
        except KibitzError as error:
            yield f'{{"error": {to_json(encode_error(error))}}}\n'


async def _handle_unknown_route(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code = "NOT_FOUND" if error.status_code == 404 else "UNIMPLEMENTED"
    routes = ", ".join(f"{route.http_method} {route.path.replace(':path', '')}" for route in ROUTES.values())
    response = _build_json_response(
        encode_error(RemoteError(code, f"{error.detail}; the routes are {routes}")), error.status_code
    )
    response.headers.update(error.headers or {})
    return response


def _parse_decide_request(document: Any) -> advisor_pb2.DecideRequest:
    return to_message(document, advisor_pb2.DecideRequest)


def create_json_batch_handler(advisor_handlers: AdvisorHandlers) -> Handler:
    """Return a BatchDecide handler that parses requests separately, so that an invalid one fails alone."""

    async def handle_batch(document: Any, context: RequestContext) -> JsonText:
        items = get_batch_items(document)
        is_review = all(isinstance(item, dict) and item.get("review") is True for item in items)
        messages = (convert_or_error(_parse_decide_request, item) for item in items)
        texts = map(
            format_result, await advisor_handlers.decide_items(messages, len(items), is_review, context)
        )
        return JsonText(f'{{"results": [{", ".join(await collect_in_time_slices(context.tenant, texts))}]}}')

    return handle_batch


def add_routes(
    app: FastAPI, handlers: Mapping[str, Handler], interceptor: Interceptor, authenticator: Authenticator
) -> None:
    """Add ROUTES to `app`, each with the handler of its RPC method."""
    middleware = HttpMiddleware(
        "http", functools.partial(_reject_browser_requests, authenticator=authenticator), interceptor
    )
    for method, (http_method, path, read_request) in ROUTES.items():
        app.add_route(
            path, create_endpoint(method, read_request, handlers[method], middleware), [http_method]
        )
    app.add_exception_handler(HTTPException, _handle_unknown_route)


def add_metrics_route(app: FastAPI, authenticator: Authenticator) -> None:
    """Add /metrics, for a server with no ops port. It needs the admin scope, as labels name tenants."""

    async def handle_metrics(request: Request) -> Response:
        try:
            _reject_browser_requests(request.headers, authenticator)
            authenticator.authorize_scope(parse_bearer_token(request.headers), Scope.ADMIN)
        except KibitzError as error:
            return build_error_response(error)
        return await get_metrics()

    app.add_route("/metrics", handle_metrics)
