"""The kernel matrix on a CPU.

The output is cut into chunks of columns and blocks of rows. A chunk's dense parts are packed for matrix products, and
its sparse entries are hashed by feature. The blocks of rows then pass by, and the kernel function is applied while a
block's products are still in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from manystream.kernels import DOUBLE_LANES, LANES, Array, Doubles, Floats, Int64s, Ints
from manystream.kernels.gram import POLYNOMIAL, RBF, SIGMOID, Function, Points, Sums, float_points
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.doubles import exp_double, filled, is_double, load_widened, store_rounded
from manystream.kernels.native.lanes import transpose
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.tiles import FP32, INT16, Destination, LeftOperand, RightOperand, multiply_rows
from manystream.kernels.native.vector import (
    Vector,
    address_of,
    doubles_at,
    floats_at,
    int64s_at,
    load,
    maximum,
    minimum,
    part_range,
    pointer_to,
    store,
)
from manystream.runtime.settings import setting
from manystream.runtime.trace import Cost

_BLOCK_ROWS = 32
_MIN_CHUNK_COLUMNS = 64
_MAX_CHUNK_COLUMNS = 512
_SUM_CHUNK_COLUMNS = 2048  # `add_rows` works on so many columns at a time
_INT16_LENGTH = 45_000  # a point's length in int16: by the Cauchy-Schwarz inequality, no product then passes 2³¹
_INT16_LARGEST = 32_000
_MIN_EXPONENT = -80.0  # keeps denormal floats away
_HASH_MULTIPLIER = 0x61C8864680B583EB  # from the golden ratio
_ENTRY_WORDS = 3  # an entry of the hash table is a feature, a column, and the bits of a float64 value
_KIND, _GAMMA, _COEF0, _DEGREE = range(4)  # a `Function` as an array, since a kernel takes no floats


class _PointArrays(NamedTuple):
    """The arrays of `Points`, as a kernel takes them."""

    dense: Floats
    scales: Floats
    norms: Doubles
    starts: Int64s
    ids: Int64s
    values: Doubles


class _Shape(NamedTuple):
    """The sizes in one call of `fill`."""

    batches: int
    height: int  # rows in a batch
    width: int  # columns in a batch
    depth: int  # floats in a point's dense part
    chunk: int  # columns in a chunk
    max_entries: int  # sparse entries in a chunk


class _HashTable(NamedTuple):
    """A chunk's sparse entries by feature. Those with hash h are the entries from buckets[h] up to buckets[h + 1]."""

    buckets: Int64s
    entries: Int64s


class _Buffers(NamedTuple):
    """One thread's scratch memory in `fill`."""

    panels: Floats  # the chunk's dense parts, packed
    products: Floats  # [row, column]: the dot products of the dense parts
    block: Floats  # [row, depth]: the block's dense parts
    norms: Doubles  # [column]
    sparse_dots: Doubles  # [column]: one row's dot products of the sparse parts
    scales: Floats  # for the block's rows, and then for the chunk's columns
    table: _HashTable


def _int16_points(dense: np.ndarray, sparse: Any) -> Points:
    """Return points whose dense parts are each scaled and rounded to int16."""
    count, features = dense.shape
    points = float_points(dense[:, :0], sparse, float)
    integers = np.zeros((count + 1, features + features % 2), np.int16)
    scales = np.zeros(count + 1, np.float32)
    for first in range(0, count, _MAX_CHUNK_COLUMNS):
        floats = dense[first : first + _MAX_CHUNK_COLUMNS].astype(np.float32)
        rows = slice(first, first + len(floats))
        lengths = np.sqrt(np.einsum("ij,ij->i", floats, floats))
        largest = np.abs(floats).max(axis=1, initial=1e-15)
        scales[rows] = np.maximum(lengths / _INT16_LENGTH, largest / _INT16_LARGEST)
        rounded = np.rint(floats / scales[rows, None])
        integers[rows, :features] = rounded
        points.norms[rows] += np.einsum("ij,ij->i", rounded, rounded, dtype=float) * scales[rows].astype(float) ** 2
    return points._replace(dense=integers.view(np.float32), scales=scales)


def prepare(dense: np.ndarray, sparse: Any, precision: str) -> Points:
    """Return points whose `extra` is the largest number of sparse entries that a chunk of them can have."""
    if precision == "int16":
        points = _int16_points(dense, sparse)
    else:
        points = float_points(dense, sparse, float if precision == "fp64" else np.float32)
    entry_counts = np.sort(np.diff(points.starts))
    return points._replace(extra=int(entry_counts[-_MAX_CHUNK_COLUMNS:].sum()))


def _scratch_floats(shape: _Shape, itemsize: int) -> int:
    """Return the size of the memory that `_split_scratch` divides, in float32 numbers."""
    dense_numbers = (shape.chunk + _BLOCK_ROWS) * shape.depth + shape.chunk * _BLOCK_ROWS
    table_words = (_ENTRY_WORDS + 4) * shape.max_entries + 8  # there are up to four buckets for each entry
    return dense_numbers * itemsize // 4 + 2 * (3 * shape.chunk + _BLOCK_ROWS + table_words)


@inlined
def _split_scratch(scratch: Floats, shape: _Shape) -> _Buffers:
    products = pointer_to(scratch, shape.chunk * shape.depth)
    block = pointer_to(products, shape.chunk * _BLOCK_ROWS)
    norms = doubles_at(address_of(pointer_to(block, _BLOCK_ROWS * shape.depth)))
    sparse_dots = pointer_to(norms, shape.chunk)
    scales = floats_at(address_of(pointer_to(norms, 2 * shape.chunk)))
    entries = int64s_at(address_of(pointer_to(norms, 3 * shape.chunk + _BLOCK_ROWS)))
    buckets = pointer_to(entries, _ENTRY_WORDS * shape.max_entries)
    return _Buffers(scratch, products, block, norms, sparse_dots, scales, _HashTable(buckets, entries))


@inlined
def _copy_point(dense: Floats, depth: int, point: int, target: Floats) -> None:
    source = pointer_to(dense, point * depth)
    for k in range(depth):
        target[k] = source[k]


@inlined
def _pack(dense: Floats, depth: int, columns: Ints, count: int, panels: Floats, buffer: Floats) -> None:
    """Copy the points of `columns` into panels [depth, LANES]. This writes up to 15 vectors past the last panel."""
    for first in range(0, count, LANES):
        panel = pointer_to(panels, first * depth)
        for column in range(LANES):
            _copy_point(dense, depth, columns[first + column], pointer_to(buffer, column * depth))
        if is_double(dense):
            for index in range(depth * LANES):
                panel[index] = buffer[(index & (LANES - 1)) * depth + (index >> 4)]
        else:
            for k in range(0, depth, LANES):
                source = floats_at(address_of(pointer_to(buffer, k)))
                target = floats_at(address_of(pointer_to(panel, k * LANES)))
                transpose(source, depth, target, LANES)


@inlined
def _hash(feature: int, mask: int) -> int:
    return ((feature * _HASH_MULTIPLIER) >> 32) & mask


@not_inlined
def _hash_entries(points: _PointArrays, columns: Ints, count: int, table: _HashTable) -> int:
    """Put the sparse entries of `columns` into the table by a counting sort, and return the mask for `_hash`."""
    starts = points.starts
    buckets = table.buckets
    value_bits = int64s_at(address_of(points.values))
    total = 0
    for column in range(count):
        total += starts[columns[column] + 1] - starts[columns[column]]
    mask = 1
    while mask < 2 * total:
        mask = 2 * mask + 1
    for bucket in range(mask + 2):
        buckets[bucket] = 0
    for column in range(count):
        for index in range(starts[columns[column]], starts[columns[column] + 1]):
            buckets[_hash(points.ids[index], mask)] += 1
    for bucket in range(mask + 1):
        buckets[bucket + 1] += buckets[bucket]
    for column in range(count):
        for index in range(starts[columns[column]], starts[columns[column] + 1]):
            feature = points.ids[index]
            bucket = _hash(feature, mask)
            buckets[bucket] -= 1
            entry = pointer_to(table.entries, _ENTRY_WORDS * buckets[bucket])
            entry[0] = feature
            entry[1] = column
            entry[2] = value_bits[index]
    return mask


@inlined
def _add_sparse_dots(points: _PointArrays, point: int, table: _HashTable, mask: int, out: Doubles) -> None:
    """Add to out[column] the dot product of the sparse parts of `point` and of each column in the table."""
    buckets, entries = table
    entries_as_doubles = doubles_at(address_of(entries))
    for index in range(points.starts[point], points.starts[point + 1]):
        feature = points.ids[index]
        value = points.values[index]
        bucket = _hash(feature, mask)
        for entry in range(_ENTRY_WORDS * buckets[bucket], _ENTRY_WORDS * buckets[bucket + 1], _ENTRY_WORDS):
            if entries[entry] == feature:
                out[entries[entry + 1]] += value * entries_as_doubles[entry + 2]


@inlined
def _double_products(block: Doubles, rows: int, panels: Doubles, columns: int, depth: int, out: Doubles) -> None:
    """Multiply in float64. A tile is four rows by one panel, whose lower and upper halves are a vector each."""
    for column in range(0, columns, LANES):
        panel = pointer_to(panels, column * depth)
        for row in range(0, rows, 4):  # the buffers are large enough for the surplus rows
            low0 = high0 = low1 = high1 = low2 = high2 = low3 = high3 = filled(out, 0.0)
            tile = pointer_to(block, row * depth)
            for k in range(depth):
                low = load(panel, k * LANES)
                high = load(panel, k * LANES + DOUBLE_LANES)
                low0 = low0 + tile[k] * low
                high0 = high0 + tile[k] * high
                low1 = low1 + tile[depth + k] * low
                high1 = high1 + tile[depth + k] * high
                low2 = low2 + tile[2 * depth + k] * low
                high2 = high2 + tile[2 * depth + k] * high
                low3 = low3 + tile[3 * depth + k] * low
                high3 = high3 + tile[3 * depth + k] * high
            sums = low0, high0, low1, high1, low2, high2, low3, high3
            for index in range(8):
                store(out, (row + (index >> 1)) * columns + column + (index & 1) * DOUBLE_LANES, sums[index])


@inlined
def _float_products(
    precision: int, block: Floats, rows: int, panels: Floats, columns: int, depth: int, scales: Floats, out: Floats
) -> None:
    """Multiply in float32 or int16."""
    left = LeftOperand(block, scales, depth, 1)
    right = RightOperand(panels, pointer_to(scales, _BLOCK_ROWS), depth)
    multiply_rows(precision, left, rows, right, 0, columns, Destination(out, columns, 0))


@inlined
def _kernel_value(kind: int, dot: Vector, norms: Vector, gamma: float, coef0: float, degree: int) -> Vector:
    """Return K(a, b), given dot = a · b and norms = ‖a‖² + ‖b‖²."""
    if kind == RBF:
        return exp_double(maximum(_MIN_EXPONENT, minimum(0.0, gamma * (dot + dot - norms))))
    x = gamma * dot + coef0
    if kind == SIGMOID:  # tanh x, from exponentials that cannot overflow
        up = exp_double(minimum(0.0, x + x))
        down = exp_double(minimum(0.0, -2.0 * x))
        return (up - down) / (up + down)
    if kind == POLYNOMIAL:  # by repeated squaring
        power = x * 0.0 + 1.0
        while degree:
            if degree & 1:
                power = power * x
            x = x * x
            degree >>= 1
        return power
    return dot


@inlined
def _finish_row(
    kind: int, function: Doubles, buffers: _Buffers, row: int, count: int, norm: float, out: Floats
) -> None:
    """Write the kernel's values for one row of the block, and clear `sparse_dots` for the next row."""
    gamma = function[_GAMMA]
    coef0 = function[_COEF0]
    degree = int(function[_DEGREE])
    products = pointer_to(buffers.products, row * count)
    for column in range(0, count, DOUBLE_LANES):
        dot = load_widened(products, column) + load(buffers.sparse_dots, column)
        store(buffers.sparse_dots, column, filled(buffers.sparse_dots, 0.0))
        norms = norm + load(buffers.norms, column)
        store_rounded(out, column, _kernel_value(kind, dot, norms, gamma, coef0, degree))


@inlined
def _load_chunk(precision: int, points: _PointArrays, depth: int, columns: Ints, count: int, buffers: _Buffers) -> int:
    """Bring a chunk of columns into the buffers, and return the mask of its hash table."""
    _pack(points.dense, depth, columns, count, buffers.panels, buffers.block)
    mask = _hash_entries(points, columns, count, buffers.table)
    for column in range(count):
        buffers.norms[column] = points.norms[columns[column]]
        buffers.sparse_dots[column] = 0.0
        buffers.scales[_BLOCK_ROWS + column] = points.scales[columns[column]] if precision == INT16 else 1.0
    return mask


@inlined
def _load_block(precision: int, points: _PointArrays, depth: int, rows: Ints, count: int, buffers: _Buffers) -> None:
    """Bring a block of rows into the buffers. The last row is repeated up to a multiple of four."""
    for row in range((count + 3) & -4):
        point = rows[min(row, count - 1)]
        _copy_point(points.dense, depth, point, pointer_to(buffers.block, row * depth))
        buffers.scales[row] = points.scales[point] if precision == INT16 else 1.0


@inlined
def _dense_products(precision: int, rows: int, columns: int, depth: int, buffers: _Buffers) -> None:
    """Multiply the block by the chunk. Both branches are compiled for each dtype, which is why they cast pointers."""
    block = address_of(buffers.block)
    panels = address_of(buffers.panels)
    out = address_of(buffers.products)
    if is_double(buffers.block):
        _double_products(doubles_at(block), rows, doubles_at(panels), columns, depth, doubles_at(out))
    else:
        scales = buffers.scales
        _float_products(precision, floats_at(block), rows, floats_at(panels), columns, depth, scales, floats_at(out))


@Kernel
def _fill(
    part: int,
    parts: int,
    precision: int,
    shape: _Shape,
    left: _PointArrays,
    rows: Ints,
    right: _PointArrays,
    columns: Ints,
    function: Doubles,
    slots: Ints,
    out: Floats,
    scratch: Floats,
) -> None:
    buffers = _split_scratch(scratch, shape)
    chunks = -(-shape.width // shape.chunk)
    blocks = -(-shape.height // _BLOCK_ROWS)
    mask = 0
    first_job, last_job = part_range(shape.batches * chunks * blocks, part, parts)
    for job in range(first_job, last_job):
        batch = job // (chunks * blocks)
        first_column = job // blocks % chunks * shape.chunk
        first_row = job % blocks * _BLOCK_ROWS
        column_count = min(shape.chunk, shape.width - first_column)
        row_count = min(_BLOCK_ROWS, shape.height - first_row)
        if job == first_job or first_row == 0:
            chunk_columns = pointer_to(columns, batch * shape.width + first_column)
            mask = _load_chunk(precision, right, shape.depth, chunk_columns, column_count, buffers)
        block_start = batch * shape.height + first_row
        _load_block(precision, left, shape.depth, pointer_to(rows, block_start), row_count, buffers)
        _dense_products(precision, row_count, column_count, shape.depth, buffers)
        for row in range(row_count):
            index = block_start + row
            point = rows[index]
            _add_sparse_dots(left, point, buffers.table, mask, buffers.sparse_dots)
            slot = slots[index] if address_of(slots) else index
            target = pointer_to(out, slot * shape.width + first_column)
            if function[_KIND] == RBF:  # a constant kind, so that the usual kernel is compiled as a separate loop
                _finish_row(RBF, function, buffers, row, column_count, left.norms[point], target)
            else:
                _finish_row(int(function[_KIND]), function, buffers, row, column_count, left.norms[point], target)


@Kernel
def _add_rows(part: int, parts: int, rows: Floats, width: int, count: int, sums: Sums, target: Doubles) -> None:
    chunks = -(-width // _SUM_CHUNK_COLUMNS)
    first_job, last_job = part_range(count * chunks, part, parts)
    for job in range(first_job, last_job):
        sum_index = job % count
        first_column = job // count * _SUM_CHUNK_COLUMNS
        out = pointer_to(target, sums.offsets[sum_index] + first_column)
        chunk = pointer_to(rows, first_column)
        end = sums.starts[sum_index + 1]
        # Four terms go in one pass. Past the end, the last term is repeated with a weight of zero.
        for term0 in range(sums.starts[sum_index], end, 4):
            term1 = min(term0 + 1, end - 1)
            term2 = min(term0 + 2, end - 1)
            term3 = min(term0 + 3, end - 1)
            weight0 = sums.weights[term0]
            weight1 = sums.weights[term1] * (term1 > term0)
            weight2 = sums.weights[term2] * (term2 > term1)
            weight3 = sums.weights[term3] * (term3 > term2)
            row0 = pointer_to(chunk, sums.slots[term0] * width)
            row1 = pointer_to(chunk, sums.slots[term1] * width)
            row2 = pointer_to(chunk, sums.slots[term2] * width)
            row3 = pointer_to(chunk, sums.slots[term3] * width)
            for column in range(0, min(_SUM_CHUNK_COLUMNS, width - first_column), DOUBLE_LANES):
                total = load(out, column) + weight0 * load_widened(row0, column) + weight1 * load_widened(row1, column)
                store(out, column, total + weight2 * load_widened(row2, column) + weight3 * load_widened(row3, column))


IN_DOUBLES_TOO = (_fill, _add_rows)


def _arrays_of(points: Points) -> _PointArrays:
    return _PointArrays(points.dense, points.scales, points.norms, points.starts, points.ids, points.values)


def _chunk_columns(width: int, point_bytes: int) -> int:
    """Return how many columns make a chunk that stays in the cache."""
    fitting = 1000 * setting("svm.chunk-kb") // (point_bytes + 1) // 32 * 32
    return min(_MAX_CHUNK_COLUMNS, width, max(_MIN_CHUNK_COLUMNS, fitting))


def fill(
    left: Points, rows: Array, right: Points, columns: Array, function: Function, out: Array, slots: Array
) -> None:
    batches, height = rows.shape
    width = out.shape[1]
    depth = left.dense.shape[1]
    is_int16 = left.scales is not None
    shape = _Shape(batches, height, width, depth, _chunk_columns(width, out.itemsize * depth), right.extra)

    def cost() -> Cost:
        value_count = rows.size * width
        traffic = out.itemsize * (value_count + depth * (rows.size + columns.size))
        if is_int16:
            return Cost(traffic, 4 * value_count * depth, "int16")
        return Cost(traffic, 2 * value_count * depth, f"fp{8 * out.itemsize}")

    precision = INT16 if is_int16 else FP32
    scratch = Scratch(_scratch_floats(shape, out.itemsize))
    parameters = np.array(function, float)
    kernel = _fill.for_dtype_of(out).configured(pieces=batches * width // shape.chunk, cost=cost)
    kernel(precision, shape, _arrays_of(left), rows, _arrays_of(right), columns, parameters, slots, out, scratch)


def add_rows(rows: Array, sums: Sums, target: Array) -> None:
    count = len(sums.offsets)
    width = rows.shape[1]

    def cost() -> Cost:
        row_bytes = width * rows.itemsize * len(np.unique(sums.slots))
        target_bytes = width * 16 * count  # float64, read and written
        return Cost(row_bytes + target_bytes, 2 * width * len(sums.slots), "fp64")

    _add_rows.for_dtype_of(rows).configured(pieces=count, cost=cost)(rows, width, count, sums, target)
