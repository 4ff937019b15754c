"""Installs the package as users do, outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from kibitz.games.registry import GAMES
from tests.support import kernel_cache
from tests.support.bytecode import add_bytecode
from tests.support.console_client import play_to_end
from tests.support.doudizhu_positions import EXAMPLE_VIEW_FIELDS
from tests.support.kernel_cache import ROOT
from tests.support.processes import Server, make_startup_script_environment, run_command

UV = (sys.executable, "-m", "uv")
# Keeps a server in its warm-up until the test has probed it.
BLOCK_COMPILATION_SCRIPT = """
import os, sys, time
is_compiler = "kibitz_services.runtime.precompile" in sys.orig_argv
while is_compiler and not os.path.exists(os.environ["UNBLOCK_PATH"]):
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A new Git repository with the package's files from the working tree."""
    directory = tmp_path_factory.mktemp("repository")
    for name in ("libs", "services"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    run_command("git", "init", cwd=directory)
    run_command("git", "add", ".", cwd=directory)
    git_options = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run_command("git", *git_options, "commit", "-m", "Test", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def virtual_environment(repository, tmp_path_factory):
    """A virtual environment with a wheel of `repository`, and no extras."""
    directory = tmp_path_factory.mktemp("install")
    run_command(*UV, "build", "--out-dir", directory, cwd=repository)
    run_command(*UV, "venv", "--python", sys.executable, "env", cwd=directory)
    run_command(*UV, "pip", "install", "--python", "env", *directory.glob("*.whl"), cwd=directory)
    add_bytecode(directory / "env")
    return directory / "env"


def prepare_partial_cache(cache_directory):
    """Return the environment for a cache in which no game is marked as compiled.

    Only the small kernels of `kibitz.arrays` are really missing, except in `make test-cold`, where all are.
    """
    if not kernel_cache.IS_COLD_RUN:
        kernel_cache.copy_kernel_cache(kernel_cache.SERVING_CACHE_DIRECTORY, cache_directory)
        kernel_cache.remove_compile_markers(cache_directory)
        for directory in list(cache_directory.glob("kernels/*/kibitz.arrays")):
            shutil.rmtree(directory)
    bounds_check = "0" if kernel_cache.IS_COLD_RUN else "1"
    return {"NUMBA_CACHE_DIR": str(cache_directory), "NUMBA_BOUNDSCHECK": bounds_check, "KIBITZ_KERNELS": ""}


def test_git_install_equals_wheel_install(repository, virtual_environment, tmp_path):
    run_command(*UV, "pip", "install", "--no-deps", "--target", tmp_path, f"git+{repository.as_uri()}")
    (site_packages,) = virtual_environment.glob("lib/*/site-packages")
    for package in ("kibitz", "kibitz_services"):
        run_command("diff", "-r", "--exclude=__pycache__", site_packages / package, tmp_path / package)


def test_install_without_extras_has_no_torch(virtual_environment, tmp_path):
    assert "torch" not in run_command(*UV, "pip", "list", "--python", virtual_environment, cwd=tmp_path)
    command = [virtual_environment / "bin/kibitz", "train", "doudizhu"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "needs the 'train' extra" in process.stderr


def test_installed_server_compiles_only_on_its_first_start(virtual_environment, tmp_path):
    program, unblock_path = virtual_environment / "bin/kibitz", tmp_path / "unblock"
    env = prepare_partial_cache(tmp_path / "cache") | {"UNBLOCK_PATH": str(unblock_path)}
    env |= make_startup_script_environment(BLOCK_COMPILATION_SCRIPT, tmp_path)
    with Server(program=program, cwd=tmp_path, env=env) as server:
        try:
            assert server.wait_until_listening().get_health_status() == ("NOT_SERVING", 503)
            assert server.http.get("/healthz").status_code == 200
            assert server.http.post("/v1/decide", json={"doudizhu": EXAMPLE_VIEW_FIELDS}).status_code == 503
        finally:
            unblock_path.touch()
        assert server.wait_until_ready().get_health_status() == ("SERVING", 200)
        compile_lines = [line for line in server.log_lines if "compiling the kernels of" in line]
        assert len(compile_lines) == len(GAMES)
        assert all(f"compiling the kernels of {game}" in "".join(compile_lines) for game in GAMES)
        assert any(tmp_path.glob("cache/kernels/*/kibitz.arrays/*.nbc"))
        response = server.http.post("/v1/decide", json={"effort": 8, "doudizhu": EXAMPLE_VIEW_FIELDS})
        assert response.json()["source"] == "SOURCE_SEARCH"
        assert server.http.get("/v1/rules").json()["games"][2]["modelVersion"].startswith("go/")
    with Server(program=program, cwd=tmp_path, env=env) as restarted_server:
        assert restarted_server.wait_until_ready().http.get("/console/app.js").status_code == 200
        for game in GAMES:
            play_to_end(restarted_server, game)
        assert [line for line in restarted_server.log_lines if "compiling" in line] == []
