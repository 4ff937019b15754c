"""Request parsing and thread offloading for the console's handlers."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from google.protobuf.message import Message
from pydantic import ValidationError

from kibitz.errors import InvalidRequestError, format_validation_error
from kibitz.wire.proto_json import MAX_ERROR_REASON_LENGTH
from kibitz_services.games.console import ConsoleRequest
from kibitz_services.runtime.permits import run_with_permit
from kibitz_services.runtime.rpc.context import RequestContext

ApiCaller = Callable[[str, Message, RequestContext], Awaitable[Any]]
"""Calls a public API method with the key of a console request, subject to that key's scopes and quotas."""

# A separate pool, so that a long replay blocks neither the event loop nor the API's database calls.
_EXECUTOR = ThreadPoolExecutor(3, "console")
_TENANT_LOCKS = defaultdict[str, asyncio.Lock](asyncio.Lock)


async def run_in_thread[*Ts, T](function: Callable[[*Ts], T], *arguments: *Ts) -> T:
    return await asyncio.get_running_loop().run_in_executor(_EXECUTOR, function, *arguments)


async def run_in_thread_with_tenant_lock[*Ts, T](
    tenant: str, function: Callable[[*Ts], T], *arguments: *Ts
) -> T:
    """Run a slow `function` in a thread, one at a time per tenant, so that no tenant exhausts the pool."""
    return await run_with_permit(_TENANT_LOCKS[tenant], lambda: run_in_thread(function, *arguments))


def parse_request[R: ConsoleRequest](request_type: type[R], document: Any) -> R:
    """Validate the JSON `document`, or raise InvalidRequestError."""
    try:
        return request_type.model_validate(document)
    except ValidationError as error:
        reason = format_validation_error(error)[:MAX_ERROR_REASON_LENGTH]
        raise InvalidRequestError("request", reason.encode("ascii", "backslashreplace").decode()) from None
