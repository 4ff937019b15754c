"""The helpers of the tests and benchmarks must not block on a child process's pipes."""

import json

import pytest

from benchmarks import timing
from tests.support import go_positions
from tests.support.waiting import wait_until


def write_script(path, commands):
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)
    return str(path)


def test_gtp_command_fails_if_gnugo_exits(tmp_path, monkeypatch):
    executable = write_script(tmp_path / "gnugo", "read command")
    monkeypatch.setattr(go_positions.shutil, "which", lambda _: executable)
    with go_positions.start_gnugo() as send_command, pytest.raises(AssertionError, match="genmove"):
        send_command("genmove b")


def test_benchmark_server_can_log_more_than_pipe_capacity(tmp_path, monkeypatch):
    ready_record, marker_path = json.dumps({"message": "ready", "grpc": "", "http": ""}), tmp_path / "logged"
    commands = f"echo '{ready_record}' >&2; seq 200000 >&2; touch '{marker_path}'; exec sleep 600"
    monkeypatch.setattr(timing, "KIBITZ_EXECUTABLE", write_script(tmp_path / "kibitz", commands))
    with timing.run_server():
        wait_until(marker_path.exists)
