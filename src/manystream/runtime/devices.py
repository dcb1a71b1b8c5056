"""Find the device, the threads and the memory to compute with. PyTorch is imported only if there is a GPU driver."""

import ctypes
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

from manystream.runtime import containers
from manystream.runtime.containers import usable_cores
from manystream.runtime.errors import DeviceError, install_line, require_choice, require_range
from manystream.runtime.wording import first_line

DEVICES = ("auto", "cpu", "cuda")
_MAX_THREADS = 1024
# A machine for which these hold was never meant to use a GPU, so `auto` does not mention them.
_NO_DRIVER = "no NVIDIA driver is installed"
_NO_DEVICE = "no CUDA device is visible"


def pick_threads(threads: int | None, default: int = 16) -> int:
    """Return the number of threads to use. It is never more than the cores, because waiting threads spin."""
    require_range("--threads", threads, 1, _MAX_THREADS)
    return max(1, min(threads or default, usable_cores()))


def _driver_version() -> int | None:
    """Return the version of CUDA that NVIDIA's driver supports, or None if there is no driver. CUDA is not started."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def _fault_with_pytorch(driver_version: int) -> str | None:
    import torch

    if torch.version.cuda is None:
        return "this build of PyTorch has no CUDA; install one that has, as pytorch.org shows"
    if not torch.cuda.device_count():
        return _NO_DEVICE
    if not find_spec("triton"):
        return "Triton is not installed; it comes with PyTorch's CUDA builds for Linux"
    from manystream.runtime.gpu_check import find_fault

    return find_fault(driver_version)


@cache
def _gpu_fault(process: int) -> str | None:
    """Return what `why_no_gpu` does. The cache goes by process, since a forked child cannot use its parent's CUDA."""
    driver_version = _driver_version()
    if driver_version is None:
        return _NO_DRIVER
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return _NO_DEVICE
    if not find_spec("torch"):
        return f"PyTorch is not installed; run {install_line('gpu')}"
    try:
        return _fault_with_pytorch(driver_version)
    except (ImportError, OSError) as error:  # one of NVIDIA's libraries is missing, for example
        return f"PyTorch or Triton does not load ({first_line(error)}); install them again"


def why_no_gpu() -> str | None:
    """Return the reason why no GPU can be used, or None if one can. A card is checked against the CPU on first use."""
    return _gpu_fault(os.getpid())


@cache
def _explain_once(process: int, reason: str) -> None:
    warnings.warn(f"running on the CPU, because the GPU cannot be used: {reason}", stacklevel=4)


def pick_device(device: str) -> str:
    """Return "cpu" or "cuda" for a value of --device. If "auto" passes over a GPU, a warning says why."""
    require_choice("--device", device, DEVICES)
    if device == "cpu":
        return device
    reason = why_no_gpu()
    if reason is None:
        return "cuda"
    if device == "cuda":
        raise DeviceError(f"--device cuda: {reason}; use --device cpu to run without a GPU")
    if reason not in (_NO_DRIVER, _NO_DEVICE):
        _explain_once(os.getpid(), reason)
    return "cpu"


def check_device(device: str) -> None:
    """Refuse a value of --device that cannot work. For "auto", no GPU is started."""
    if device != "auto":
        pick_device(device)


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

    return min(psutil.virtual_memory().available, containers.memory_left())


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
