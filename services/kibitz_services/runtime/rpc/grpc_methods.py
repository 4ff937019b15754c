"""Serves handlers as the methods of a gRPC service."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc_status import rpc_status

from kibitz.errors import InvalidRequestError, KibitzError
from kibitz.wire.status import encode_error
from kibitz_services.runtime.rpc.context import (
    READ_TIMEOUT_SECONDS,
    Handler,
    Interceptor,
    RequestContext,
)
from kibitz_services.runtime.rpc.limiter import BYTES_PER_PERMIT
from kibitz_services.runtime.rpc.read_timeout import ReadTimeout

_LATENCY_CRITICAL_METHODS = ("Decide", "Think")  # `Think` is the search service's method


def _parse_message[M: Message](content: bytes, message_type: type[M]) -> M:
    try:
        return message_type.FromString(content)
    except DecodeError:
        raise InvalidRequestError("request", f"is not a well-formed {message_type.__name__}") from None


class MessageStream[M: Message]:
    """The request that the handler of a bidirectional RPC receives."""

    def __init__(self, rpc: grpc.aio.ServicerContext[Any, Any], request_type: type[M]) -> None:
        self._rpc, self._request_type, self._write_lock = rpc, request_type, asyncio.Lock()

    async def read_message(self) -> tuple[M, int] | None:
        """Return the next message and its size in bytes, or None once the client has sent its last."""
        content = await self._rpc.read()
        if not isinstance(content, bytes):
            return None
        return _parse_message(content, self._request_type), len(content)

    async def write_message(self, message: Message) -> None:
        """Send `message`. Several tasks may call it at once."""
        async with self._write_lock:
            await self._rpc.write(message.SerializeToString())


def _parse_request(content: object, request_type: type[Message], context: RequestContext) -> Message:
    """Acquire the permits for the size of `content`, and parse it."""
    if not isinstance(content, bytes):
        raise InvalidRequestError("request", "is missing; the call ended without a message")
    if len(content) > BYTES_PER_PERMIT:
        context.acquire_permits(len(content) // BYTES_PER_PERMIT)
    return _parse_message(content, request_type)


def _create_method_handler(
    descriptor: MethodDescriptor, handler: Handler, interceptor: Interceptor
) -> grpc.RpcMethodHandler[bytes, bytes]:
    method_name, request_type = descriptor.name, GetMessageClass(descriptor.input_type)
    is_bidirectional = descriptor.client_streaming
    is_streaming = descriptor.server_streaming and not is_bidirectional
    # An explicit write keeps the call's permits until the client has read it, at the cost of a second send.
    uses_explicit_write = method_name not in _LATENCY_CRITICAL_METHODS

    # `handle_rpc` parses the bytes itself, as gRPC would report a malformed message as INTERNAL.
    # It reads the request itself, as gRPC would buffer a unary one before authentication, with no timeout.
    async def handle_rpc(_: object, rpc: grpc.aio.ServicerContext[Any, Any]) -> Any:
        headers = dict(rpc.invocation_metadata() or ())
        try:
            with RequestContext(method_name, "grpc", headers, rpc.time_remaining()) as context:
                context.is_streaming = is_streaming
                interceptor(context)
                if is_bidirectional:
                    return await handler(MessageStream(rpc, request_type), context)
                with ReadTimeout(READ_TIMEOUT_SECONDS):
                    content = await rpc.read()
                request = _parse_request(content, request_type, context)
                if not is_streaming:
                    content = (await handler(request, context)).SerializeToString()
                    return await rpc.write(content) if uses_explicit_write else content
                async with contextlib.aclosing(handler(request, context)) as responses:
                    async for response in responses:
                        await rpc.write(response.SerializeToString())
        except KibitzError as error:
            status = rpc_status.to_status(encode_error(error))
            await rpc.abort(status.code, status.details, status.trailing_metadata)

    if uses_explicit_write:
        return grpc.stream_stream_rpc_method_handler(handle_rpc)
    return grpc.stream_unary_rpc_method_handler(handle_rpc)


def add_methods(
    server: grpc.aio.Server,
    service: ServiceDescriptor,
    handlers: Mapping[str, Handler],
    interceptor: Interceptor,
) -> None:
    """Register each method of `service` on `server`, with the handler of the same name."""
    method_handlers = {
        method.name: _create_method_handler(method, handlers[method.name], interceptor)
        for method in service.methods
    }
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.full_name, method_handlers)]
    )
