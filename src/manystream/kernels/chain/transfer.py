"""A span's transfer matrix on a CPU: a forward pass from each label, in float64 logarithms.

Each step multiplies probabilities. The rare entry that their lower limit would spoil is summed in logarithms instead.
"""

from manystream.kernels import DOUBLE_LANES, Doubles
from manystream.kernels.chain.logarithmic import log_sum
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.doubles import exp_double, filled, log_double, padded_width
from manystream.kernels.native.vector import lane_max, load, maximum, pointer_to, store
from manystream.kernels.sparse import NEVER

_LOWEST_TRUSTED = -260.0  # a smaller logarithm is too near the lower limit of `exp_double`


@inlined
def _sum_step(
    row: Doubles, labels: int, transitions: Doubles, probabilities: Doubles, terms: Doubles, out: Doubles
) -> None:
    """Set out[j] = log Σ exp(row[i] + transitions[i, j]). `probabilities` is exp(transitions); `terms` is a buffer."""
    width = padded_width(row, labels)
    tops = load(row, 0)
    for i in range(DOUBLE_LANES, width, DOUBLE_LANES):
        tops = maximum(tops, load(row, i))
    top = lane_max(tops)
    for i in range(0, width, DOUBLE_LANES):
        store(terms, i, exp_double(load(row, i) - top))
    for j in range(0, width, DOUBLE_LANES):
        total = filled(row, 0.0)
        for i in range(labels):
            total += terms[i] * load(probabilities, i * width + j)
        store(out, j, log_double(total) + top)
    for j in range(labels):
        if out[j] < top + _LOWEST_TRUSTED:
            out[j] = log_sum(row, pointer_to(transitions, j), width, labels)


@inlined
def _best_step(row: Doubles, labels: int, transitions: Doubles, out: Doubles) -> None:
    """Set out[j] = max(row[i] + transitions[i, j]) over i."""
    width = padded_width(row, labels)
    for j in range(0, width, DOUBLE_LANES):
        best = filled(row, NEVER)
        for i in range(labels):
            best = maximum(best, row[i] + load(transitions, i * width + j))
        store(out, j, best)


@not_inlined
def span_transfer(
    length: int, labels: int, scores: Doubles, transitions: Doubles, best: int, out: Doubles, buffer: Doubles
) -> None:
    """Write one span's transfer matrix to `out`, as [labels, labels]. The transitions are log probabilities.

    `buffer` holds three padded matrices and one padded row.
    """
    width = padded_width(scores, labels)
    size = labels * width
    alpha = buffer  # a row for each starting label
    incoming = pointer_to(buffer, size)  # the same, before a token's scores are added
    probabilities = pointer_to(buffer, 2 * size)
    terms = pointer_to(buffer, 3 * size)
    for k in range(0, size, DOUBLE_LANES):
        store(probabilities, k, exp_double(load(transitions, k)))
        store(incoming, k, load(transitions, k))
    for t in range(length):
        for row in range(0, size, width):
            for j in range(0, width, DOUBLE_LANES):
                store(alpha, row + j, load(incoming, row + j) + load(scores, t * width + j))
        if t == length - 1:
            break
        for row in range(0, size, width):
            if best:
                _best_step(pointer_to(alpha, row), labels, transitions, pointer_to(incoming, row))
            else:
                _sum_step(pointer_to(alpha, row), labels, transitions, probabilities, terms, pointer_to(incoming, row))
    for i in range(labels):
        for j in range(labels):
            out[i * labels + j] = alpha[i * width + j]
