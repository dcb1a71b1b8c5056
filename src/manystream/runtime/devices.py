"""Find the device, the threads and the memory to compute with. PyTorch is imported only if there is a GPU driver."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

from manystream.runtime import containers
from manystream.runtime.errors import DeviceError, require_choice, require_range

DEVICES = ("auto", "cpu", "cuda")
_MAX_THREADS = 1024


def usable_cores() -> int:
    """Return the number of cores that this process may run on, within its container's quota."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    return min(cores, containers.core_limit() or cores)


def pick_threads(threads: int | None, default: int = 16) -> int:
    """Return the number of threads to use. It is never more than the cores, because waiting threads spin."""
    require_range("--threads", threads, 1, _MAX_THREADS)
    return max(1, min(threads or default, usable_cores()))


def why_no_gpu() -> str | None:
    """Return the reason why no GPU can be used, or None if one can."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    if not (find_spec("torch") and find_spec("triton")):
        return "PyTorch and Triton are not both installed"
    import torch

    return None if torch.cuda.is_available() else "PyTorch finds no CUDA device"


def pick_device(device: str) -> str:
    """Return "cpu" or "cuda" for a value of --device."""
    require_choice("--device", device, DEVICES)
    if device == "cpu":
        return device
    reason = why_no_gpu()
    if reason is None:
        return "cuda"
    if device == "cuda":
        raise DeviceError(f"--device cuda: {reason}; use --device cpu")
    return "cpu"


def gpus_for(device: str, is_small: bool = False) -> int:
    """Return the number of GPUs to use for a value of --device.

    Under "auto" a small job gets none, because it ends on the CPU before PyTorch has started.
    """
    if (device == "auto" and is_small) or pick_device(device) == "cpu":
        return 0
    import torch

    return torch.cuda.device_count()


@cache
def host_memory() -> float:
    """Return the bytes of main memory, within the container's limit."""
    import psutil

    return min(psutil.virtual_memory().total, containers.memory_limit())


def free_host_memory() -> float:
    """Return the bytes of main memory that can be taken at this moment, within the container's limit."""
    import psutil

    free_in_container = max(0, containers.memory_limit() - containers.memory_in_use())
    return min(psutil.virtual_memory().available, free_in_container)


def is_out_of_memory(error: Exception) -> bool:
    """Return whether the host or a GPU ran out of memory. It goes by name, so as not to import PyTorch."""
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


@contextmanager
def watching_memory(remedy: str) -> Iterator[None]:
    """Turn running out of memory, on the host or a GPU, into an error that names what to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise DeviceError(f"out of memory; {remedy}") from None
        raise
