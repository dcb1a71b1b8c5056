"""Run a trained network, from its inputs to its probabilities."""

import threading
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from manystream.dbn.layers import UNITS, Layer, pad_to_lanes
from manystream.dbn.network import Network
from manystream.kernels import padded
from manystream.kernels.decode import DecodePlan, PackedLayer
from manystream.kernels.decode.cpu import BoundCall, Plan
from manystream.kernels.devices import Device
from manystream.kernels.matmul import cpu as matmul
from manystream.kernels.native.memory import empty
from manystream.kernels.native.team import parallel
from manystream.kernels.softmax import ABSENT

_MIN_ROWS_FOR_MATMUL = 16
_MIN_ROWS_PER_THREAD = 64


class _Pass(NamedTuple):
    """One or more layers, applied to a whole batch."""

    plan: DecodePlan
    matrix: Any = None  # if not None, the inputs are first multiplied by this packed matrix


def _padded_copy(array: np.ndarray) -> np.ndarray:
    """Return a copy that is padded to whole lanes, and starts on a cache line."""
    array = pad_to_lanes(array)
    copy = empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def _pack_layer(layer: Layer) -> PackedLayer:
    bias = _padded_copy(layer.bias)
    if layer.unit == "softmax":
        bias[layer.outputs :] = ABSENT  # the padding gets no probability
    scales = _padded_copy(np.ones_like(layer.bias) if layer.scales is None else layer.scales)
    packed = PackedLayer(UNITS.index(layer.unit), layer.inputs, scales, bias, _padded_copy(layer.values))
    if layer.kept is None:
        return packed
    mask = layer.mask
    starts = np.cumsum([0, *mask.sum(axis=1)], dtype=np.int32)
    _, sources = mask.nonzero()
    return packed._replace(starts=starts, sources=sources.astype(np.int32))


def _is_dense(layer: PackedLayer) -> bool:
    return layer.starts is None


def _matmul_pass(layer: PackedLayer) -> _Pass:
    """Return a dense layer as a matrix product, followed by a plan that only scales, adds the bias and activates."""
    weights = np.zeros((padded(layer.inputs), layer.width), np.float32)
    weights[: layer.inputs] = layer.values
    activation = layer._replace(inputs=layer.width, values=None)
    return _Pass(Plan([activation]), matmul.pack(weights, "fp32"))


class Decoder:
    """Runs layers on the host, in the form in which they are stored. Threads may share it."""

    def __init__(self, layers: list[Layer]) -> None:
        self._layers = layers
        self._packed_layers = [_pack_layer(layer) for layer in layers]
        self._classes = layers[-1].outputs
        self._plan = Plan(self._packed_layers)
        self._per_thread = threading.local()

    def __reduce__(self) -> tuple[type["Decoder"], tuple[list[Layer]]]:
        return Decoder, (self._layers,)  # a plan holds addresses, so it must be built anew

    def decode_one(self, inputs: np.ndarray) -> np.ndarray:
        """Return the probability of each class for one vector of inputs."""
        try:
            call = self._per_thread.call
        except AttributeError:
            call = self._per_thread.call = self._bind()
        call.inputs[:] = inputs
        call.run()
        return call.out.copy()

    def decode_many(self, inputs: np.ndarray, threads: int) -> np.ndarray:
        """Return the probabilities [rows, classes] for the inputs [rows, inputs]."""
        rows = len(inputs)
        values = np.ascontiguousarray(pad_to_lanes(inputs), np.float32)
        passes = self._batch_passes if rows >= _MIN_ROWS_FOR_MATMUL else [_Pass(self._plan)]
        with parallel(max(1, min(threads, rows // _MIN_ROWS_PER_THREAD))):
            for plan, matrix in passes:
                out = empty((rows, plan.width))
                if matrix is None:
                    plan.run(values, out)
                else:
                    matmul.multiply(values, matrix, out)
                    plan.run(out, out)
                values = out
        return values[:, : self._classes]

    def _bind(self) -> BoundCall:
        call = self._plan.bind()
        return call._replace(out=call.out[: self._classes])

    @cached_property
    def _batch_passes(self) -> list[_Pass]:
        """The passes for many rows: a matrix product for each dense layer, and one pass for each run of sparse ones."""
        passes: list[_Pass] = []
        for is_dense, layers in groupby(self._packed_layers, _is_dense):
            if is_dense:
                passes.extend(map(_matmul_pass, layers))
            else:
                passes.append(_Pass(Plan(list(layers))))
        return passes


class DeviceDecoder:
    """Runs layers on a GPU, as dense matrices. It has the methods of `Decoder`."""

    def __init__(self, device: Device, layers: list[Layer]) -> None:
        self._device = device
        self._network = Network(device, layers)
        self._packed = self._network.pack()
        self._classes = layers[-1].outputs

    def decode_one(self, inputs: np.ndarray) -> np.ndarray:
        return self.decode_many(inputs[None], threads=1)[0]

    def decode_many(self, inputs: np.ndarray, threads: int) -> np.ndarray:
        logits = self._network.forward(self._device.array(pad_to_lanes(inputs)), self._packed)[-1]
        return self._device.get(logits[:, : self._classes].softmax(dim=1))
