"""The softmax loss, in NumPy."""

import numpy as np

from manystream.kernels import Floats, Ints


def loss(logits: Floats, bias: Floats, targets: Ints, losses: Floats, gradient: bool) -> None:
    scores = logits + bias
    scores -= np.logaddexp.reduce(scores, axis=1, keepdims=True)
    rows = np.arange(len(targets))
    counted = targets >= 0
    losses[:] = -scores[rows, targets] * counted
    if gradient:
        logits[:] = np.exp(scores) * counted[:, None]
        logits[rows, targets] -= counted
