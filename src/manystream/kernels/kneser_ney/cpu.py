"""Kneser-Ney's interpolation on a CPU. `reference` describes the functions."""

import numpy as np

from manystream.kernels import Doubles, Floats, Ints
from manystream.kernels.kneser_ney import Interpolated
from manystream.kernels.native.launch import Kernel


@Kernel
def _interpolate(
    part: int, parts: int, fanouts: Ints, contexts: int, adjusted: Ints, lower: Floats, discounts: Doubles,
    out: Interpolated,
) -> None:  # fmt: skip
    """discounts[0] is 0, for a dropped n-gram."""
    first = 0
    for context in range(contexts):
        stop = first + fanouts[context]
        total = 0
        kept = 0
        given_up = 0.0
        for index in range(first, stop):
            count = adjusted[index]
            total += abs(count)
            kept += count > 0
            given_up += discounts[min(max(count, 0), 3)] + max(-count, 0)
        inverse = 1.0 / max(total, 1)
        left_over = given_up * inverse if total else 1.0
        for index in range(first, stop):
            count = max(adjusted[index], 0)
            out.probabilities[index] = (count - discounts[min(count, 3)]) * inverse + left_over * lower[index]
        out.left_over[context] = left_over
        out.kept[context] = kept
        first = stop


def interpolate(fanouts: np.ndarray, adjusted: np.ndarray, lower: np.ndarray, discounts: np.ndarray) -> Interpolated:
    contexts = len(fanouts)
    out = Interpolated(
        np.empty(len(adjusted), np.float32), np.empty(contexts, np.float32), np.empty(contexts, np.int32)
    )
    _interpolate(fanouts, contexts, adjusted, lower, np.append(0.0, discounts), out)
    return out


@Kernel
def _link(part: int, parts: int, values: Ints, first_words: Ints, count: int, next_index: Ints, rows: Ints) -> None:
    for row in range(count):
        word = first_words[row]
        rows[2 * row] = next_index[word]
        rows[2 * row + 1] = values[row]
        next_index[word] += 1


def link_extensions(
    probabilities: np.ndarray, counts: np.ndarray, first_words: np.ndarray, next_index: np.ndarray
) -> np.ndarray:
    rows = np.empty((len(first_words), 2), np.int32)
    _link(np.repeat(probabilities, counts).view(np.int32), first_words, len(rows), next_index, rows)
    return rows
