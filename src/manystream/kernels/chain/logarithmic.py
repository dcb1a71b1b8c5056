"""Forward-backward in float64 logarithms, for the rare sequence whose scores are too far apart to scale."""

import math

from manystream.kernels import Doubles, Floats, Ints
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.doubles import is_double, padded_width
from manystream.kernels.native.vector import address_of, pointer_to

# Logarithms of probabilities that are too small to matter, in a result of float32 and in one of float64.
_NEGLIGIBLE = -40.0
_DOUBLE_NEGLIGIBLE = -230.0


@inlined
def log_sum(terms: Doubles, matrix: Floats, stride: int, count: int) -> float:
    """Return log Σ exp(terms[k] + matrix[k · stride]) over k < count."""
    top = -math.inf
    for k in range(count):
        top = max(top, terms[k] + matrix[k * stride])
    total = 0.0
    for k in range(count):
        gap = terms[k] + matrix[k * stride] - top
        if gap > _NEGLIGIBLE:
            total += math.exp(gap)
    return top + math.log(total)


@inlined
def _forward(length: int, labels: int, slots: Ints, scores: Floats, transitions: Floats, alpha: Doubles) -> float:
    """Fill in log α, and return log Z."""
    width = padded_width(scores, labels)
    for t in range(length):
        matrix = pointer_to(transitions, slots[t] * labels * width)
        for j in range(labels):
            incoming = log_sum(pointer_to(alpha, (t - 1) * width), pointer_to(matrix, j), width, labels) if t else 0.0
            alpha[t * width + j] = incoming + scores[t * width + j]
    last_alpha = pointer_to(alpha, (length - 1) * width)
    top = -math.inf
    for j in range(labels):
        top = max(top, last_alpha[j])
    total = 0.0
    for j in range(labels):
        total += math.exp(last_alpha[j] - top)
    return top + math.log(total)


@not_inlined
def exact_posteriors(
    length: int, labels: int, slots: Ints, scores: Floats, transitions: Floats, pairs: Floats, weight: float,
    buffer: Doubles,
) -> float:  # fmt: skip
    """Replace one sequence's scores by weighted marginals, add its expected transitions to `pairs`, and return log Z.

    `buffer` holds two padded rows for each token, for α and β.
    """
    width = padded_width(scores, labels)
    negligible = _DOUBLE_NEGLIGIBLE if is_double(scores) else _NEGLIGIBLE
    alpha = buffer
    beta = pointer_to(buffer, length * width)
    log_z = _forward(length, labels, slots, scores, transitions, alpha)
    for j in range(labels):
        beta[(length - 1) * width + j] = 0.0
    for t in range(length - 1, -1, -1):
        suffix = pointer_to(beta, t * width)  # log β_t, to which the token's scores are then added
        for j in range(labels):
            log_marginal = alpha[t * width + j] + suffix[j] - log_z
            is_impossible = is_double(scores) and log_marginal < negligible
            marginal = 0.0 if is_impossible else math.exp(max(log_marginal, negligible))
            suffix[j] += scores[t * width + j]
            scores[t * width + j] = weight * marginal
        if t == 0:
            break
        for i in range(labels):
            row_start = (slots[t] * labels + i) * width
            row = pointer_to(transitions, row_start)
            beta[(t - 1) * width + i] = log_sum(suffix, row, 1, labels)
            if address_of(pairs):
                prefix = alpha[(t - 1) * width + i] - log_z
                for j in range(labels):
                    log_marginal = prefix + row[j] + suffix[j]
                    if log_marginal > negligible:
                        pairs[row_start + j] += weight * math.exp(log_marginal)
    return log_z
