"""Decides which of a model's networks run in the search process, and which on Triton."""

import functools
from collections.abc import Collection
from concurrent.futures import Future
from fnmatch import fnmatchcase

import numpy as np

from kibitz.adapters.triton import RPC_TIMEOUT_SECONDS, TritonRuntime
from kibitz.adapters.triton_shapes import is_convolutional
from kibitz.advisor.pipelining import get_remaining_step_seconds, offload_blocking_call, start_in_background
from kibitz.arrays import Floats
from kibitz.errors import UnavailableError
from kibitz.models.card_model import SEARCH_PREFIX, Runtime
from kibitz.models.family import Signature
from kibitz_services.runtime.observability import metrics
from kibitz_services.runtime.placement_settings import PlacementSettings

BYTES_PER_MB = 1e6
# A Triton call that has a local fallback may use this fraction of the remaining time, or the minimum.
TRITON_TIMEOUT_FRACTION, MIN_TRITON_TIMEOUT_SECONDS = 0.5, 0.01

_SUCCESSFUL_CALLS, _FALLBACK_CALLS, _FAILED_CALLS = map(
    metrics.TRITON_CALLS.labels, ("ok", "fallback", "failed")
)


def is_placed_locally(
    settings: PlacementSettings, game_name: str, network: str, signature: Signature, file_size: int
) -> bool:
    """Return whether `network`, whose smallest file has `file_size` bytes, runs in the search process."""
    for pattern, location in settings.networks.items():
        if fnmatchcase(f"{game_name}/{network}", pattern):
            return location == "local"
    is_small = file_size <= settings.max_local_mb * BYTES_PER_MB and not is_convolutional(signature)
    return is_small or network.startswith(SEARCH_PREFIX)


class HybridRuntime:
    """A `Runtime` that runs `triton_networks` on Triton, and the other networks on `local_runtime`.

    After a failed Triton call, the `fallback_networks` run locally until a probe in the background succeeds.
    """

    def __init__(
        self,
        local_runtime: Runtime,
        triton_runtime: TritonRuntime,
        triton_networks: Collection[str],
        fallback_networks: Collection[str],
    ) -> None:
        self._local_runtime, self._triton_runtime = local_runtime, triton_runtime
        self._triton_networks, self._fallback_networks = triton_networks, fallback_networks
        self._probes: dict[str, Future[list[Floats]]] = {}  # the latest of each network

    def run(self, network: str, inputs: dict[str, np.ndarray]) -> list[Floats]:
        if network not in self._triton_networks:
            return self._local_runtime.run(network, inputs)
        has_fallback = network in self._fallback_networks
        try:
            outputs = (self._run_with_fallback_timeout if has_fallback else self._run_with_step_deadline)(
                network, inputs
            )
        except UnavailableError:
            if not has_fallback or get_remaining_step_seconds() <= 0:
                _FAILED_CALLS.inc()
                raise
            _FALLBACK_CALLS.inc()
            return self._local_runtime.run(network, inputs)
        _SUCCESSFUL_CALLS.inc()
        return outputs

    def _run_with_step_deadline(self, network: str, inputs: dict[str, np.ndarray]) -> list[Floats]:
        timeout_seconds = get_remaining_step_seconds()
        return offload_blocking_call(lambda: self._triton_runtime.run(network, inputs, timeout_seconds))

    def _run_with_fallback_timeout(self, network: str, inputs: dict[str, np.ndarray]) -> list[Floats]:
        """A call that is too slow continues as the probe."""
        run_on_triton = functools.partial(self._triton_runtime.run, network, inputs)
        if (probe := self._probes.get(network)) and (not probe.done() or probe.exception()):
            if probe.done():
                self._probes[network] = start_in_background(run_on_triton)
            raise UnavailableError(f"Triton has not run {network!r} since its last failure")
        remaining_seconds = get_remaining_step_seconds()
        timeout_seconds = max(TRITON_TIMEOUT_FRACTION * remaining_seconds, MIN_TRITON_TIMEOUT_SECONDS)
        timeout_seconds = min(timeout_seconds, remaining_seconds, RPC_TIMEOUT_SECONDS)
        call = start_in_background(run_on_triton)
        try:
            return offload_blocking_call(lambda: call.result(timeout_seconds))
        except (TimeoutError, UnavailableError) as error:
            self._probes[network] = call
            raise UnavailableError(
                f"Triton did not run {network!r} within {timeout_seconds:.3f} s"
            ) from error
