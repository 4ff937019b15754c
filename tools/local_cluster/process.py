"""A server process that can be started, killed, suspended and restarted."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

HOST = "127.0.0.1"
START_TIMEOUT_SECONDS, STOP_TIMEOUT_SECONDS = 600, 90
# Below the ephemeral range, so that no outgoing connection takes the port of a server that is restarting.
PORT_RANGE, PORTS_PER_BLOCK = range(20_000, 32_000), 200

_opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _reserve_ports() -> Iterator[int]:
    """Yield ports that no other process running this function yields.

    A block of ports is reserved until the process exits, by binding a UDP socket to its first port.
    """
    with contextlib.ExitStack() as reservations:
        for first_port in PORT_RANGE[::PORTS_PER_BLOCK]:
            reservation = reservations.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            try:
                reservation.bind((HOST, first_port))
            except OSError:
                continue
            yield from range(first_port, first_port + PORTS_PER_BLOCK)


_reserved_ports = _reserve_ports()


def allocate_port() -> int:
    """Return a free TCP port, different on each call."""
    return next(port for port in _reserved_ports if not is_listening(port))


def http_get(port: int, path: str) -> str | None:
    """Return the body of a successful GET of `path` on HOST:`port`, or None."""
    try:
        with _opener_without_proxy.open(f"http://{HOST}:{port}{path}", timeout=10) as response:
            return str(response.read().decode())
    except OSError:
        return None


@contextlib.contextmanager
def create_shared_directory() -> Iterator[Path]:
    """Yield a temporary directory that other users can enter. Under root, PostgreSQL runs as `postgres`."""
    with tempfile.TemporaryDirectory(prefix="kibitz-") as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)


def read_resident_memory_mb(pid: int) -> float:
    page_count = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return page_count * os.sysconf("SC_PAGE_SIZE") / 1e6


def _list_process_tree(pid: int) -> list[int]:
    """Return `pid` and its descendants. The children of PostgreSQL and torchrun leave the process group."""
    child_pids = []
    with contextlib.suppress(OSError):
        for children_path in Path(f"/proc/{pid}/task").glob("*/children"):
            child_pids += children_path.read_text().split()
    return [pid, *(descendant for child in child_pids for descendant in _list_process_tree(int(child)))]


def read_cpu_seconds(root_pid: int) -> float:
    """Return the user and system time of a process and its running descendants."""
    ticks = 0
    for pid in _list_process_tree(root_pid):
        with contextlib.suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[11:13]))
    return ticks / os.sysconf("SC_CLK_TCK")


class Process:
    """Runs `command` with `environment` added to `base_environment`, and appends its output to `log_path`."""

    def __init__(
        self,
        log_path: Path,
        command: Sequence[object],
        is_ready: Callable[[], object],
        environment: Mapping[str, str] | None = None,
        user: str | int | None = None,
        stop_signal: int = signal.SIGTERM,
        base_environment: Mapping[str, str] = os.environ,
    ) -> None:
        self.log_path, self._command, self._is_ready = log_path, list(map(str, command)), is_ready
        self._base_environment, self._environment = base_environment, dict(environment or {})
        self._user, self._stop_signal = user, stop_signal
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    def start(self) -> None:
        with self.log_path.open("ab") as log_file:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                env={**self._base_environment, **self._environment},
                cwd="/",
                user=self._user,
                group=self._user,
                extra_groups=None if self._user is None else (),
                process_group=0,  # Ctrl-C reaches only the parent, which stops its children in order
            )

    def wait_until_ready(self) -> None:
        """Raise RuntimeError if the process exits, or is not ready within START_TIMEOUT_SECONDS."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self._is_ready():
            if not self.is_running or time.monotonic() > deadline:
                log_tail = self.log_path.read_text(errors="replace")[-3000:]
                raise RuntimeError(f"{self.log_path.stem} did not start:\n{log_tail}")
            time.sleep(0.1)

    def _signal_process_tree(self, signal_number: int) -> None:
        for pid in _list_process_tree(self.pid) if self.is_running else ():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal_number)

    def suspend(self) -> None:
        self._signal_process_tree(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_process_tree(signal.SIGCONT)

    def kill(self) -> None:
        self._signal_process_tree(signal.SIGKILL)
        if self._process:
            self._process.wait()

    def stop(self) -> int | None:
        """Send the stop signal, kill the process after STOP_TIMEOUT_SECONDS, and return its exit status."""
        if self._process and self.is_running:
            self.resume()
            self._process.send_signal(self._stop_signal)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_TIMEOUT_SECONDS)
        self.kill()
        return self._process.returncode if self._process else None

    def get_cpu_seconds(self) -> float:
        return read_cpu_seconds(self.pid)

    def count_open_files(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def get_memory_mb(self) -> float:
        return read_resident_memory_mb(self.pid)
