"""From a network's inputs to its probabilities."""

import threading
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from manystream.dbn.layers import UNITS, Layer, widened
from manystream.dbn.network import Network
from manystream.kernels import padded
from manystream.kernels.decode import Stage
from manystream.kernels.decode.cpu import Plan
from manystream.kernels.devices import Device
from manystream.kernels.matmul import cpu as matmul
from manystream.kernels.native.memory import empty
from manystream.kernels.native.team import parallel
from manystream.kernels.softmax import ABSENT

_WORTH_A_PRODUCT, _WORTH_A_THREAD = 16, 64  # inputs


def _aligned(array: np.ndarray) -> np.ndarray:
    copy = empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _stage(layer: Layer) -> Stage:
    bias, scales = _aligned(widened(layer.bias)), np.ones_like(layer.bias) if layer.scales is None else layer.scales
    bias[len(layer.bias) :] = ABSENT if layer.unit == "softmax" else 0
    stage = Stage(
        UNITS.index(layer.unit), layer.inputs, _aligned(widened(scales)), bias, _aligned(widened(layer.values))
    )
    if layer.kept is None:
        return stage
    starts = np.cumsum([0, *layer.mask.sum(axis=1)], dtype=np.int32)
    return stage._replace(starts=starts, sources=layer.mask.nonzero()[1].astype(np.int32))


class Decoder:
    """On the host, with the layers as they are stored."""

    def __init__(self, layers: list[Layer]) -> None:
        self._stages, self._outputs = [_stage(layer) for layer in layers], len(layers[-1].bias)
        self._plan, self._own = Plan(self._stages), threading.local()
        self._layers = layers

    def __reduce__(self) -> tuple[Any, ...]:
        return Decoder, (self._layers,)

    def one(self, inputs: np.ndarray) -> np.ndarray:
        try:
            room, run, out = self._own.bound
        except AttributeError:
            room, run, out, self._own.memory = self._plan.single()
            self._own.bound = room, run, (out := out[: self._outputs])
        room[:] = inputs
        run()
        return out.copy()

    @cached_property
    def _in_bulk(self) -> list[tuple[Any, Plan]]:
        """For many inputs, a dense layer is a matrix product. Sparse ones in a row stay one pass."""
        steps: list[tuple[Any, Plan]] = []
        for is_dense, stages in groupby(self._stages, lambda stage: stage.starts is None):
            run = list(stages)
            if not is_dense:
                steps.append((None, Plan(run)))
                continue
            for stage in run:
                weights = np.zeros((padded(stage.inputs), len(stage.bias)), np.float32)
                weights[: stage.inputs] = stage.values
                steps.append(
                    (matmul.pack(weights, "fp32"), Plan([stage._replace(inputs=len(stage.bias), values=None)]))
                )
        return steps

    def many(self, inputs: np.ndarray, threads: int) -> np.ndarray:
        rows, count = np.ascontiguousarray(widened(inputs), np.float32), len(inputs)
        steps = self._in_bulk if count >= _WORTH_A_PRODUCT else [(None, self._plan)]
        with parallel(max(1, min(threads, count // _WORTH_A_THREAD))):
            for packed, plan in steps:
                out = empty((count, plan.width))
                if packed is not None:
                    matmul.multiply(rows, packed, out)
                plan.run(rows if packed is None else out, out)
                rows = out
        return rows[:, : self._outputs]


class DeviceDecoder:
    """On a GPU, with dense layers."""

    def __init__(self, device: Device, layers: list[Layer]) -> None:
        self._device, self._network, self._outputs = device, Network(device, layers), len(layers[-1].bias)
        self._packed = self._network.pack()

    def one(self, inputs: np.ndarray) -> np.ndarray:
        return self.many(inputs[None], 1)[0]

    def many(self, inputs: np.ndarray, threads: int) -> np.ndarray:
        logits = self._network.forward(self._device.array(widened(inputs)), self._packed)[-1]
        return self._device.get(logits[:, : self._outputs].softmax(dim=1))
