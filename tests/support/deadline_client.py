"""A client whose deadline for Decide is reliable on an overloaded machine."""

import asyncio
from pathlib import Path

from kibitz import AsyncClient, RemoteError
from tests.support.waiting import TEST_TIMEOUT_SECONDS

TICK_SECONDS = 0.05


def _is_runnable_or_in_disk_wait(pid):
    """Return whether the main thread of `pid` is runnable (state R) or waits for the disk (state D)."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] in "RD"


class DeadlineClient(AsyncClient):
    """The `timeout` of a Decide excludes the time in which this process or `server` waits for a CPU or disk.

    It includes the CPU time of the Process `server`, and the time in which `server` waits for anything else.
    Other calls have a gRPC deadline of `timeout`.
    """

    def __init__(self, target, *, timeout, server):
        super().__init__(target, timeout=timeout)
        self._decide_client = AsyncClient(target, timeout=TEST_TIMEOUT_SECONDS)
        self._decide_timeout_seconds, self._server = timeout, server

    async def decide(self, request):
        call = asyncio.create_task(self._decide_client.decide(request))
        idle_seconds, initial_cpu_seconds = 0, None
        # However late a tick ends, it counts as TICK_SECONDS.
        while not (await asyncio.wait([call], timeout=TICK_SECONDS))[0]:
            cpu_seconds = self._server.get_cpu_seconds()
            initial_cpu_seconds = initial_cpu_seconds or cpu_seconds
            idle_seconds += 0 if _is_runnable_or_in_disk_wait(self._server.pid) else TICK_SECONDS
            if idle_seconds + cpu_seconds - initial_cpu_seconds >= self._decide_timeout_seconds:
                call.cancel()
                raise RemoteError("DEADLINE_EXCEEDED", f"no answer within {self._decide_timeout_seconds} s")
        return call.result()

    async def close(self):
        await self._decide_client.close()
        await super().close()
