"""The second factor of a class-factored softmax: a word's probability among the words of its class."""

from typing import NamedTuple, Protocol

from manystream.kernels import Array
from manystream.kernels.rows import Table


class Classes(NamedTuple):
    bounds: Array  # class c is the rows bounds[c] to bounds[c + 1] of the table
    largest: int  # rows in the largest class


class ClassSoftmaxKernels(Protocol):
    """The functions that `device.class_softmax` has on every device."""

    def loss(
        self,
        hidden: Array,
        targets: Array,
        target_classes: Array,
        classes: Classes,
        table: Table,
        losses: Array,
        d_hidden: Array = None,
        rates: Array = None,
        extra: Array = None,
        d_extra: Array = None,
    ) -> None:
        """Add −ln P(target | its class) to `losses`. A class of −1 is skipped.

        Given `d_hidden`, add the gradient to it, then take an Adagrad step on the classes' rows. It differs from
        `rows.update` in summing each token's squared gradient, which is known without forming the rows' gradient.
        A row of `extra` is added to a token's logits, and `d_extra` gets their gradient, except in a class of one word.
        """
