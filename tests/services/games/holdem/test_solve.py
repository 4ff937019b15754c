"""`kibitz solve`."""

import json

import pytest

from tests.support.holdem_spots import SPOT_JSON
from tests.support.in_process_cli import invoke_kibitz


@pytest.fixture
def spot_path(tmp_path):
    path = tmp_path / "spot.json"
    path.write_text(json.dumps(SPOT_JSON))
    return path


def test_solve_prints_json(spot_path):
    output = json.loads(invoke_kibitz("solve", spot_path, "--exploitability", 0.01, "--json").stdout)
    assert output["oopValue"] == pytest.approx(75, abs=0.02)
    assert output["exploitabilityPercent"] <= 0.01
    assert output["converged"]
    assert {"iterations", "cpuSeconds", "ipValue"} <= output.keys()


def test_solve_prints_strategy_of_node(spot_path):
    result = invoke_kibitz("solve", spot_path, "--exploitability", 0.01, "--json", "--node", "/b100")
    strategy = json.loads(result.stdout)["strategy"]
    assert (strategy["player"], strategy["actions"]) == ("IP", ["f", "c"])
    assert strategy["hands"]["QsQh"]["probabilities"] == pytest.approx([0.5, 0.5], abs=0.01)


def test_solve_reports_iteration_limit(spot_path):
    result = invoke_kibitz("solve", spot_path, "--exploitability", 0, "--max-iterations", 2, "--json")
    output = json.loads(result.stdout)
    assert (output["iterations"], output["converged"]) == (2, False)
    assert "--max-iterations 2" in result.stderr


def test_solve_prints_chart(spot_path):
    lines = invoke_kibitz("solve", spot_path, "--exploitability", 0.01).stdout.splitlines()
    names, bars = [line.split() for line in lines[2:28:2]], [line.split() for line in lines[3:28:2]]
    assert len({name for row in names for name in row}) == 169
    assert (names[0][:2], names[1][:2], names[12][12]) == (["AA", "AKs"], ["AKo", "KK"], "22")
    assert (bars[0], bars[1], set(bars[3][0])) == (["11111"], [], {"x", "1"})
    assert lines[30].split() == ["1", "bet", "100", "75.0%"]


def test_solve_shows_progress_on_a_terminal(spot_path, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    result = invoke_kibitz("solve", spot_path, "--json")
    assert f"iteration {json.loads(result.stdout)['iterations']}:" in result.stderr


@pytest.mark.parametrize("arguments", [("--node", "/b7"), ("--exploitability", "nan")])
def test_solve_rejects_invalid_option(spot_path, arguments):
    result = invoke_kibitz("solve", spot_path, *arguments)
    assert result.exit_code == 2
    assert arguments[0] in result.stderr
