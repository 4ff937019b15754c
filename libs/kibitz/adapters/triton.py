"""A client for Triton Inference Server, and the runtime that runs a model's networks on it."""

import contextlib
import hashlib
import math
import time
from collections.abc import Callable, Iterable, Iterator

import grpc
import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from kibitz.adapters.grpc_channels import Endpoint, build_internal_channel_options
from kibitz.adapters.grpc_recovery import RecoveringClient
from kibitz.adapters.triton_shapes import (
    FixedShape,
    get_board_input_name,
    parse_fixed_shapes,
    run_in_fixed_shapes,
)
from kibitz.arrays import Floats
from kibitz.errors import UnavailableError
from kibitz.failure_logger import FailureLogger
from kibitz.games.registry import GAMES
from kibitz.models.manifest import Manifest
from kibitz.models.registry import get_signatures

TRITON_MODEL_NAME_PREFIX, _ALL_MODELS = "kibitz_", ""
MIN_RPC_TIMEOUT_SECONDS, RPC_TIMEOUT_SECONDS, LOAD_TIMEOUT_SECONDS = 0.001, 2.0, 120.0
FAILURE_BACKOFF_SECONDS = 0.25  # after a failure, inference fails fast for this long


class TritonTimeoutError(UnavailableError):
    """An RPC to Triton exceeded its timeout."""


def _clamp_timeout(seconds: float) -> float:
    return min(max(seconds, MIN_RPC_TIMEOUT_SECONDS), RPC_TIMEOUT_SECONDS)


def get_triton_model_names(manifest: Manifest) -> dict[str, str]:
    """Return the Triton model name of each network. The name has a content hash, to exclude stale copies."""
    digest = hashlib.sha256(repr(sorted(manifest.sha256.items())).encode()).hexdigest()[:8]
    return {
        network: f"{TRITON_MODEL_NAME_PREFIX}{manifest.game}_{manifest.version}_{digest}_{network}"
        for network in get_signatures(GAMES[manifest.game], manifest.architecture)
    }


class TritonClient:
    """A blocking, thread-safe gRPC client. Every failure is raised as UnavailableError."""

    def __init__(self, endpoint: Endpoint, get_traceparent: Callable[[], str] = str) -> None:
        """Each inference calls `get_traceparent` for its trace context."""
        self._get_traceparent = get_traceparent
        options = build_internal_channel_options(watch_health=False) + endpoint.get_tls_options()
        self._client = RecoveringClient(
            endpoint,
            options,
            lambda: InferenceServerClient(endpoint.target, creds=endpoint.credentials, channel_args=options),
        )
        self._failure_logger = FailureLogger("Triton")
        self._backoff_until: dict[str, float] = {}  # by model name, or _ALL_MODELS
        self._consecutive_timeout_seconds = 0.0  # the sum of the timeouts since the last successful inference

    @contextlib.contextmanager
    def _use_client(self) -> Iterator[InferenceServerClient]:
        """Yield the current client, and convert its errors to UnavailableError."""
        try:
            yield self._client.get_client()
        except InferenceServerException as error:
            if error.status() == str(grpc.StatusCode.UNAVAILABLE):
                self._client.record_unavailable()
            is_timeout = error.status() == str(grpc.StatusCode.DEADLINE_EXCEEDED)
            error_type = TritonTimeoutError if is_timeout else UnavailableError
            raise error_type(f"Triton failed: {error.message()}") from None

    def infer(
        self,
        model_name: str,
        inputs: dict[str, np.ndarray],
        output_names: Iterable[str],
        timeout_seconds: float = math.inf,
    ) -> list[Floats]:
        """Run one inference, which times out after `timeout_seconds` or RPC_TIMEOUT_SECONDS."""
        if time.monotonic() < max(self._backoff_until.get(name, 0) for name in (model_name, _ALL_MODELS)):
            raise UnavailableError(f"Triton failed within the last {FAILURE_BACKOFF_SECONDS} s")
        tensors = [
            InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
            for name, array in inputs.items()
        ]
        headers = {"traceparent": traceparent} if (traceparent := self._get_traceparent()) else None
        timeout_seconds = _clamp_timeout(timeout_seconds)
        try:
            with self._use_client() as client:
                result = client.infer(model_name, tensors, client_timeout=timeout_seconds, headers=headers)
        except TritonTimeoutError as error:
            self._record_timeout(timeout_seconds, error)
            raise
        except UnavailableError as error:  # it may affect this model only
            self._backoff_until[model_name] = time.monotonic() + FAILURE_BACKOFF_SECONDS
            self._failure_logger.record_failure(error)
            raise
        self._consecutive_timeout_seconds = 0.0
        self._failure_logger.record_recovery()
        # Copied, as numba would compile every kernel again for a read-only array.
        return [result.as_numpy(name).copy() for name in output_names]

    def _record_timeout(self, timeout_seconds: float, error: TritonTimeoutError) -> None:
        # Only a full timeout starts a backoff, or one tenant's short budgets would disable inference for all.
        if timeout_seconds >= RPC_TIMEOUT_SECONDS:
            self._backoff_until[_ALL_MODELS] = time.monotonic() + FAILURE_BACKOFF_SECONDS
        self._consecutive_timeout_seconds += timeout_seconds
        if self._consecutive_timeout_seconds >= RPC_TIMEOUT_SECONDS:
            self._failure_logger.record_failure(error)

    def list_loaded_models(self, timeout_seconds: float = math.inf) -> set[str]:
        """Return the names of the models that are ready for inference."""
        with self._use_client() as client:
            index = client.get_model_repository_index(client_timeout=_clamp_timeout(timeout_seconds))
        return {model.name for model in index.models if model.state == "READY"}

    def load_model(self, model_name: str) -> None:
        with self._use_client() as client:
            client.load_model(model_name, client_timeout=LOAD_TIMEOUT_SECONDS)

    def unload_model(self, model_name: str) -> None:
        with self._use_client() as client:
            client.unload_model(model_name, client_timeout=LOAD_TIMEOUT_SECONDS)


class TritonRuntime:
    """A thread-safe `Runtime` that runs the networks of `manifest` on Triton.

    A board network uses the fixed shapes that Triton has for the board's size, if it has any.
    """

    def __init__(self, triton: TritonClient, manifest: Manifest) -> None:
        self._triton, self.model_names = triton, get_triton_model_names(manifest)
        self._signatures = get_signatures(GAMES[manifest.game], manifest.architecture)
        self._fixed_shapes: dict[str, list[FixedShape]] = {}  # by network

    def run(
        self, network: str, inputs: dict[str, np.ndarray], timeout_seconds: float = math.inf
    ) -> list[Floats]:
        signature, base_name = self._signatures[network], self.model_names[network]
        deadline = time.monotonic() + timeout_seconds

        def infer(shape: FixedShape | None, inputs: dict[str, np.ndarray]) -> list[Floats]:
            model_name = shape.format_model_name(base_name) if shape else base_name
            remaining_seconds = deadline - time.monotonic()
            return self._triton.infer(model_name, inputs, signature.outputs, remaining_seconds)

        if (board_input_name := get_board_input_name(signature)) is None:
            return infer(None, inputs)
        board_size = inputs[board_input_name].shape[1]
        shapes = [
            shape
            for shape in self._get_fixed_shapes(network, timeout_seconds)
            if shape.board_size == board_size
        ]
        try:
            return run_in_fixed_shapes(infer, shapes, inputs) if shapes else infer(None, inputs)
        except UnavailableError as error:
            if not isinstance(error, TritonTimeoutError):  # Triton may have restarted with other shapes
                self._fixed_shapes.pop(network, None)
            raise

    def _get_fixed_shapes(self, network: str, timeout_seconds: float) -> list[FixedShape]:
        if (shapes := self._fixed_shapes.get(network)) is None:
            base_name, loaded_names = (
                self.model_names[network],
                self._triton.list_loaded_models(timeout_seconds),
            )
            shapes = parse_fixed_shapes(base_name, loaded_names)
            if base_name in loaded_names:  # it is loaded last, so the list is complete
                self._fixed_shapes[network] = shapes
        return shapes
