"""The timeouts and backoff of `TritonClient`, against a stub of Triton's own client."""

import math
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from kibitz.adapters import triton
from kibitz.adapters.grpc_channels import Endpoint
from kibitz.errors import UnavailableError
from tests.support.clock import ManualClock


class StubTriton:
    """Records the timeout of each inference, and fails it with `status` unless that is None."""

    def __init__(self):
        self.timeouts, self.status, self.clock = [], None, ManualClock()

    def infer(self, *_, client_timeout, headers):
        self.timeouts.append(client_timeout)
        if self.status:
            raise InferenceServerException("injected", str(self.status))


@pytest.fixture
def stub(monkeypatch):
    stub = StubTriton()
    monkeypatch.setattr(triton, "InferenceServerClient", lambda *_, **__: stub)
    monkeypatch.setattr(triton, "time", SimpleNamespace(monotonic=stub.clock))
    return stub


@pytest.fixture
def client(stub):
    return triton.TritonClient(Endpoint("127.0.0.1:0"))


def try_inference(client, model_name="model", timeout_seconds=math.inf):
    """Return whether one inference succeeds."""
    try:
        client.infer(model_name, {"views": np.zeros((1, 1), np.uint8)}, (), timeout_seconds)
    except UnavailableError:
        return False
    return True


@pytest.mark.parametrize(
    ("remaining_seconds", "expected_timeout"), [(0.02, 0.02), (-1, 0.001), (40, 2), (math.inf, 2)]
)
def test_inference_timeout_follows_deadline_within_bounds(stub, client, remaining_seconds, expected_timeout):
    assert try_inference(client, timeout_seconds=remaining_seconds)
    assert stub.timeouts == [expected_timeout]


def test_short_timeouts_are_logged_only_when_sustained_and_start_no_backoff(stub, client, caplog):
    stub.status = grpc.StatusCode.DEADLINE_EXCEEDED
    for expected_log_count in (0, 0, 0, 1, 1):
        assert not try_inference(client, timeout_seconds=0.5)
        assert len(caplog.records) == expected_log_count
    stub.status = None
    assert try_inference(client)


@pytest.mark.parametrize(
    ("status", "other_model_succeeds"),
    [(grpc.StatusCode.DEADLINE_EXCEEDED, False), (grpc.StatusCode.NOT_FOUND, True)],
    ids=["full_timeout", "model_error"],
)
def test_failure_starts_backoff(stub, client, status, other_model_succeeds):
    stub.status = status
    assert not try_inference(client)
    stub.status = None
    assert (try_inference(client), try_inference(client, "other")) == (False, other_model_succeeds)
    stub.clock.now += triton.FAILURE_BACKOFF_SECONDS
    assert try_inference(client)
