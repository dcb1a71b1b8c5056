"""The loss of every word on a CPU."""

import math

import numpy as np

from manystream.kernels import LANES, Doubles, Floats
from manystream.kernels.distribution import Logits, Runs
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.lanes import first_lanes
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import (
    address_of,
    exp,
    lane_max,
    lane_sum,
    load,
    maximum,
    part_range,
    pointer_to,
    splat,
    store,
)


@inlined
def _add_bias(logits: Logits, row: int, out: Floats) -> None:
    for j in range(0, logits.width, LANES):
        store(out, j, load(logits.products, row * logits.width + j) + load(logits.bias, j))


@inlined
def _log_sum_exp(values: Floats, count: int) -> float:
    """Return ln Σ exp of `count` values, which need not fill whole vectors. A vector after them must be readable."""
    peaks = splat(values[0])
    for j in range(0, count, LANES):
        peaks = maximum(peaks, first_lanes(count - j, load(values, j), peaks))
    peak = lane_max(peaks)
    total = 0.0
    for block in range(0, count, 1024):  # block sums go into a double, so a million terms lose nothing
        sums = splat(0.0)
        for j in range(block, min(block + 1024, count), LANES):
            sums += first_lanes(count - j, exp(load(values, j) - peak), splat(0.0))
        total += lane_sum(sums)
    return math.log(total) + peak


@Kernel
def _losses(
    part: int, parts: int, rows: int, words: Logits, classes: Logits, runs: Runs, factor: Doubles, out: Doubles,
    buffer: Floats,
) -> None:  # fmt: skip
    has_classes = address_of(classes.products) != 0
    word_count = runs.bounds[runs.run_count]
    class_logits = pointer_to(buffer, words.width)
    scale = factor[0]
    first, last = part_range(rows, part, parts)
    for row in range(first, last):
        _add_bias(words, row, buffer)
        _add_bias(classes, row, class_logits)
        class_normaliser = _log_sum_exp(class_logits, runs.run_count) if has_classes else 0.0
        for run in range(runs.run_count):
            start = runs.bounds[run]
            size = runs.bounds[run + 1] - start
            logits = pointer_to(buffer, start)
            offset = _log_sum_exp(logits, size)
            if has_classes:
                offset += class_normaliser - class_logits[run]
            run_out = pointer_to(out, row * word_count + start)
            for word in range(size):
                run_out[word] = scale * (offset - logits[word])


def losses(words: Logits, classes: Logits | None, runs: Runs, factor: float, out: Doubles) -> None:
    """Set `out`, of [histories, words], to `factor` times each word's loss in nats. There may be no `classes`."""
    buffer = Scratch(words.width + (classes.width if classes else 0) + LANES)
    _losses.configured(pieces=len(out))(len(out), words, classes, runs, np.array([factor], np.float64), out, buffer)  # type: ignore[arg-type]
