"""Selects the torch device, and its precision and stream."""

import functools
import os
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from llvmlite import binding

from kibitz.errors import KibitzError


def open_device(name: str) -> torch.device:
    """Return the device `name`, or raise KibitzError if it is unusable.

    `auto` selects a GPU if there is one: under torchrun, that of the local rank.
    """
    if name == "auto":
        name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise KibitzError(f"cannot train on the device {name!r}: {str(error).splitlines()[0]}") from None


@functools.cache
def _has_cpu_bfloat16() -> bool:
    return bool(binding.get_host_cpu_features().get("avx512bf16"))


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has hardware support for bfloat16."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and _has_cpu_bfloat16()


def create_stream_context(device: torch.device) -> AbstractContextManager[object]:
    """Return a context with a new CUDA stream, so that a thread does not wait for others' GPU work."""
    if device.type != "cuda":
        return nullcontext()
    return torch.cuda.stream(torch.cuda.Stream(device))  # type: ignore[no-untyped-call]


def autocast_bfloat16(device: torch.device) -> torch.autocast:
    """Return a mixed-precision context, which has no effect unless `device` supports bfloat16."""
    # All threads share the cache of cast weights, so one could read a cast that has not finished.
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device), cache_enabled=False)


def sample_uniforms(count: int, rng: np.random.Generator, device: torch.device) -> torch.Tensor:
    """Return `count` samples from [0, 1), which are generated on `device` with a seed from `rng`."""
    generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
    return torch.rand(count, generator=generator, device=device)
