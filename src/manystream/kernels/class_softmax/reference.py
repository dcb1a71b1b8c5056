import numpy as np

from manystream.kernels import Array
from manystream.kernels.class_softmax import Classes
from manystream.kernels.rows import Table
from manystream.kernels.softmax import reference as softmax


def loss(
    hidden: Array, targets: Array, target_classes: Array, classes: Classes, table: Table, losses: Array,
    d_hidden: Array = None, rates: Array = None, extra: Array = None, d_extra: Array = None,
) -> None:  # fmt: skip
    for index in np.unique(target_classes[target_classes >= 0]):
        members, tokens = np.arange(*classes.bounds[index : index + 2]), target_classes == index
        logits, own_losses = hidden[tokens] @ table.weights[members].T, np.empty(tokens.sum())
        logits += 0 if extra is None else extra[tokens, : len(members)]
        softmax.loss(logits, table.bias[members], targets[tokens] - members[0], own_losses, gradient=True)
        losses[tokens] += own_losses
        if d_extra is not None and len(members) > 1:
            d_extra[tokens, : len(members)] = logits
        if d_hidden is not None:
            d_hidden[tokens] += logits @ table.weights[members]
            table.squares[members] += logits.T**2 @ np.sum(hidden[tokens] ** 2, axis=1)
            table.weights[members] -= rates[0] * logits.T @ hidden[tokens] / np.sqrt(table.squares[members, None])
            table.bias_squares[members] += logits.sum(axis=0) ** 2
            table.bias[members] -= rates[1] * logits.sum(axis=0) / np.sqrt(table.bias_squares[members])
