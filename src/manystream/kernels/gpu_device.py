"""A GPU as a `Device`. For Triton's interpreter, its tensors may be on the CPU."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from manystream.kernels import Array
from manystream.kernels.device import Device, Nested, each_array
from manystream.runtime import trace
from manystream.runtime.settings import setting
from manystream.runtime.splitting import Curve, Worker

_GUESS = Curve(1e-3, 2e-12)


class GpuDevice(Device):
    def __init__(self, where: str | torch.device = "cuda") -> None:
        super().__init__("gpu")
        self._where, self.name, self.segment_bytes = torch.device(where), str(where), 1e6 * setting("gpu.segment-mb")
        self._copies, self._returns = (torch.cuda.Stream(where) if self.name != "cpu" else None for _ in range(2))
        if trace.timing and self._copies:
            trace.timing.watch_gpus()

    def worker(self, thread: int | None = None) -> Worker:
        if self._copies is None:
            return Worker("interpreter", "Triton's interpreter", _GUESS)
        return Worker(self.name, torch.cuda.get_device_name(self._where), _GUESS)

    def active(self) -> AbstractContextManager[Any]:
        return torch.cuda.device(self._where) if self._copies else nullcontext()

    def free_memory(self) -> float:
        if self._copies is None:
            return np.inf
        with self.active():
            return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def zeros(self, shape: int | tuple[int, ...], dtype: Any = np.float32) -> Array:
        return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=self._where)

    def shared(self, size: int) -> np.ndarray:
        return torch.zeros(size, dtype=torch.float32, pin_memory=self._copies is not None).numpy()

    def put(self, nested: Nested) -> Nested:
        return each_array(lambda array: torch.tensor(array, device=self._where), nested)

    def get(self, array: Array) -> np.ndarray:
        return array.cpu().numpy()

    def copy(self, source: Array, target: Array) -> None:
        torch.as_tensor(target).copy_(torch.as_tensor(source))

    def _pinned(self, array: np.ndarray) -> Array:
        tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=self._copies is not None)
        tensor.numpy()[...] = array
        return tensor

    def stage(self, nested: Nested) -> Nested:
        return each_array(self._pinned, nested)

    def stream(self, staged: Iterable[Nested]) -> Iterator[Nested]:
        """The next is copied, on a stream of its own, while kernels work on this one. Two are alive at most."""
        if self._copies is None:
            yield from staged
            return
        finished: list[torch.cuda.Event] = []
        work = torch.cuda.current_stream()
        for item in staged:
            if len(finished) == 2:
                finished.pop(0).synchronize()  # or the host would run ahead, and fill the memory
            with torch.cuda.stream(self._copies):
                arrived = each_array(lambda tensor: tensor.to(self._where, non_blocking=True), item)
            work.wait_stream(self._copies)
            each_array(lambda tensor: tensor.record_stream(work), arrived)
            yield arrived
            finished.append(work.record_event())

    def _send_back(self, results: Any) -> tuple[Any, Any]:
        """They are cloned, because the next item's kernels may use their room while they travel."""
        results = each_array(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), results)
        if self._returns is None:
            return results, None
        self._returns.wait_stream(torch.cuda.current_stream())
        each_array(lambda tensor: tensor.record_stream(self._returns), results)
        with torch.cuda.stream(self._returns):  # a non-blocking copy lands in pinned memory
            return each_array(lambda tensor: tensor.to("cpu", non_blocking=True), results), self._returns.record_event()

    def pipeline(self, items: Iterable[Nested], compute: Callable[[Nested], Any]) -> Iterator[Any]:
        """Three streams: while kernels work on one item, the next arrives and the last one's result leaves."""

        def received() -> Any:
            results, arrival = travelling.popleft()
            if arrival:
                arrival.synchronize()
            return each_array(torch.Tensor.numpy, results)

        travelling: deque[tuple[Any, Any]] = deque()
        for item in self.stream(map(self.stage, items)):
            travelling.append(self._send_back(compute(item)))
            if len(travelling) > 1:
                yield received()
        if travelling:
            yield received()
