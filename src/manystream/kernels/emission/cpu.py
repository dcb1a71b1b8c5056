"""Lanes hold components. Four observations, or four features, go at a time, so that no sum waits for itself."""

from manystream.kernels import DOUBLE_LANES, Array, Doubles, Ints
from manystream.kernels.emission import DIAGONAL, LINEAR, TRIANGULAR, Densities
from manystream.kernels.native.doubles import exp_double, filled, log_double
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import Vector, inlined, load, maximum, part_range, pointer_to, store
from manystream.kernels.sparse import NEVER
from manystream.runtime.trace import Cost

_STRETCH = 64  # observations whose weights stay in the first cache while each feature is summed


@inlined
def _score_rows(
    form: int, first: int, last: int, features: int, width: int, x: Doubles, constants: Doubles, factors: Doubles,
    shifts: Doubles, out: Doubles,
) -> None:  # fmt: skip
    for t in range(first, last, 4):
        u, v, w = min(t + 1, last - 1), min(t + 2, last - 1), min(t + 3, last - 1)
        p, q = pointer_to(x, t * features), pointer_to(x, u * features)
        r, s = pointer_to(x, v * features), pointer_to(x, w * features)
        for at in range(0, width, DOUBLE_LANES):
            a = b = c = d = load(constants, at)
            entry = at
            for i in range(features):
                e = f = g = h = filled(x, 0.0) if form == LINEAR else load(shifts, i * width + at)
                for j in range(0 if form == TRIANGULAR else i, i + 1):
                    factor = load(factors, entry)
                    e, f, g, h = e - p[j] * factor, f - q[j] * factor, g - r[j] * factor, h - s[j] * factor
                    entry += width
                if form == LINEAR:
                    a, b, c, d = a - e, b - f, c - g, d - h
                else:
                    a, b, c, d = a - e * e, b - f * f, c - g * g, d - h * h
            store(out, t * width + at, maximum(NEVER, a))
            store(out, u * width + at, maximum(NEVER, b))
            store(out, v * width + at, maximum(NEVER, c))
            store(out, w * width + at, maximum(NEVER, d))


@Kernel
def _score(
    part: int, parts: int, rows: int, features: int, width: int, x: Doubles, form: int, constants: Doubles,
    factors: Doubles, shifts: Doubles, out: Doubles,
) -> None:  # fmt: skip
    first, last = part_range(rows, part, parts)
    # Each form is spelt out, so that it is compiled as a loop of its own.
    if form == LINEAR:
        _score_rows(LINEAR, first, last, features, width, x, constants, factors, shifts, out)
    elif form == DIAGONAL:
        _score_rows(DIAGONAL, first, last, features, width, x, constants, factors, shifts, out)
    else:
        _score_rows(TRIANGULAR, first, last, features, width, x, constants, factors, shifts, out)


@Kernel
def _mix(part: int, parts: int, rows: int, width: int, size: int, components: Doubles, out: Doubles) -> None:
    first, last = part_range(rows, part, parts)
    for t in range(first, last):
        for at in range(0, width, DOUBLE_LANES):
            own, top, total = pointer_to(components, t * size + at), filled(out, NEVER), filled(out, 0.0)
            for place in range(0, size, width):
                top = maximum(top, load(own, place))
            for place in range(0, size, width):
                store(own, place, exp_double(load(own, place) - top))
                total += load(own, place)
            store(out, t * width + at, top + log_double(total))
            inverse = 1.0 / total
            for place in range(0, size, width):
                store(own, place, load(own, place) * inverse)


@Kernel
def _spread(part: int, parts: int, rows: int, width: int, size: int, posteriors: Doubles, shares: Doubles) -> None:
    first, last = part_range(rows, part, parts)
    for t in range(first, last):
        for place in range(t * size, (t + 1) * size, width):
            for at in range(0, width, DOUBLE_LANES):
                store(shares, place + at, load(shares, place + at) * load(posteriors, t * width + at))


@inlined
def _add_four(out: Doubles, first: int, last: int, width: int, sums: Vector) -> None:
    for k in range(min(4, last - first)):
        store(out, (first + k) * width, load(out, (first + k) * width) + sums[k])


@inlined
def _powers(rows: int, features: int, width: int, x: Doubles, weights: Doubles, centres: Doubles, out: Doubles) -> None:
    for i in range(0, features, 4):
        j, k, m = min(i + 1, features - 1), min(i + 2, features - 1), min(i + 3, features - 1)
        own = load(centres, i * width), load(centres, j * width), load(centres, k * width), load(centres, m * width)
        count = a = b = c = d = e = f = g = h = filled(x, 0.0)
        for t in range(rows):
            weight, row = load(weights, t * width), pointer_to(x, t * features)
            p, q, r, s = row[i] - own[0], row[j] - own[1], row[k] - own[2], row[m] - own[3]
            count, a, b, c, d = count + weight, a + weight * p, b + weight * q, c + weight * r, d + weight * s
            e, f, g, h = e + weight * (p * p), f + weight * (q * q), g + weight * (r * r), h + weight * (s * s)
        if i == 0:
            store(out, 0, load(out, 0) + count)
        _add_four(pointer_to(out, width), i, features, width, (a, b, c, d))
        _add_four(pointer_to(out, (1 + features) * width), i, features, width, (e, f, g, h))


@inlined
def _pairs(rows: int, features: int, width: int, x: Doubles, weights: Doubles, centres: Doubles, out: Doubles) -> None:
    for lead in range(1, features):
        centre = load(centres, lead * width)
        for i in range(0, lead, 4):
            j, k, m = min(i + 1, lead - 1), min(i + 2, lead - 1), min(i + 3, lead - 1)
            own = load(centres, i * width), load(centres, j * width), load(centres, k * width), load(centres, m * width)
            a = b = c = d = filled(x, 0.0)
            for t in range(rows):
                row = pointer_to(x, t * features)
                weight = load(weights, t * width) * (row[lead] - centre)
                a, b = a + weight * (row[i] - own[0]), b + weight * (row[j] - own[1])
                c, d = c + weight * (row[k] - own[2]), d + weight * (row[m] - own[3])
            _add_four(pointer_to(out, lead * (lead - 1) // 2 * width), i, lead, width, (a, b, c, d))


@Kernel
def _moments(
    part: int, parts: int, rows: int, features: int, width: int, x: Doubles, weights: Doubles, centres: Doubles,
    crossed: int, out: Doubles,
) -> None:  # fmt: skip
    first, last = part_range(width // DOUBLE_LANES, part, parts)
    for t in range(0, rows, _STRETCH):
        count, own = min(_STRETCH, rows - t), pointer_to(x, t * features)
        for at in range(first * DOUBLE_LANES, last * DOUBLE_LANES, DOUBLE_LANES):
            column, sums = pointer_to(weights, t * width + at), pointer_to(out, at)
            _powers(count, features, width, own, column, pointer_to(centres, at), sums)
            if crossed:
                sums = pointer_to(sums, (1 + 2 * features) * width)
                _pairs(count, features, width, own, column, pointer_to(centres, at), sums)


@Kernel
def _by_symbol(
    part: int, parts: int, count: int, width: int, symbols: Ints, table: Doubles, rows: Doubles, adding: int
) -> None:
    first, last = part_range(width // DOUBLE_LANES, part, parts)
    for t in range(count):
        entry, row = pointer_to(table, symbols[t] * width), pointer_to(rows, t * width)
        for at in range(first * DOUBLE_LANES, last * DOUBLE_LANES, DOUBLE_LANES):
            if adding:
                store(entry, at, load(entry, at) + load(row, at))
            else:
                store(row, at, load(entry, at))


def _cost(x: Array, columns: Array, terms: int) -> Cost:
    return Cost(x.nbytes + columns.nbytes, 2 * terms * columns.size, "fp64")


def score(x: Array, densities: Densities, out: Array) -> None:
    terms = len(densities.factors) + x.shape[1] * (densities.form != LINEAR)
    _score.configured(cost=lambda: _cost(x, out, terms))(*x.shape, out.shape[1], x, *densities, out)


def mix(components: Array, out: Array) -> None:
    _mix(*out.shape, components.shape[1], components, out)


def spread(posteriors: Array, shares: Array) -> None:
    _spread(*posteriors.shape, shares.shape[1], posteriors, shares)


def moments(x: Array, weights: Array, centres: Array, out: Array) -> None:
    _moments.configured(cost=lambda: _cost(x, weights, len(out)))(
        *x.shape, out.shape[1], x, weights, centres, len(out) > 1 + 2 * x.shape[1], out
    )


def look_up(symbols: Array, table: Array, out: Array) -> None:
    _by_symbol(*out.shape, symbols, table, out, False)


def tally(symbols: Array, weights: Array, table: Array) -> None:
    _by_symbol(*weights.shape, symbols, table, weights, True)
