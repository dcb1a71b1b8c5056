"""Forward-backward in float64 logarithms, for the rare sequence whose scores are too far apart to scale."""

import math

from manystream.kernels import Doubles, Floats, Ints
from manystream.kernels.native.doubles import is_double, width_of
from manystream.kernels.native.vector import address_of, doubles_at, inlined, not_inlined, pointer_to

_NEGLIGIBLE, _DOUBLE_NEGLIGIBLE = -40.0, -230.0


@inlined
def log_sum(terms: Doubles, matrix: Floats, step: int, count: int) -> float:
    """log Σ exp(terms[k] + matrix[k · step])."""
    top, total = -math.inf, 0.0
    for k in range(count):
        top = max(top, terms[k] + matrix[k * step])
    for k in range(count):
        gap = terms[k] + matrix[k * step] - top
        if gap > _NEGLIGIBLE:
            total += math.exp(gap)
    return top + math.log(total)


@not_inlined
def exact_posteriors(
    length: int, labels: int, slots: Ints, scores: Floats, transitions: Floats, pairs: Floats, weight: float, room: int
) -> float:
    """Returns log Z. `room` is the address of two padded rows of float64 for each token, for α and β."""
    width, alpha = width_of(scores, labels), doubles_at(room)
    beta, least = pointer_to(alpha, length * width), _DOUBLE_NEGLIGIBLE if is_double(scores) else _NEGLIGIBLE
    for t in range(length):
        matrix = pointer_to(transitions, slots[t] * labels * width)
        for j in range(labels):
            before = log_sum(pointer_to(alpha, (t - 1) * width), pointer_to(matrix, j), width, labels) if t else 0.0
            alpha[t * width + j] = before + scores[t * width + j]
    final, top, total = pointer_to(alpha, (length - 1) * width), -math.inf, 0.0
    for j in range(labels):
        top, beta[(length - 1) * width + j] = max(top, final[j]), 0.0
    for j in range(labels):
        total += math.exp(final[j] - top)
    log_z = top + math.log(total)
    for t in range(length - 1, -1, -1):
        later, place = pointer_to(beta, t * width), slots[t] * labels * width
        for j in range(labels):
            gap = alpha[t * width + j] + later[j] - log_z
            marginal = 0.0 if is_double(scores) and gap < least else math.exp(max(gap, least))
            later[j] += scores[t * width + j]
            scores[t * width + j] = weight * marginal
        for i in range(labels if t else 0):
            row, earlier = pointer_to(transitions, place + i * width), alpha[(t - 1) * width + i] - log_z
            beta[(t - 1) * width + i] = log_sum(later, row, 1, labels)
            for j in range(labels if address_of(pairs) else 0):
                gap = earlier + row[j] + later[j]
                if gap > least:
                    pairs[place + i * width + j] += weight * math.exp(gap)
    return log_z
