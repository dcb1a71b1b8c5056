"""The whole step as one CUDA graph. On CPU tensors, which Triton's interpreter takes, it runs step by step."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from manystream.kernels import Array
from manystream.kernels.matmul.gpu import DTYPES
from manystream.runtime import trace


class Memory:
    def __init__(self, precision: str, device: str = "cuda") -> None:
        self._dtype, self._device = DTYPES[precision], torch.device(device)
        self._side = torch.cuda.Stream(device) if self._device.type == "cuda" else None
        if trace.timing and self._side:
            trace.timing.watch_gpus()

    def empty(self, *shape: int, exact: bool = False) -> Array:
        return torch.empty(shape, dtype=torch.float32 if exact else self._dtype, device=self._device)

    def full(self, *shape: int, value: float) -> Array:
        return self.empty(*shape, exact=True).fill_(value)

    def upload(self, array: np.ndarray) -> Array:
        return torch.from_numpy(array.astype(np.float32 if array.dtype.kind == "f" else np.int32)).to(self._device)

    def hold(self, array: np.ndarray) -> Array:
        """What would crowd the GPU stays in pinned memory, which its kernels read over the bus."""
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if self._side and array.nbytes > torch.cuda.mem_get_info()[0] / 2:
            return tensor.pin_memory()
        return tensor.to(self._device)

    def download(self, array: Array) -> np.ndarray:
        return (array.float() if array.is_floating_point() else array).cpu().numpy()

    def assign(self, target: Array, array: np.ndarray) -> None:
        target.copy_(self.upload(array))

    def as_floats(self, words: Array) -> Array:
        return words.view(torch.float32)

    def copy(self, source: Array, target: Array) -> None:
        target.copy_(source)

    def clear(self, target: Array) -> None:
        target.zero_()

    def overlap(self, main: Callable[[], None], side: Callable[[], None]) -> None:
        """In a captured graph, the two become parallel branches."""
        if self._side:
            self._side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._side):
            side()
        main()
        if self._side:
            torch.cuda.current_stream().wait_stream(self._side)


class Loop:
    def __init__(self, step: Callable[[], Any], feed: Array, result: Array, threads: int) -> None:
        self._step, self._feed, self._result = step, feed, result
        self._advance = self._step_and_capture if feed.is_cuda else step

    def _step_and_capture(self) -> None:
        """The first step runs eagerly, which compiles the kernels. Capturing it again executes nothing."""
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._step()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # others may drive other GPUs
            self._step()
        self._advance = graph.replay

    def run(self, rows: np.ndarray) -> np.ndarray:
        """One copy to the device and one back, however many rows there are."""
        on_device = torch.from_numpy(rows).to(self._feed.device)
        results = self._result.new_empty(len(rows), len(self._result))
        for row, result in zip(on_device, results, strict=True):
            self._feed.copy_(row)
            self._advance()
            result.copy_(self._result)
        return results.cpu().numpy()
