from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from manystream.kernels import LANES, Floats, Int64s, Ints, padded
from manystream.kernels.decode import SOFTMAX, Stage
from manystream.kernels.native.lanes import load_bytes
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch, empty
from manystream.kernels.native.vector import (
    Vector,
    address_of,
    exp,
    floats_at,
    inlined,
    ints_at,
    lane_max,
    lane_sum,
    load,
    maximum,
    part_range,
    pointer_to,
    signed_bytes_at,
    splat,
    store,
)
from manystream.kernels.units.cpu import activation

_KIND, _INPUTS, _WIDTH, _IN_BYTES, _SCALES, _BIAS, _VALUES, _STARTS, _SOURCES, _FIELDS = range(10)


@inlined
def _weights(values: int, in_bytes: bool, at: int) -> Vector:
    return load_bytes(signed_bytes_at(values), at) if in_bytes else load(floats_at(values), at)


@inlined
def _dense(stage: Int64s, in_bytes: bool, x: Floats, out: Floats, active: Ints) -> None:
    """Most pixels and rectifiers are 0, and their rows are not read. The others go four at a time."""
    values, width, count = stage[_VALUES], stage[_WIDTH], 0
    for i in range(stage[_INPUTS]):
        active[count] = i
        count += x[i] != 0
    for at in range(0, width, LANES):
        store(out, at, splat(0.0))
    for k in range(0, count - 3, 4):
        a, b, c, d = active[k], active[k + 1], active[k + 2], active[k + 3]
        xa, xb, xc, xd = splat(x[a]), splat(x[b]), splat(x[c]), splat(x[d])
        for at in range(0, width, LANES):
            one = xa * _weights(values, in_bytes, a * width + at) + xb * _weights(values, in_bytes, b * width + at)
            two = xc * _weights(values, in_bytes, c * width + at) + xd * _weights(values, in_bytes, d * width + at)
            store(out, at, load(out, at) + (one + two))
    for k in range(count & ~3, count):
        for at in range(0, width, LANES):
            store(out, at, load(out, at) + x[active[k]] * _weights(values, in_bytes, active[k] * width + at))


@inlined
def _sparse(stage: Int64s, in_bytes: bool, x: Floats, out: Floats) -> None:
    values, starts, sources = stage[_VALUES], ints_at(stage[_STARTS]), ints_at(stage[_SOURCES])
    for panel in range(stage[_WIDTH] // LANES):
        a = b = c = d = splat(0.0)
        block, end = np.int64(starts[panel]), starts[panel + 1]
        while block + 4 <= end:
            a += x[sources[block]] * _weights(values, in_bytes, block * LANES)
            b += x[sources[block + 1]] * _weights(values, in_bytes, (block + 1) * LANES)
            c += x[sources[block + 2]] * _weights(values, in_bytes, (block + 2) * LANES)
            d += x[sources[block + 3]] * _weights(values, in_bytes, (block + 3) * LANES)
            block += 4
        for rest in range(block, end):
            a += x[sources[rest]] * _weights(values, in_bytes, rest * LANES)
        store(out, panel * LANES, (a + b) + (c + d))


@inlined
def _finish(stage: Int64s, products: Floats, out: Floats) -> None:
    kind, width, peaks = stage[_KIND], stage[_WIDTH], splat(-np.inf)
    for at in range(0, width, LANES):
        value = load(products, at) * load(floats_at(stage[_SCALES]), at) + load(floats_at(stage[_BIAS]), at)
        peaks = maximum(peaks, value)
        store(out, at, activation(kind, value))
    if kind == SOFTMAX:
        peak, total = lane_max(peaks), splat(0.0)
        for at in range(0, width, LANES):
            store(out, at, exp(load(out, at) - peak))
            total += load(out, at)
        inverse = 1.0 / lane_sum(total)
        for at in range(0, width, LANES):
            store(out, at, load(out, at) * inverse)


@Kernel
def _decode(part: int, parts: int, plan: Int64s, inputs: Floats, rows: int, out: Floats, room: Floats) -> None:
    stages, widest, stride = plan[0], plan[1], plan[2]
    first, last = part_range(rows, part, parts)
    active = ints_at(address_of(pointer_to(room, 2 * widest)))
    for row in range(first, last):
        x = pointer_to(inputs, row * stride)
        for number in range(stages):
            stage = pointer_to(plan, (number + 1) * _FIELDS)
            y = pointer_to(out, row * stage[_WIDTH]) if number == stages - 1 else pointer_to(room, number % 2 * widest)
            # Each format is spelt out, so that it is compiled as a loop of its own.
            if stage[_STARTS] and stage[_IN_BYTES]:
                _sparse(stage, True, x, y)
            elif stage[_STARTS]:
                _sparse(stage, False, x, y)
            elif stage[_IN_BYTES]:
                _dense(stage, True, x, y, active)
            elif stage[_VALUES]:
                _dense(stage, False, x, y, active)
            _finish(stage, y if stage[_VALUES] else x, y)
            x = y


class Single(NamedTuple):
    """Fill `inputs`, call `run` and read `out`. Binding the arguments each time would cost more than a small model."""

    inputs: np.ndarray
    run: Callable[[], None]
    out: np.ndarray
    kept_alive: object


class Plan:
    """Stages, ready to run."""

    def __init__(self, stages: list[Stage]) -> None:
        self._stages, self.width = stages, len(stages[-1].bias)
        self._widest = max(max(padded(stage.inputs), len(stage.bias)) for stage in stages)
        self._table = np.zeros((len(stages) + 1, _FIELDS), np.int64)
        self._table[0, :3] = len(stages), self._widest, padded(stages[0].inputs)
        for row, stage in zip(self._table[1:], stages, strict=True):
            in_bytes = stage.values is not None and stage.values.dtype == np.int8
            addresses = (0 if array is None else array.ctypes.data for array in stage[2:])
            row[:] = stage.kind, stage.inputs, len(stage.bias), in_bytes, *addresses

    def run(self, inputs: np.ndarray, out: np.ndarray) -> None:
        """Both are padded to whole lanes."""
        _decode.configured(pieces=len(inputs) // 16)(self._table, inputs, len(inputs), out, Scratch(3 * self._widest))

    def single(self) -> Single:
        inputs, out, room = empty(padded(self._stages[0].inputs)), empty(self.width), empty(3 * self._widest)
        run = partial(_decode.entry, 0, 1, *_decode.encode(self._table, inputs, 1, out, room))
        return Single(inputs[: self._stages[0].inputs], run, out, (self, room))
