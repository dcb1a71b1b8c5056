"""Four standard workloads in fp32. Each is a stack of problems, which the splitter shares among devices."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
from threadpoolctl import threadpool_limits

from manystream.kernels import Array
from manystream.kernels.devices import Device
from manystream.kernels.pool import DevicePool, Stages
from manystream.profiling import multigrid

_SIDE, _GRID, _TRANSFORMS, _POINTS = 768, 512, 128, 2048
_PIECES_A_THREAD, _PIECES_A_GPU, _ROUNDS = 24, 192, 3


def _lu(stack: Array) -> Array:
    """L and U in one matrix. LAPACK wants columns, so it is the transpose that is factorised."""
    if isinstance(stack, np.ndarray):
        return scipy.linalg.lu_factor(stack[0].T, check_finite=False)[0].T[None]
    import torch

    return torch.linalg.lu_factor_ex(stack.mT)[0].mT


def _fft(stack: Array) -> Array:
    if isinstance(stack, np.ndarray):
        return scipy.fft.fft(stack.view(np.complex64)).view(np.float32)
    import torch

    return torch.view_as_real(torch.fft.fft(stack.view(torch.complex64))).flatten(-2)


class Workload(NamedTuple):
    name: str
    shape: tuple[int, int]  # of one problem
    operations: float
    solve: Callable[[Array], Array]


WORKLOADS = [
    Workload("matrix product", (_SIDE, _SIDE), 2 * _SIDE**3, lambda stack: stack @ stack),
    Workload("LU factorisation", (_SIDE, _SIDE), 2 / 3 * _SIDE**3, _lu),
    Workload("batched FFT", (_TRANSFORMS, 2 * _POINTS), _TRANSFORMS * 5 * _POINTS * math.log2(_POINTS), _fft),
    Workload("multigrid V-cycle", (_GRID + 1, _GRID + 2), multigrid.OPERATIONS_A_POINT * _GRID**2, multigrid.v_cycle),
]


def problems(workload: Workload, count: int) -> np.ndarray:
    one = np.random.default_rng(0).standard_normal(workload.shape, np.float32)
    return one * np.linspace(1, 2, count, dtype=np.float32)[:, None, None]


def pieces_for(devices: Sequence[Device]) -> int:
    return sum(_PIECES_A_GPU if own.kind == "gpu" else _PIECES_A_THREAD * own.threads for own in devices)


def run(workload: Workload, pool: DevicePool, stack: np.ndarray, out: np.ndarray) -> None:
    """From main memory to main memory."""

    def store(_: int, pieces: range, solved: np.ndarray) -> None:
        out[pieces.start : pieces.stop] = solved

    stages = Stages(lambda _, own: stack[own.start : own.stop], lambda _, __, own: workload.solve(own), store)
    pool.run([workload.operations] * len(stack), [4 * stack[0].nbytes] * len(stack), stages)


def measure(workload: Workload, devices: Sequence[Device], count: int | None = None) -> dict[str, Any]:
    """The best of a few rounds. The first also teaches the splitter."""
    stack, pool, times = problems(workload, count or pieces_for(devices)), DevicePool(workload.name, devices), []
    out = np.zeros_like(stack)
    with threadpool_limits(1):
        for _ in range(1 + _ROUNDS):
            started = time.perf_counter()
            run(workload, pool, stack, out)
            times.append(time.perf_counter() - started)
    return {"seconds": min(times), "gflops": len(stack) * workload.operations / min(times) / 1e9}
