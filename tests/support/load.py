"""Runs the simulator in a background thread during a test."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from kibitz import AsyncClient
from kibitz_services.simulator import Simulation, SimulationConfig
from tests.support.waiting import TEST_TIMEOUT_SECONDS, wait_until
from tools.local_cluster.process import START_TIMEOUT_SECONDS

MAX_DURATION_SECONDS = 1800


class BackgroundLoad:
    """Plays games from the start of the `with` block. Its exit waits until the last games are recorded."""

    def __init__(self, target, timeout_seconds=15, client_options=None, client_type=AsyncClient, **config):
        """`timeout_seconds` is each call's deadline, and `config` has fields of SimulationConfig."""
        self._target, self._client_options = target, {"timeout": timeout_seconds} | (client_options or {})
        self._client_type = client_type
        self.acknowledged_game_ids, self._simulation, self._executor = [], None, ThreadPoolExecutor(1)
        # A record is retried for as long as a test would wait for Kafka to start and then to accept it.
        self._config = SimulationConfig(
            duration_seconds=MAX_DURATION_SECONDS,
            retry_timeout_seconds=START_TIMEOUT_SECONDS + TEST_TIMEOUT_SECONDS,
            **config,
        )

    async def _run_simulation(self):
        async with self._client_type(self._target, **self._client_options) as client:
            self._simulation = Simulation(client, self._config, self.acknowledged_game_ids.append)
            await self._simulation.run()

    @property
    def stats(self):
        if self._future.done():
            self._future.result()  # raises the error that ended the simulation, such as an illegal move
        return self._simulation.stats

    def wait_for_increase(self, get_count, increment=1):
        """Wait until `get_count(stats)` has grown by `increment`."""
        initial_count = get_count(self.stats)
        wait_until(lambda: get_count(self.stats) >= initial_count + increment, 0.05)

    def __enter__(self):
        self._future = self._executor.submit(asyncio.run, self._run_simulation())
        wait_until(lambda: self._simulation or self._future.done() and self._future.result())
        return self

    def stop(self):
        self._simulation.stop()
        with self._executor:
            self._future.result()

    def __exit__(self, *_):
        self.stop()
