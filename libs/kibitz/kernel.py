"""The decorators that compile numba kernels, and their on-disk cache."""

import contextlib
import functools
import hashlib
import logging
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.core import caching, event
from numba.extending import register_jitable

_numba_config: Any = numba.config
_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# numba's own locators follow, for a cache directory that is not writable.
_LOCATOR_CLASSES = f"{__name__}._ContentCacheLocator,InTreeCacheLocator,UserWideCacheLocator"
_declaration_lock = threading.RLock()  # several threads may import games at once
log = logging.getLogger(__name__)


class _CompilationLogger(event.Listener):
    """Logs each top-level compilation. numba emits no event for a kernel that it loads from the cache."""

    _depth = 0

    def on_start(self, compile_event: Any) -> None:
        function = compile_event.data["dispatcher"].py_func
        if self._depth == 0 and function.__module__.startswith("kibitz."):
            log.info("compiling %s; later starts will find it in the cache", function.__name__)
        self._depth += 1

    def on_end(self, _: Any) -> None:
        self._depth -= 1


event.register("numba:compile", _CompilationLogger())  # type: ignore[no-untyped-call]


def _copy_prebuilt_cache(prebuilt_directory: Path, cache_directory: Path) -> None:
    """Copy atomically, so that a process that starts at the same time never reads a partial file."""
    cache_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "cache")
        # shutil.copytree would preserve the read-only mode of the directories.
        for source_path in filter(Path.is_file, prebuilt_directory.rglob("*")):
            target_path = staging_directory / source_path.relative_to(prebuilt_directory)
            target_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source_path, target_path)
        with contextlib.suppress(OSError):  # another process has created `cache_directory`
            staging_directory.rename(cache_directory)


@functools.cache
def get_cache_directory(source_directory: Path) -> str:
    """Return the cache directory of the kernels in `source_directory`, copied from $KIBITZ_KERNELS if new.

    The key covers the compiler's settings and every source file in the directory, because numba does not
    detect a changed callee in another file. It omits the path, so all copies of a source share one cache.
    """
    target = (_numba_config.CPU_NAME, _numba_config.CPU_FEATURES, _numba_config.BOUNDSCHECK)
    compiler_settings = (numba.__version__, sys.implementation.cache_tag, target, _JIT_OPTIONS)
    digest = hashlib.sha256(repr(compiler_settings).encode())
    for source_path in sorted(source_directory.glob("*.py")):
        digest.update(source_path.read_bytes())
    relative_path = Path("kernels", digest.hexdigest()[:16])
    cache_root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("kibitz")
    cache_directory, prebuilt_root = cache_root / relative_path, os.environ.get("KIBITZ_KERNELS")
    # numba ignores a cache that it cannot write to, so an image's read-only cache is copied.
    if prebuilt_root and (prebuilt_root / relative_path).is_dir() and not cache_directory.exists():
        _copy_prebuilt_cache(prebuilt_root / relative_path, cache_directory)
    return str(cache_directory)


class _ContentCacheLocator(caching.UserWideCacheLocator):
    """Locates a kernel's cache by source content and module name, where numba uses the source path."""

    def __init__(self, function: Any, source_path: str) -> None:
        self._py_file, self._lineno = source_path, function.__code__.co_firstlineno
        self._cache_path = os.path.join(get_cache_directory(Path(source_path).parent), function.__module__)


def disable_literal_overloads(dispatcher: Any) -> None:
    """Stop numba from compiling another overload of `dispatcher` for each literal argument of its callers."""
    get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda argument_types, keyword_types: get_call_template(
        tuple(map(numba.types.unliteral, argument_types)), keyword_types
    )


def _create_dispatcher[F: Callable[..., Any]](function: F, **options: Any) -> F:
    # The setting is process-wide and is read during decoration, so the host program's value is restored.
    with _declaration_lock:
        host_locator_classes, _numba_config.CACHE_LOCATOR_CLASSES = (
            _numba_config.CACHE_LOCATOR_CLASSES,
            _LOCATOR_CLASSES,
        )
        try:
            decorate = numba.njit(cache=True, nogil=True, **_JIT_OPTIONS, **options)
            dispatcher: Any = decorate(function)
        finally:
            _numba_config.CACHE_LOCATOR_CLASSES = host_locator_classes
    disable_literal_overloads(dispatcher)
    return cast(F, dispatcher)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use. It checks no bounds, and may call only kernels in its directory."""
    return _create_dispatcher(function, _nrt=True)


def allocation_free_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, for a function that neither creates nor returns an array.

    It skips the atomic reference counting of its arguments, which can cost more than its body.
    """
    return _create_dispatcher(function, _nrt=False)


def jit_only_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `allocation_free_kernel`, for a function that only kernels call. It compiles faster."""
    return register_jitable(_nrt=False, **_JIT_OPTIONS)(function)


def inlined_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_only_kernel`, for a loop's body, which is always inlined."""
    return register_jitable(_nrt=False, forceinline=True, **_JIT_OPTIONS)(function)


def fastmath_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `kernel`, but float sums may be reordered for vectorization. No value may be NaN."""
    return _create_dispatcher(function, _nrt=True, fastmath=True)
