"""Limits the concurrency of work that cannot be cancelled, such as a function that runs in a thread."""

import asyncio
from collections.abc import Awaitable, Callable


async def run_with_permit[T](
    permit: asyncio.Lock | asyncio.Semaphore, start_work: Callable[[], Awaitable[T]]
) -> T:
    """Await `start_work()`, and hold `permit` until it has finished, even if the caller is cancelled."""

    def release_permit(finished_future: asyncio.Future[T]) -> None:
        permit.release()
        if not finished_future.cancelled():
            finished_future.exception()  # otherwise asyncio logs the error of a cancelled caller's work

    await permit.acquire()
    future = asyncio.ensure_future(start_work())
    future.add_done_callback(release_permit)
    await asyncio.wait([future])  # unlike `await future`, this does not propagate a cancellation
    return future.result()
