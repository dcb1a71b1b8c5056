"""Find the device and the threads to compute with. PyTorch is imported only if a GPU driver is present."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from manystream.runtime.errors import DeviceError, require_choice, require_range

DEVICES = ("auto", "cpu", "cuda")


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no control group, or its quota is "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def pick_threads(threads: int | None, useful: int = 16) -> int:
    """Never more than the cores: threads wait for each other by spinning."""
    require_range("--threads", threads, 1, 1024)
    return max(1, min(threads or useful, usable_cores()))


def why_no_gpu() -> str | None:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    if not (find_spec("torch") and find_spec("triton")):
        return "PyTorch and Triton are not both installed"
    import torch

    return None if torch.cuda.is_available() else "PyTorch finds no CUDA device"


def pick_device(device: str) -> str:
    require_choice("--device", device, DEVICES)
    if device == "cpu":
        return device
    reason = why_no_gpu()
    if reason and device == "cuda":
        raise DeviceError(f"--device cuda: {reason}; use --device cpu")
    return "cpu" if reason else "cuda"


def gpus_for(device: str, is_small: bool = False) -> int:
    """How many to use. Under "auto", none for a small job, which ends on the CPU before PyTorch has started."""
    if (device == "auto" and is_small) or pick_device(device) == "cpu":
        return 0
    import torch

    return torch.cuda.device_count()


def host_memory() -> float:
    """Bytes of main memory, within the container's limit."""
    total = math.inf
    with suppress(AttributeError, ValueError):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def is_out_of_memory(error: Exception) -> bool:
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
