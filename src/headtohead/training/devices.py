"""Choosing a device and its precision, and what it can hold."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import torch

from headtohead.errors import InputError
from headtohead.spec.model import EncoderSpec


def choose_device(name: str) -> torch.device:
    # device_count also counts a GPU whose driver is too old to be used.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    counts = {"cuda": gpus, "mps": int(torch.backends.mps.is_available())}
    present = [kind for kind, count in counts.items() if count] + ["cpu"]
    if name == "auto":
        return torch.device(present[0])
    with suppress(RuntimeError):
        device = torch.device(name)
        if device.type == "cpu" or (device.index or 0) < counts.get(device.type, 0):
            return device
    here = [f"cuda:{index}" for index in range(counts["cuda"])] + [
        p for p in present if p != "cuda"
    ]
    raise InputError(
        f"device={name} is not available here. Use device=auto, or one of: {', '.join(here)}."
    )


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def suited_precision(encoder: EncoderSpec, device: torch.device) -> str:
    """bfloat16 where the hardware has it and the encoder is heavy enough to gain from it."""
    if encoder.dense:
        return "float32"
    if device.type == "cuda":
        # Where there is none, this process only submits work to machines that have one.
        native = not torch.cuda.is_available() or torch.cuda.is_bf16_supported(False)
    else:
        supported = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
        native = device.type == "cpu" and encoder.own is None and supported()
    return "bfloat16" if native else "float32"


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    available = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container may allow less than the machine has
        return min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel.

    Mapping them anew in the next step can take longer than the arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


@contextmanager
def numerics(device: torch.device, deterministic: bool) -> Iterator[None]:
    """Set torch up for training, and give the caller's process its own state back afterwards."""
    keep_freed_memory()
    if device.type != "cuda":
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
        return
    before = torch.backends.cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = not deterministic
    try:
        with torch.cuda.device(device), torch.random.fork_rng([device]), torch.enable_grad():
            yield
    finally:
        torch.backends.cudnn.benchmark = before[0]
        if deterministic:
            torch.use_deterministic_algorithms(before[1])


@contextmanager
def full_float32() -> Iterator[None]:
    """By default cuDNN rounds a convolution's inputs to ten bits, which no CPU reproduces."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def synchronise(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def reseed(device: torch.device, seed: int) -> None:
    """Restart the generator that dropout draws from."""
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)
