"""Compiles the kernels once for all suites, with bounds checks, into prebuilt caches that no test writes to.

Each holds exactly what a cold start or `kibitz compile` produces, so a test can prove that this is enough.
"""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock

ROOT = Path(__file__).parents[2]
PREBUILT_CACHE_ROOT = platformdirs.user_cache_path("kibitz") / "test-seeds"
SERVING_CACHE_DIRECTORY, TRAINING_CACHE_DIRECTORY = (
    PREBUILT_CACHE_ROOT / "serving",
    PREBUILT_CACHE_ROOT / "training",
)
# `make test-cold` sets it. The install and image tests then compile every kernel, as users do.
IS_COLD_RUN = os.environ.get("COLD_KERNELS") == "1"

_COMPILE_SERVING_SCRIPT = """
import asyncio, sys
from kibitz_services.runtime.precompile import compile_all_games
sys.exit("\\n".join(asyncio.run(compile_all_games())) or None)
"""


def _hash_sources():
    source_paths = sorted(path for name in ("libs", "services") for path in (ROOT / name).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, source_paths))).hexdigest()


def remove_compile_markers(cache_directory):
    """Remove the files that make `kibitz compile` and a starting server skip a game's compilation."""
    for marker_directory in cache_directory.glob("kernels/*/compiled"):
        shutil.rmtree(marker_directory)


def _compile_into(cache_directory, *python_arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KIBITZ_")}
    environment |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(cache_directory)}
    subprocess.run([sys.executable, *python_arguments], env=environment, check=True)


@functools.cache
def build_kernel_caches():
    """Update both caches, unless no source file has changed since the last call."""
    source_hash, hash_path = _hash_sources(), PREBUILT_CACHE_ROOT / "source-hash"
    with FileLock(PREBUILT_CACHE_ROOT / "lock"):
        if hash_path.exists() and hash_path.read_text() == source_hash:
            return
        # A marker depends only on its game's kernels, but any other source can need another kernel.
        for prebuilt_directory in (SERVING_CACHE_DIRECTORY, TRAINING_CACHE_DIRECTORY):
            remove_compile_markers(prebuilt_directory)
        _compile_into(SERVING_CACHE_DIRECTORY, "-c", _COMPILE_SERVING_SCRIPT)
        for directory in SERVING_CACHE_DIRECTORY.glob("kernels/*"):
            if not (target_directory := TRAINING_CACHE_DIRECTORY / "kernels" / directory.name).exists():
                shutil.copytree(directory, target_directory)
        _compile_into(TRAINING_CACHE_DIRECTORY, "-m", "kibitz_services", "compile")
        hash_path.write_text(source_hash)


def copy_kernel_cache(prebuilt_directory, cache_directory):
    build_kernel_caches()
    shutil.copytree(prebuilt_directory, cache_directory, dirs_exist_ok=True)


if __name__ == "__main__":
    build_kernel_caches()
