"""Interprets the Dockerfile without Docker, in a directory that represents the file system's root."""

import json
import os
import platform
import re
import shlex
import shutil
import string
from pathlib import Path
from typing import NamedTuple

import platformdirs

from tests.support import kernel_cache
from tests.support.bytecode import add_bytecode
from tests.support.processes import run_command
from tools.local_cluster import fetch
from tools.manifests.files import REPOSITORY_ROOT

# The leading slash of each absolute path that moves under the root directory.
_ROOT_SLASH_PATTERN = re.compile(r"(?<![\w./])/(?=opt\b|src\b|var/lib|models\b|tmp\b|etc/kibitz)")
_PACKAGE_INDEX_VARIABLE_PATTERN = re.compile("^(PIP|UV|SSL)_|(?i:_proxy)$")
DOCKERFILE = (REPOSITORY_ROOT / "Dockerfile").read_text()
IS_ROOT = os.geteuid() == 0


class Image(NamedTuple):
    env: dict[str, str]
    entrypoint: tuple[str, ...] = ()
    cmd: tuple[str, ...] = ()
    user: int = 0


def _copy_path(source_path, target_directory):
    if source_path.is_dir():
        shutil.copytree(source_path, target_directory, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        os.makedirs(target_directory, exist_ok=True)
        shutil.copy(source_path, target_directory)


def _link_or_copy(source_path, target_path):
    try:
        os.link(source_path, target_path)
    except OSError:
        shutil.copy2(source_path, target_path)


def apply_test_numba_settings(env):
    """Return an image's `env` with the CPU and bounds checks of the prebuilt caches, so it can load them."""
    if kernel_cache.IS_COLD_RUN:
        return env
    other_variables = {name: value for name, value in env.items() if not name.startswith("NUMBA_CPU_")}
    return other_variables | {"NUMBA_BOUNDSCHECK": "1"}


def has_torch(root):
    return any(root.glob("opt/kibitz/lib/*/site-packages/torch"))


def _restore_build_cache(root, command):
    """Before `kibitz compile`, add the bytecode and kernels that the test run has already compiled."""
    if match := re.match(r"NUMBA_CACHE_DIR=(\S+) kibitz compile\b", command):
        add_bytecode(root / "opt/kibitz")
        prebuilt_directory = (
            kernel_cache.TRAINING_CACHE_DIRECTORY if has_torch(root) else kernel_cache.SERVING_CACHE_DIRECTORY
        )
        kernel_cache.copy_kernel_cache(prebuilt_directory, Path(match[1]))


def build_images(root):
    """Build each stage and yield its name and Image. All stages share `root`, so `COPY --from` is a no-op."""
    # The test's own Python may be in a directory that only root can read.
    shutil.copytree(fetch.fetch_dockerfile_python(), root / "usr", symlinks=True, copy_function=_link_or_copy)
    host_env = {name: os.environ[name] for name in filter(_PACKAGE_INDEX_VARIABLE_PATTERN.search, os.environ)}
    host_env.setdefault("UV_CACHE_DIR", platformdirs.user_cache_dir("uv"))

    def run_step(command, env):
        if not IS_ROOT:
            command = re.sub(r" -[og] \d+", "", command)
        if not kernel_cache.IS_COLD_RUN:
            command = command.replace(" --compile-bytecode", "")
            _restore_build_cache(root, command)
        run_command("/bin/sh", "-c", command, env=host_env | apply_test_numba_settings(env), cwd=root)

    architecture = "amd64" if platform.machine() == "x86_64" else "arm64"
    yield from interpret_stages(root, {"TARGETARCH": architecture}, run_step, _copy_path)


def interpret_stages(root, build_arguments, run_step, copy_path):
    """Yield each stage's name and Image, calling `run_step` for RUN and `copy_path` for COPY."""
    dockerfile = _ROOT_SLASH_PATTERN.sub(f"{root}/", re.sub(r"(?m)^#.*\n|\\\n", "", DOCKERFILE))
    dockerignore_patterns, stages = (REPOSITORY_ROOT / ".dockerignore").read_text().split(), {}
    for stage_text in dockerfile.split("FROM ")[1:]:
        from_line, *lines = filter(None, stage_text.splitlines())
        parent_name, _, stage_name = string.Template(from_line).substitute(build_arguments).split()
        image = stages.get(parent_name) or Image({"PATH": f"{root}/usr/bin:/usr/bin:/bin"})
        stage_arguments = {}
        for instruction, operand in (line.split(" ", 1) for line in lines):
            tokens = shlex.split(string.Template(operand).safe_substitute(image.env | stage_arguments))
            if instruction == "ARG":
                defaults = dict(token.split("=") for token in tokens)
                stage_arguments |= {key: build_arguments.get(key, value) for key, value in defaults.items()}
            elif instruction == "ENV":
                image = image._replace(env=image.env | dict(token.split("=") for token in tokens))
            elif instruction == "RUN":
                run_step(operand, image.env)
            elif instruction == "COPY" and tokens[0].startswith("--from="):
                assert tokens[0].removeprefix("--from=") in stages
                assert tokens[1] == tokens[2]
            elif instruction == "COPY":
                for source in tokens[:-1]:
                    assert f"!{source}" in dockerignore_patterns
                    copy_path(REPOSITORY_ROOT / source, tokens[-1])
            elif instruction == "USER":
                image = image._replace(user=int(operand.partition(":")[0]))
            elif instruction != "EXPOSE":
                image = image._replace(**{instruction.lower(): tuple(json.loads(operand))})
        stages[stage_name] = image
        yield stage_name, image
