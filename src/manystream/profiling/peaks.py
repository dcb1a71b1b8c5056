"""The best rates seen on this machine: operations a second for each number format, and bytes a second."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from manystream.runtime import machine
from manystream.runtime.errors import OutputError

_SECONDS, _SIDE, _FAR_BEYOND_CACHE = 0.3, 512, 1 << 25
Peaks = dict[str, float]
_OF_A_THREAD = ("fp32", "fp64", "int16", "bf16", "memory")


def _best_rate(amount: float, work: Callable[[], Any]) -> float:
    work()
    best, deadline = math.inf, time.perf_counter() + _SECONDS
    while (started := time.perf_counter()) < deadline:
        work()
        best = min(best, time.perf_counter() - started)
    return amount / best


def _own_product(form: str, matrix: np.ndarray) -> float:
    from manystream.kernels.matmul import cpu as matmul

    right, out = matmul.pack(matrix, form), np.empty_like(matrix)
    return _best_rate(2 * _SIDE**3, lambda: matmul.multiply(matrix, right, out))


def _library_product(matrix: np.ndarray) -> float:
    out = np.empty_like(matrix)
    return _best_rate(2 * _SIDE**3, lambda: np.matmul(matrix, matrix, out=out))


def of_a_thread() -> Peaks:
    """Products are the faster of BLAS and ours. Memory is a += b on long vectors, counting two reads and a write."""
    matrix = np.random.default_rng(0).standard_normal((_SIDE, _SIDE), np.float32)
    a, b = np.ones((2, _FAR_BEYOND_CACHE), np.float32)
    with threadpool_limits(1):
        peaks = {form: _own_product(form, matrix) for form in ("fp32", "int16", "bf16")}
        peaks |= {"fp32": max(peaks["fp32"], _library_product(matrix)), "fp64": _library_product(matrix.astype(float))}
    return peaks | {"memory": _best_rate(3 * a.nbytes, lambda: np.add(a, b, out=a))}


def of_a_gpu() -> Peaks:
    import torch

    def rate(amount: float, work: Callable[[], Any]) -> float:
        def to_its_end() -> None:
            work()
            torch.cuda.synchronize()

        return _best_rate(amount, to_its_end)

    matrix, host = torch.randn(8192, 8192, device="cuda"), torch.empty(8192, 8192, pin_memory=True)
    halves, other, operations = matrix.bfloat16(), torch.zeros_like(matrix), 2 * len(matrix) ** 3
    return {
        "gpu fp32": rate(operations, lambda: matrix @ matrix),
        "gpu bf16": rate(operations, lambda: halves @ halves),
        "gpu memory": rate(3 * matrix.nbytes, lambda: other.add_(matrix)),
        "gpu copies": rate(matrix.nbytes, lambda: other.copy_(host, non_blocking=True)),
    }


def measured(with_gpu: bool) -> Peaks:
    peaks = of_a_thread() | (of_a_gpu() if with_gpu else {})
    with suppress(OutputError):  # then they are measured each time
        machine.remember("peaks", peaks)
    return peaks


def known(with_gpu: bool) -> Peaks:
    kept = {name: rate for name, rate in machine.recalled("peaks").items() if isinstance(rate, float) and rate > 0}
    return kept if kept.keys() >= {*_OF_A_THREAD, *["gpu copies"] * with_gpu} else measured(with_gpu)
