"""The placement rules, and the fallback from a Triton runtime whose calls the test makes fail."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from kibitz.errors import KibitzError, UnavailableError
from kibitz.games.registry import GAMES
from kibitz.models.architecture import Architecture
from kibitz.models.registry import get_signatures
from kibitz_services.runtime.placement_settings import PlacementSettings
from kibitz_services.runtime.settings import load_settings
from kibitz_services.search import placement
from kibitz_services.search.placement import HybridRuntime, is_placed_locally


@pytest.mark.parametrize(
    ("game_name", "network", "size_mb", "settings", "expected_local"),
    [
        ("doudizhu", "policy", 16, {}, True),
        ("doudizhu", "policy", 17, {}, False),
        ("doudizhu", "policy", 3, {"max_local_mb": 2}, False),
        ("doudizhu", "search_policy", 3, {"max_local_mb": 2}, True),
        ("doudizhu", "search_policy", 1, {"networks": {"*": "triton"}}, False),
        ("doudizhu", "policy", 1, {"networks": {"holdem/*": "triton"}}, True),
        ("go", "board", 0.1, {}, False),
        ("go", "board", 100, {"networks": {"go/board": "local", "*": "triton"}}, True),
    ],
)
def test_placement_follows_settings_then_size(game_name, network, size_mb, settings, expected_local):
    signature = get_signatures(GAMES[game_name], Architecture())[network.removeprefix("search_")]
    is_local = is_placed_locally(PlacementSettings(**settings), game_name, network, signature, size_mb * 1e6)
    assert is_local == expected_local


@pytest.mark.parametrize("networks", ['{"policy": "triton"}', '{"go/*": "gpu"}'])
def test_invalid_placement_is_rejected(monkeypatch, networks):
    monkeypatch.setenv("KIBITZ_PLACEMENT__NETWORKS", networks)
    with pytest.raises(KibitzError, match=r"placement\.networks"):
        load_settings()


class StubTritonRuntime:
    """Records each timeout. While `is_down`, a background call never ends and any other call fails."""

    def __init__(self):
        self.is_down, self.timeouts, self.calls, self.remaining_seconds = False, [], [], 1.0

    def run(self, network, inputs, timeout_seconds):
        self.timeouts.append(timeout_seconds)
        if self.is_down:
            raise UnavailableError("injected")
        return "triton"

    def start_call(self, _):
        def get_result(timeout_seconds):
            self.timeouts.append(timeout_seconds)
            return Future.result(call, 0)

        self.calls.append(call := Future())
        call.result = get_result
        if not self.is_down:
            call.set_result("triton")
        return call


@pytest.fixture
def stub(monkeypatch):
    stub = StubTritonRuntime()
    monkeypatch.setattr(placement, "start_in_background", stub.start_call)
    monkeypatch.setattr(placement, "get_remaining_step_seconds", lambda: stub.remaining_seconds)
    return stub


@pytest.fixture
def runtime(stub):
    return HybridRuntime(SimpleNamespace(run=lambda *_: "local"), stub, {"small", "large"}, {"small"})


@pytest.mark.parametrize(
    ("network", "remaining_seconds", "expected_timeout"),
    [("large", 0.2, 0.2), ("small", 0.2, 0.1), ("small", 0.015, 0.01), ("small", 0.004, 0.004)],
)
def test_triton_timeout_leaves_time_for_a_fallback(
    stub, runtime, network, remaining_seconds, expected_timeout
):
    stub.remaining_seconds = remaining_seconds
    assert (runtime.run(network, {}), runtime.run("other", {})) == ("triton", "local")
    assert stub.timeouts == [expected_timeout]


def test_network_runs_locally_until_a_probe_succeeds(stub, runtime):
    stub.is_down = True
    assert [runtime.run("small", {}) for _ in range(3)] == ["local"] * 3
    stub.calls[0].set_exception(UnavailableError("injected"))
    assert runtime.run("small", {}) == "local"
    assert (len(stub.timeouts), len(stub.calls)) == (1, 2)
    stub.is_down = False
    stub.calls[1].set_result("triton")
    assert runtime.run("small", {}) == "triton"


@pytest.mark.parametrize(("network", "remaining_seconds"), [("large", 1), ("small", 0)])
def test_failure_is_raised_without_a_fallback_or_time_for_it(stub, runtime, network, remaining_seconds):
    stub.is_down, stub.remaining_seconds = True, remaining_seconds
    with pytest.raises(UnavailableError):
        runtime.run(network, {})
