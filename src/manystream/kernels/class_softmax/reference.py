"""The softmax within classes, in NumPy."""

import numpy as np

from manystream.kernels import Floats
from manystream.kernels.class_softmax import Classes, Learning, Tokens
from manystream.kernels.rows import Table
from manystream.kernels.softmax import reference as softmax


def loss(tokens: Tokens, classes: Classes, table: Table, losses: Floats, learning: Learning | None = None) -> None:
    for c in np.unique(tokens.classes[tokens.classes >= 0]):
        rows = np.arange(classes.bounds[c], classes.bounds[c + 1])
        in_class = tokens.classes == c
        hidden = tokens.hidden[in_class]
        logits = hidden @ table.weights[rows].T
        if tokens.extra_logits is not None:
            logits += tokens.extra_logits[in_class, : len(rows)]
        class_losses = np.empty(len(hidden))
        softmax.loss(logits, table.bias[rows], tokens.targets[in_class] - rows[0], class_losses, gradient=True)
        losses[in_class] += class_losses
        if learning is None:
            continue
        d_logits = logits
        d_bias = d_logits.sum(axis=0)
        if learning.d_extra_logits is not None and len(rows) > 1:
            learning.d_extra_logits[in_class, : len(rows)] = d_logits
        learning.d_hidden[in_class] += d_logits @ table.weights[rows]
        table.squares[rows] += d_logits.T**2 @ np.sum(hidden**2, axis=1)
        table.weights[rows] -= learning.rates[0] * d_logits.T @ hidden / np.sqrt(table.squares[rows, None])
        table.bias_squares[rows] += d_bias**2
        table.bias[rows] -= learning.rates[1] * d_bias / np.sqrt(table.bias_squares[rows])
