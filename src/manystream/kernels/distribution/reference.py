"""The loss of every word, in NumPy."""

from itertools import pairwise

import numpy as np
from scipy.special import log_softmax

from manystream.kernels import Doubles
from manystream.kernels.distribution import Logits, Runs


def losses(words: Logits, classes: Logits | None, runs: Runs, factor: float, out: Doubles) -> None:
    word_logits = words.products.astype(np.float64) + words.bias
    class_terms = np.zeros((len(out), runs.run_count))
    if classes:
        class_terms = log_softmax((classes.products + classes.bias)[:, : runs.run_count], axis=1)
    for run, (start, stop) in enumerate(pairwise(runs.bounds)):
        if stop > start:
            out[:, start:stop] = -factor * (log_softmax(word_logits[:, start:stop], axis=1) + class_terms[:, [run]])
