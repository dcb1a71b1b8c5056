"""A chunk of columns is packed, and its sparse entries are hashed by feature. Rows then pass by in blocks.

The kernel function is applied while a block's products are still in the cache.
"""

from typing import Any

import numpy as np

from manystream.kernels import DOUBLE_LANES, LANES, Array, Doubles, Floats, Int64s, Ints
from manystream.kernels.gram import POLYNOMIAL, RBF, SIGMOID, Function, Points, Sums, unrounded
from manystream.kernels.native.doubles import exp_double, filled, is_double, load_widened, store_rounded
from manystream.kernels.native.lanes import transpose
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.tiles import FP32, INT16, TILE_PANELS, multiply_tile, tile_height
from manystream.kernels.native.vector import (
    Vector,
    address_of,
    doubles_at,
    floats_at,
    inlined,
    int64s_at,
    load,
    maximum,
    minimum,
    not_inlined,
    part_range,
    pointer_to,
    store,
)
from manystream.runtime.settings import setting
from manystream.runtime.trace import Cost

_ROWS, _MOST_COLUMNS = 32, 512
_LENGTH = 45_000  # of a point in int16: by the Cauchy-Schwarz inequality, no product then passes 2³¹
_DENSE, _SCALES, _NORMS, _STARTS, _IDS, _VALUES = range(6)
_LEAST_EXPONENT = -80.0  # keeps denormal floats away


def prepare(dense: np.ndarray, sparse: Any, precision: str) -> Points:
    if precision != "int16":
        points = unrounded(dense, sparse, float if precision == "fp64" else np.float32)
    else:
        points, pairs = unrounded(dense[:, :0], sparse, float), -(-dense.shape[1] // 2)
        shorts, scales = np.zeros((len(dense) + 1, 2 * pairs), np.int16), np.zeros(len(dense) + 1, np.float32)
        for at in range(0, len(dense), _MOST_COLUMNS):
            own = dense[at : at + _MOST_COLUMNS].astype(np.float32)
            rows, lengths = slice(at, at + len(own)), np.sqrt(np.einsum("ij,ij->i", own, own))
            scales[rows] = np.maximum(lengths / _LENGTH, np.abs(own).max(axis=1, initial=1e-15) / 32_000)
            shorts[rows, : own.shape[1]] = own = np.rint(own / scales[rows, None])
            points.norms[rows] += np.einsum("ij,ij->i", own, own, dtype=float) * scales[rows].astype(float) ** 2
        points = points._replace(dense=shorts.view(np.float32), scales=scales)
    return points._replace(extra=int(np.sort(np.diff(points.starts))[-_MOST_COLUMNS:].sum()))  # entries in a chunk


@inlined
def _copy_point(dense: Floats, depth: int, point: int, target: Floats) -> None:
    source = pointer_to(dense, point * depth)
    for k in range(depth):
        target[k] = source[k]


@inlined
def _pack(dense: Floats, depth: int, columns: Ints, count: int, panels: Floats, room: Floats) -> None:
    """Writes up to 15 vectors past the last panel."""
    for first in range(0, count, LANES):
        out = pointer_to(panels, first * depth)
        for column in range(LANES):
            _copy_point(dense, depth, columns[first + column], pointer_to(room, column * depth))
        if is_double(dense):
            for at in range(depth * LANES):
                out[at] = room[(at & LANES - 1) * depth + (at >> 4)]
        else:
            for k in range(0, depth, LANES):
                source, target = address_of(pointer_to(room, k)), address_of(pointer_to(out, k * LANES))
                transpose(floats_at(source), depth, floats_at(target), LANES)


@inlined
def _bucket(feature: int, mask: int) -> int:
    return ((feature * 0x61C8864680B583EB) >> 32) & mask


@not_inlined
def _hash_entries(points: Int64s, columns: Ints, count: int, buckets: Int64s, entries: Int64s) -> int:
    """Entries of (feature, column, value), from buckets[h] up to buckets[h + 1]. Returns the mask of h."""
    starts, ids, values, total = int64s_at(points[_STARTS]), int64s_at(points[_IDS]), int64s_at(points[_VALUES]), 0
    for column in range(count):
        total += starts[columns[column] + 1] - starts[columns[column]]
    mask = 1
    while mask < 2 * total:
        mask = 2 * mask + 1
    for bucket in range(mask + 2):
        buckets[bucket] = 0
    for column in range(count):
        for at in range(starts[columns[column]], starts[columns[column] + 1]):
            buckets[_bucket(ids[at], mask)] += 1
    for bucket in range(mask + 1):
        buckets[bucket + 1] += buckets[bucket]
    for column in range(count):
        for at in range(starts[columns[column]], starts[columns[column] + 1]):
            bucket = _bucket(ids[at], mask)
            buckets[bucket] -= 1
            own = pointer_to(entries, 3 * buckets[bucket])
            own[0], own[1], own[2] = ids[at], column, values[at]
    return mask


@inlined
def _add_sparse(points: Int64s, point: int, mask: int, buckets: Int64s, entries: Int64s, out: Doubles) -> None:
    starts, ids, values = int64s_at(points[_STARTS]), int64s_at(points[_IDS]), doubles_at(points[_VALUES])
    numbers = doubles_at(address_of(entries))
    for at in range(starts[point], starts[point + 1]):
        feature, value, bucket = ids[at], values[at], _bucket(ids[at], mask)
        for entry in range(3 * buckets[bucket], 3 * buckets[bucket + 1], 3):
            if entries[entry] == feature:
                out[entries[entry + 1]] += value * numbers[entry + 2]


@inlined
def _double_products(block: Doubles, rows: int, panels: Doubles, columns: int, depth: int, out: Doubles) -> None:
    for column in range(0, columns, LANES):
        panel = pointer_to(panels, column * depth)
        for row in range(0, rows, 4):  # the block has room for surplus rows
            a = b = c = d = e = f = g = h = filled(out, 0.0)
            own = pointer_to(block, row * depth)
            for k in range(depth):
                low, high = load(panel, k * LANES), load(panel, k * LANES + DOUBLE_LANES)
                p, q, r, s = own[k], own[depth + k], own[2 * depth + k], own[3 * depth + k]
                a, b, c, d = a + p * low, b + p * high, c + q * low, d + q * high
                e, f, g, h = e + r * low, f + r * high, g + s * low, h + s * high
            sums = a, b, c, d, e, f, g, h
            for at in range(8):
                store(out, (row + (at >> 1)) * columns + column + (at & 1) * DOUBLE_LANES, sums[at])


@inlined
def _float_products(
    form: int, block: Floats, rows: int, panels: Floats, columns: int, depth: int, scales: Floats, out: Floats
) -> None:
    """`scales` has the rows', then the columns'."""
    for column in range(0, columns, TILE_PANELS * LANES):
        row, wide = 0, min(TILE_PANELS, (columns - column) // LANES)
        while row < rows:
            height = tile_height(form, rows - row)
            multiply_tile(
                (form, height, wide),
                (
                    pointer_to(block, row * depth), depth, 1, pointer_to(scales, row), pointer_to(panels, column * depth), depth,
                    pointer_to(scales, _ROWS + column), depth, pointer_to(out, row * columns + column), columns, 0,
                ),
            )  # fmt: skip
            row += height


@inlined
def _value(kind: int, dot: Vector, norms: Vector, gamma: float, coef0: float, degree: int) -> Vector:
    if kind == RBF:
        return exp_double(maximum(_LEAST_EXPONENT, minimum(0.0, gamma * (dot + dot - norms))))
    x = gamma * dot + coef0
    if kind == SIGMOID:
        up, down = exp_double(minimum(0.0, x + x)), exp_double(minimum(0.0, -2.0 * x))
        return (up - down) / (up + down)
    if kind == POLYNOMIAL:
        dot = x * 0.0 + 1.0
        while degree:
            dot, x, degree = dot * x if degree & 1 else dot, x * x, degree >> 1
    return dot


@inlined
def _finish(
    kind: int, count: int, products: Floats, sparse: Doubles, norm: float, norms: Doubles, numbers: Doubles, out: Floats
) -> None:
    gamma, coef0, degree = numbers[1], numbers[2], int(numbers[3])
    for at in range(0, count, DOUBLE_LANES):
        dot = load_widened(products, at) + load(sparse, at)
        store(sparse, at, filled(sparse, 0.0))
        store_rounded(out, at, _value(kind, dot, norm + load(norms, at), gamma, coef0, degree))


@Kernel
def _fill(
    part: int, parts: int, form: int, depth: int, chunk: int, batches: int, height: int, width: int, left: Int64s,
    left_dense: Floats, rows: Ints, right: Int64s, right_dense: Floats, columns: Ints, most: int, numbers: Doubles,
    slots: Ints, out: Floats, room: Floats,
) -> None:  # fmt: skip
    panels, products, block = room, pointer_to(room, chunk * depth), pointer_to(room, chunk * (depth + _ROWS))
    norms = doubles_at(address_of(pointer_to(block, _ROWS * depth)))
    sparse, scales = pointer_to(norms, chunk), floats_at(address_of(pointer_to(norms, 2 * chunk)))
    entries = int64s_at(address_of(pointer_to(norms, 3 * chunk + _ROWS)))
    buckets, chunks, blocks, mask = pointer_to(entries, 3 * most), -(-width // chunk), -(-height // _ROWS), 0
    first, last = part_range(batches * chunks * blocks, part, parts)
    for job in range(first, last):
        batch, start, top = job // (chunks * blocks), job // blocks % chunks * chunk, job % blocks * _ROWS
        wide, tall, own = min(chunk, width - start), min(_ROWS, height - top), pointer_to(rows, batch * height + top)
        if job == first or not top:
            chosen = pointer_to(columns, batch * width + start)
            _pack(right_dense, depth, chosen, wide, panels, block)
            mask = _hash_entries(right, chosen, wide, buckets, entries)
            for column in range(wide):
                norms[column], sparse[column] = doubles_at(right[_NORMS])[chosen[column]], 0.0
                scales[_ROWS + column] = floats_at(right[_SCALES])[chosen[column]] if form == INT16 else 1.0
        for row in range((tall + 3) & -4):
            point = own[min(row, tall - 1)]
            _copy_point(left_dense, depth, point, pointer_to(block, row * depth))
            scales[row] = floats_at(left[_SCALES])[point] if form == INT16 else 1.0
        a, b, c = address_of(block), address_of(panels), address_of(products)
        if is_double(out):
            _double_products(doubles_at(a), tall, doubles_at(b), wide, depth, doubles_at(c))
        else:
            _float_products(form, floats_at(a), tall, floats_at(b), wide, depth, scales, floats_at(c))
        for row in range(tall):
            _add_sparse(left, own[row], mask, buckets, entries, sparse)
            place, norm = batch * height + top + row, doubles_at(left[_NORMS])[own[row]]
            source = pointer_to(products, row * wide)
            target = pointer_to(out, (slots[place] if address_of(slots) else place) * width + start)
            if numbers[0] == RBF:  # spelt out, so that it is compiled as a loop of its own
                _finish(RBF, wide, source, sparse, norm, norms, numbers, target)
            else:
                _finish(int(numbers[0]), wide, source, sparse, norm, norms, numbers, target)


@Kernel
def _add_rows(
    part: int, parts: int, rows: Floats, width: int, count: int, starts: Int64s, slots: Ints, weights: Doubles,
    offsets: Int64s, target: Doubles,
) -> None:  # fmt: skip
    chunks = -(-width // 2048)
    first, last = part_range(count * chunks, part, parts)
    for job in range(first, last):
        start, end = job // count * 2048, starts[job % count + 1]
        out, own = pointer_to(target, offsets[job % count] + start), pointer_to(rows, start)
        for e in range(starts[job % count], end, 4):
            f, g, h = min(e + 1, end - 1), min(e + 2, end - 1), min(e + 3, end - 1)
            p, q, r, s = weights[e], weights[f] * (f > e), weights[g] * (g > f), weights[h] * (h > g)
            a, b = pointer_to(own, slots[e] * width), pointer_to(own, slots[f] * width)
            c, d = pointer_to(own, slots[g] * width), pointer_to(own, slots[h] * width)
            for at in range(0, min(2048, width - start), DOUBLE_LANES):
                total = load(out, at) + p * load_widened(a, at) + q * load_widened(b, at)
                store(out, at, total + r * load_widened(c, at) + s * load_widened(d, at))


def _addresses(points: Points) -> np.ndarray:
    return np.array([0 if array is None else array.ctypes.data for array in points[:6]])


def fill(
    left: Points, rows: Array, right: Points, columns: Array, function: Function, out: Array, slots: Array
) -> None:
    depth, size, most, width = left.dense.shape[1], out.itemsize, right.extra, out.shape[1]
    chunk = min(_MOST_COLUMNS, width, max(64, 1000 * setting("svm.chunk-kb") // (size * depth + 1) // 32 * 32))
    room = ((chunk + _ROWS) * depth + chunk * _ROWS) * size // 4 + 2 * (3 * chunk + _ROWS + 7 * most + 8)
    form, values = f"fp{8 * size}" if left.scales is None else "int16", rows.size * width
    cost = Cost(
        size * (values + depth * (rows.size + columns.size)), 2 * values * depth * (1 + (form == "int16")), form
    )
    _fill.for_dtype_of(out).configured(pieces=len(rows) * width // chunk, cost=lambda: cost)(
        FP32 if left.scales is None else INT16,
        depth,
        chunk,
        *rows.shape,
        width,
        _addresses(left),
        left.dense,
        rows,
        _addresses(right),
        right.dense,
        columns,
        most,
        np.array(function, float),
        slots,
        out,
        Scratch(room),
    )


def add_rows(rows: Array, sums: Sums, target: Array) -> None:
    count, width = len(sums.offsets), rows.shape[1]

    def cost() -> Cost:
        return Cost(
            width * (rows.itemsize * len(np.unique(sums.slots)) + 16 * count), 2 * width * len(sums.slots), "fp64"
        )

    _add_rows.for_dtype_of(rows).configured(pieces=count, cost=cost)(rows, width, count, *sums, target)
