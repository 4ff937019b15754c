"""Runs the `kibitz` command and its servers as child processes."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import grpc
import httpx
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support.fork_server import ForkedProcess, can_fork
from tests.support.waiting import TEST_TIMEOUT_SECONDS, wait_until
from tools.local_cluster.process import read_resident_memory_mb
from tools.local_cluster.services import Service

KIBITZ_EXECUTABLE = str(Path(sys.executable).with_name("kibitz"))
KAFKA_PASSWORD = "a-password-for-the-tests"


def run_kibitz(*arguments, stdin="", env=None, cwd=None):
    """Run `kibitz` with `env` added to this process's environment, and return the CompletedProcess."""
    return subprocess.run(
        [KIBITZ_EXECUTABLE, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | {"COLUMNS": "200"} | (env or {}),
        cwd=cwd,
    )


def run_command(*command, **options):
    """Run `command`, assert that it succeeds, and return its stdout. `options` go to subprocess.run."""
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def make_startup_script_environment(script, directory, *import_paths):
    """Return variables that make each Python process run `script` first, with `import_paths` on sys.path."""
    script_directory = directory / "startup"
    script_directory.mkdir()
    (script_directory / "sitecustomize.py").write_text(script)
    return {"PYTHONPATH": os.pathsep.join(map(str, (script_directory, *import_paths)))}


class ForkedService(Service):
    """A Service that the fork server starts."""

    def start(self):
        with self.log_path.open("ab") as log_file:
            arguments = self._command[self._command.index("service") :]
            self._process = ForkedProcess(arguments, env=os.environ | self._environment, stderr=log_file)


class Server:
    """Runs `kibitz serve`, or `kibitz service <service>`, on free ports with a temporary data directory."""

    def __init__(self, *arguments, env=None, program=None, cwd=None, service=None):
        """Without `program`, the fork server starts the process if `env` allows it."""
        subcommand = ("service", service, "--ops-port", "0") if service else ("serve",)
        arguments = [*subcommand, "--grpc-port", "0", "--http-port", "0", *map(str, arguments)]
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.data_dir = Path(self._temporary_directory.name)
        environment = os.environ | {"KIBITZ_DATA_DIR": str(self.data_dir)} | (env or {})
        options = {"stderr": subprocess.PIPE, "env": environment, "cwd": cwd}
        if program is None and can_fork(env or {}):
            self.process = ForkedProcess(arguments, **options)
        else:
            self.process = subprocess.Popen([program or KIBITZ_EXECUTABLE, *arguments], text=True, **options)
        self.log_lines, self.http = [], httpx.Client(timeout=TEST_TIMEOUT_SECONDS, trust_env=False)
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()

    def _read_log(self):
        for line in self.process.stderr:
            self.log_lines.append(line)

    @property
    def log_records(self):
        return [json.loads(line) for line in self.log_lines]

    def wait_for_log(self, message):
        """Return the first log record with `message`. Fails if the process exits without logging one."""

        def find_records():
            is_running = self._log_reader.is_alive()
            matches = [record for record in self.log_records if record["message"] == message]
            assert matches or is_running, "".join(self.log_lines)
            return matches

        return wait_until(find_records)[0]

    def wait_until_listening(self):
        """Set `grpc_target`, `ops_url` and the base URL of `http` from the start-up log. Returns self."""
        record = self.wait_for_log("warming up")
        self.grpc_target, self.http.base_url, self.ops_url = record["grpc"], record["http"], record.get("ops")
        return self

    def wait_until_ready(self):
        self.wait_until_listening().wait_for_log("ready")
        return self

    def wait_for_exit(self):
        """Return the exit status, after the whole log has been read."""
        exit_status = self.process.wait()
        self._log_reader.join()
        return exit_status

    def get_health_status(self):
        """Return the gRPC health status name and the HTTP status code of /readyz."""
        with grpc.insecure_channel(self.grpc_target) as channel:
            response = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        return response.ServingStatus.Name(response.status), self.http.get("/readyz").status_code

    def get_memory_mb(self):
        return read_resident_memory_mb(self.process.pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()
        self.wait_for_exit()
        self.process.stderr.close()
        self._temporary_directory.cleanup()
