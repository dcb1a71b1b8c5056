"""The emission kernels in Numba. The lanes of a vector hold neighbouring columns.

The inner loops keep four independent sums, of four observations or four features, so that no addition waits for the
one before it. Names that end in 0 to 3 belong to those four. Where fewer than four are left, the last one is repeated.
"""

from manystream.kernels import DOUBLE_LANES, Array, Doubles, Ints
from manystream.kernels.emission import DIAGONAL, LINEAR, TRIANGULAR, Densities
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.doubles import exp_double, filled, log_double
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import Vector, load, maximum, part_range, pointer_to, store
from manystream.kernels.sparse import NEVER
from manystream.runtime.trace import Cost

_BLOCK_STEPS = 64  # so many observations' weights stay in the first-level cache while each feature is summed


@inlined
def _four_indices(first: int, stop: int) -> tuple[int, int, int, int]:
    """Return four indices from `first` on, with `stop` − 1 in place of those that would reach `stop`."""
    return first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)


@inlined
def _score_steps(
    structure: int, first: int, last: int, features: int, columns: int, x: Doubles, densities: Densities, out: Doubles
) -> None:
    """Score the steps from `first` up to `last`. For each feature i, r = shifts[i] − Σ_j F[i, j] · x[j]."""
    for t in range(first, last, 4):
        t0, t1, t2, t3 = _four_indices(t, last)
        x0 = pointer_to(x, t0 * features)
        x1 = pointer_to(x, t1 * features)
        x2 = pointer_to(x, t2 * features)
        x3 = pointer_to(x, t3 * features)
        for column in range(0, columns, DOUBLE_LANES):
            score0 = score1 = score2 = score3 = load(densities.constants, column)
            factor_index = column
            for i in range(features):
                shift = filled(x, 0.0) if structure == LINEAR else load(densities.shifts, i * columns + column)
                r0 = r1 = r2 = r3 = shift
                first_j = 0 if structure == TRIANGULAR else i
                for j in range(first_j, i + 1):
                    factor = load(densities.factors, factor_index)
                    r0 -= x0[j] * factor
                    r1 -= x1[j] * factor
                    r2 -= x2[j] * factor
                    r3 -= x3[j] * factor
                    factor_index += columns
                if structure == LINEAR:
                    score0 -= r0
                    score1 -= r1
                    score2 -= r2
                    score3 -= r3
                else:
                    score0 -= r0 * r0
                    score1 -= r1 * r1
                    score2 -= r2 * r2
                    score3 -= r3 * r3
            store(out, t0 * columns + column, maximum(NEVER, score0))
            store(out, t1 * columns + column, maximum(NEVER, score1))
            store(out, t2 * columns + column, maximum(NEVER, score2))
            store(out, t3 * columns + column, maximum(NEVER, score3))


@Kernel
def _score(
    part: int, parts: int, steps: int, features: int, columns: int, x: Doubles, densities: Densities, out: Doubles
) -> None:
    first, last = part_range(steps, part, parts)
    # Each structure is passed as a constant, so that it is compiled as a separate loop without the branches.
    if densities.structure == LINEAR:
        _score_steps(LINEAR, first, last, features, columns, x, densities, out)
    elif densities.structure == DIAGONAL:
        _score_steps(DIAGONAL, first, last, features, columns, x, densities, out)
    else:
        _score_steps(TRIANGULAR, first, last, features, columns, x, densities, out)


@Kernel
def _mix(part: int, parts: int, steps: int, width: int, columns: int, components: Doubles, out: Doubles) -> None:
    first, last = part_range(steps, part, parts)
    for t in range(first, last):
        for state in range(0, width, DOUBLE_LANES):
            scores = pointer_to(components, t * columns + state)  # a state's components lie `width` apart
            largest = filled(out, NEVER)
            for offset in range(0, columns, width):
                largest = maximum(largest, load(scores, offset))
            total = filled(out, 0.0)
            for offset in range(0, columns, width):
                store(scores, offset, exp_double(load(scores, offset) - largest))
                total += load(scores, offset)
            store(out, t * width + state, largest + log_double(total))
            inverse = 1.0 / total
            for offset in range(0, columns, width):
                store(scores, offset, load(scores, offset) * inverse)


@Kernel
def _spread(part: int, parts: int, steps: int, width: int, columns: int, posteriors: Doubles, shares: Doubles) -> None:
    first, last = part_range(steps, part, parts)
    for t in range(first, last):
        for offset in range(t * columns, (t + 1) * columns, width):
            for state in range(0, width, DOUBLE_LANES):
                store(shares, offset + state, load(shares, offset + state) * load(posteriors, t * width + state))


@inlined
def _add_four_rows(out: Doubles, first: int, stop: int, columns: int, sums: Vector) -> None:
    """Add four vectors to the rows of `out` from `first` on, leaving out the rows from `stop` on."""
    for k in range(min(4, stop - first)):
        index = (first + k) * columns
        store(out, index, load(out, index) + sums[k])


@inlined
def _add_powers(
    steps: int, features: int, columns: int, x: Doubles, weights: Doubles, centres: Doubles, out: Doubles
) -> None:
    """Add Σ w, Σ w · d and Σ w · d² to `out`, for one vector of columns."""
    for i in range(0, features, 4):
        i0, i1, i2, i3 = _four_indices(i, features)
        centre0 = load(centres, i0 * columns)
        centre1 = load(centres, i1 * columns)
        centre2 = load(centres, i2 * columns)
        centre3 = load(centres, i3 * columns)
        count = sum0 = sum1 = sum2 = sum3 = square0 = square1 = square2 = square3 = filled(x, 0.0)
        for t in range(steps):
            w = load(weights, t * columns)
            row = pointer_to(x, t * features)
            d0 = row[i0] - centre0
            d1 = row[i1] - centre1
            d2 = row[i2] - centre2
            d3 = row[i3] - centre3
            count += w
            sum0 += w * d0
            sum1 += w * d1
            sum2 += w * d2
            sum3 += w * d3
            square0 += w * (d0 * d0)
            square1 += w * (d1 * d1)
            square2 += w * (d2 * d2)
            square3 += w * (d3 * d3)
        if i == 0:
            store(out, 0, load(out, 0) + count)
        sum_rows = pointer_to(out, columns)
        square_rows = pointer_to(out, (1 + features) * columns)
        _add_four_rows(sum_rows, i, features, columns, (sum0, sum1, sum2, sum3))
        _add_four_rows(square_rows, i, features, columns, (square0, square1, square2, square3))


@inlined
def _add_cross_products(
    steps: int, features: int, columns: int, x: Doubles, weights: Doubles, centres: Doubles, out: Doubles
) -> None:
    """Add Σ w · d_i · d_j for each j < i to `out`, for one vector of columns."""
    for i in range(1, features):
        centre_i = load(centres, i * columns)
        for j in range(0, i, 4):
            j0, j1, j2, j3 = _four_indices(j, i)
            centre0 = load(centres, j0 * columns)
            centre1 = load(centres, j1 * columns)
            centre2 = load(centres, j2 * columns)
            centre3 = load(centres, j3 * columns)
            sum0 = sum1 = sum2 = sum3 = filled(x, 0.0)
            for t in range(steps):
                row = pointer_to(x, t * features)
                weighted_d_i = load(weights, t * columns) * (row[i] - centre_i)
                sum0 += weighted_d_i * (row[j0] - centre0)
                sum1 += weighted_d_i * (row[j1] - centre1)
                sum2 += weighted_d_i * (row[j2] - centre2)
                sum3 += weighted_d_i * (row[j3] - centre3)
            rows_of_i = pointer_to(out, i * (i - 1) // 2 * columns)
            _add_four_rows(rows_of_i, j, i, columns, (sum0, sum1, sum2, sum3))


@Kernel
def _moments(
    part: int,
    parts: int,
    steps: int,
    features: int,
    columns: int,
    x: Doubles,
    weights: Doubles,
    centres: Doubles,
    has_cross_products: int,
    out: Doubles,
) -> None:
    first, last = part_range(columns // DOUBLE_LANES, part, parts)
    for t in range(0, steps, _BLOCK_STEPS):
        block_steps = min(_BLOCK_STEPS, steps - t)
        block_x = pointer_to(x, t * features)
        for column in range(first * DOUBLE_LANES, last * DOUBLE_LANES, DOUBLE_LANES):
            block_weights = pointer_to(weights, t * columns + column)
            column_centres = pointer_to(centres, column)
            sums = pointer_to(out, column)
            _add_powers(block_steps, features, columns, block_x, block_weights, column_centres, sums)
            if has_cross_products:
                cross_sums = pointer_to(sums, (1 + 2 * features) * columns)
                _add_cross_products(block_steps, features, columns, block_x, block_weights, column_centres, cross_sums)


@Kernel
def _by_symbol(
    part: int, parts: int, steps: int, width: int, symbols: Ints, table: Doubles, rows: Doubles, is_tally: int
) -> None:
    """Copy each symbol's row of `table` to `rows`, or if `is_tally`, add each of `rows` to its symbol's row."""
    first, last = part_range(width // DOUBLE_LANES, part, parts)
    for t in range(steps):
        table_row = pointer_to(table, symbols[t] * width)
        row = pointer_to(rows, t * width)
        for state in range(first * DOUBLE_LANES, last * DOUBLE_LANES, DOUBLE_LANES):
            if is_tally:
                store(table_row, state, load(table_row, state) + load(row, state))
            else:
                store(row, state, load(table_row, state))


def _cost(x: Array, by_column: Array, terms: int) -> Cost:
    """Return the cost of `terms` multiply-adds for each entry of `by_column` [step, column]."""
    return Cost(x.nbytes + by_column.nbytes, 2 * terms * by_column.size, "fp64")


def score(x: Array, densities: Densities, out: Array) -> None:
    steps, features = x.shape
    terms = len(densities.factors)
    if densities.structure != LINEAR:
        terms += features  # the squares
    _score.configured(cost=lambda: _cost(x, out, terms))(steps, features, out.shape[1], x, densities, out)


def mix(components: Array, out: Array) -> None:
    steps, width = out.shape
    _mix(steps, width, components.shape[1], components, out)


def spread(posteriors: Array, shares: Array) -> None:
    steps, width = posteriors.shape
    _spread(steps, width, shares.shape[1], posteriors, shares)


def moments(x: Array, weights: Array, centres: Array, out: Array) -> None:
    steps, features = x.shape
    has_cross_products = len(out) > 1 + 2 * features
    kernel = _moments.configured(cost=lambda: _cost(x, weights, len(out)))
    kernel(steps, features, out.shape[1], x, weights, centres, has_cross_products, out)


def look_up(symbols: Array, table: Array, out: Array) -> None:
    steps, width = out.shape
    _by_symbol(steps, width, symbols, table, out, False)


def tally(symbols: Array, weights: Array, table: Array) -> None:
    steps, width = weights.shape
    _by_symbol(steps, width, symbols, table, weights, True)
