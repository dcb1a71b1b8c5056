"""A span's transfer matrix on a CPU: a forward pass from each label, in float64 logarithms.

A step is a product of probabilities. The rare entry that their floor would spoil is summed in logarithms instead.
"""

from manystream.kernels import DOUBLE_LANES, Doubles
from manystream.kernels.chain.logarithmic import log_sum
from manystream.kernels.native.doubles import exp_double, filled, log_double, width_of
from manystream.kernels.native.vector import inlined, lane_max, load, maximum, not_inlined, pointer_to, store
from manystream.kernels.sparse import NEVER

_TRUSTED = -260.0


@inlined
def _sum_step(row: Doubles, labels: int, transitions: Doubles, matrix: Doubles, terms: Doubles, out: Doubles) -> None:
    width, peaks = width_of(row, labels), load(row, 0)
    for at in range(DOUBLE_LANES, width, DOUBLE_LANES):
        peaks = maximum(peaks, load(row, at))
    top = lane_max(peaks)
    for at in range(0, width, DOUBLE_LANES):
        store(terms, at, exp_double(load(row, at) - top))
    for at in range(0, width, DOUBLE_LANES):
        total = filled(row, 0.0)
        for i in range(labels):
            total += terms[i] * load(matrix, i * width + at)
        store(out, at, log_double(total) + top)
    for j in range(labels):
        if out[j] < top + _TRUSTED:
            out[j] = log_sum(row, pointer_to(transitions, j), width, labels)


@inlined
def _best_step(row: Doubles, labels: int, transitions: Doubles, out: Doubles) -> None:
    width = width_of(row, labels)
    for at in range(0, width, DOUBLE_LANES):
        best = filled(row, NEVER)
        for i in range(labels):
            best = maximum(best, row[i] + load(transitions, i * width + at))
        store(out, at, best)


@not_inlined
def span_transfer(
    length: int, labels: int, scores: Doubles, transitions: Doubles, best: int, out: Doubles, room: Doubles
) -> None:
    """The transitions are log probabilities."""
    width = width_of(scores, labels)
    size = labels * width
    rows, steps, matrix, terms = room, pointer_to(room, size), pointer_to(room, 2 * size), pointer_to(room, 3 * size)
    for at in range(0, size, DOUBLE_LANES):
        store(matrix, at, exp_double(load(transitions, at)))
        store(steps, at, load(transitions, at))
    for t in range(length):
        for row in range(0, size, width):
            for at in range(0, width, DOUBLE_LANES):
                store(rows, row + at, load(steps, row + at) + load(scores, t * width + at))
        for row in range(0, size if t < length - 1 else 0, width):
            if best:
                _best_step(pointer_to(rows, row), labels, transitions, pointer_to(steps, row))
            else:
                _sum_step(pointer_to(rows, row), labels, transitions, matrix, terms, pointer_to(steps, row))
    for i in range(labels):
        for j in range(labels):
            out[i * labels + j] = rows[i * width + j]
