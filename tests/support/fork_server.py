"""Starts the `kibitz` command by forking a process that has imported it, which saves most of a start-up.

The install and image tests start each service with the real executable.
"""

import multiprocessing
import os
import subprocess
import sys
from multiprocessing.connection import Connection

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["__main__", "tests.support.preload"])


def can_fork(added_environment):
    """Return whether a fork can apply `added_environment`, which Python and numba would read too early."""
    return not any(name.startswith(("PYTHON", "NUMBA_", "KIBITZ_KERNELS")) for name in added_environment)


def _run_command(arguments, environment, cwd, error_output):
    from kibitz_services.cli.app import main

    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    with error_output:
        os.dup2(error_output.fileno(), 2)
    sys.argv, sys.stderr = ["kibitz", *arguments], os.fdopen(2, "w", buffering=1, closefd=False)
    main()


class ForkedProcess:
    """Runs `kibitz <arguments>`, with the interface of subprocess.Popen. `stderr` is a file or PIPE.

    The process cannot start workers or trainers of its own.
    """

    def __init__(self, arguments, *, env, stderr, cwd=None):
        if stderr == subprocess.PIPE:
            read_descriptor, write_descriptor = os.pipe()
            self.stderr = os.fdopen(read_descriptor)
        else:
            write_descriptor = os.dup(stderr.fileno())
        with Connection(write_descriptor) as error_output:  # pickling it passes the descriptor to the child
            options = (arguments, dict(env), cwd or os.getcwd(), error_output)
            self._process = _CONTEXT.Process(target=_run_command, args=options, daemon=True)
            self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("kibitz", timeout)
        return self.returncode

    def send_signal(self, signal_number):
        if self.returncode is None:
            os.kill(self.pid, signal_number)
