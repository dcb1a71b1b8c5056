import numpy as np

from manystream.kernels import Array


def loss(logits: Array, bias: Array, targets: Array, losses: Array, gradient: bool) -> None:
    scores = logits + bias
    scores -= np.logaddexp.reduce(scores, axis=1, keepdims=True)
    rows, counted = np.arange(len(targets)), targets >= 0
    losses[:] = -scores[rows, targets] * counted
    if gradient:
        logits[:] = np.exp(scores) * counted[:, None]
        logits[rows, targets] -= counted
