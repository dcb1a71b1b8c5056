"""The CPU as a device. Numba is imported only when a kernel is first needed."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from manystream.kernels import Array
from manystream.kernels.devices.base import Device, Loop
from manystream.kernels.native import memory
from manystream.kernels.native.graph import CallGraph, active_graph


class CpuDevice(Device):
    """A recorded step is a list of compiled calls here, which a team of threads replays without Python."""

    kind = "cpu"

    def empty(self, *shape: int, exact: bool = False) -> Array:
        return memory.empty(shape)

    def array(self, values: np.ndarray) -> Array:
        copy = memory.empty(values.shape, np.float32 if values.dtype.kind == "f" else np.int32)
        copy[...] = values
        return copy

    def copy(self, source: Array, target: Array) -> None:
        if active_graph() is None:
            super().copy(source, target)
            return
        from manystream.kernels.native import copying

        copying.copy(source, target)

    def clear(self, target: Array) -> None:
        if active_graph() is None:
            super().clear(target)
            return
        from manystream.kernels.native import copying

        copying.copy(None, target)

    def replayer(self, graph: CallGraph) -> Callable[..., None]:
        """Return a function that replays `graph` on all the threads, once or a given number of times."""
        from manystream.kernels.native.team import Team

        return Team(graph, self.threads).replay

    def parallel(self) -> AbstractContextManager[None]:
        from manystream.kernels.native.team import parallel

        return parallel(self.threads)

    def record(self, step: Callable[[], object]) -> Callable[[], object]:
        with CallGraph().recording() as graph:
            step()
        return self.replayer(graph)

    def record_loop(self, step: Callable[[], object], inputs: Array, result: Array) -> Loop:
        from manystream.kernels.native import copying

        next_input = np.zeros(1, np.int64)  # each cursor holds the address of a row
        next_result = np.zeros(1, np.int64)
        with CallGraph().recording() as graph:
            copying.read_row(next_input, self.as_floats(inputs))
            step()
            copying.write_row(next_result, result)
        replay = self.replayer(graph)

        def loop(rows: np.ndarray) -> np.ndarray:
            rows = np.ascontiguousarray(rows, np.int32)
            results = np.empty((len(rows), len(result)), np.float32)
            next_input[0] = rows.ctypes.data
            next_result[0] = results.ctypes.data
            replay(len(rows))
            return results

        return loop
