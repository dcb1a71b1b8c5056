"""The second factor of a class-factored softmax: a word's probability among the words of its class."""

from typing import NamedTuple, Protocol

from manystream.kernels import Floats, Ints
from manystream.kernels.rows import Table


class Classes(NamedTuple):
    """The classes into which the rows of a table fall."""

    bounds: Ints  # class c is the rows from bounds[c] up to bounds[c + 1]
    largest: int  # the number of rows in the largest class


class Tokens(NamedTuple):
    """The tokens to be scored."""

    hidden: Floats  # [tokens, width]
    targets: Ints  # each token's row in the table
    classes: Ints  # each token's class, or −1 to skip the token
    extra_logits: Floats = None  # [tokens, at least the largest class]: added to the logits of the token's class


class Learning(NamedTuple):
    """What a training step takes beside the tokens."""

    d_hidden: Floats  # the gradient of `hidden` is added to it
    rates: Floats  # Adagrad's, for the rows and for their biases
    d_extra_logits: Floats = None  # gets the gradient of `extra_logits`, except for a class of one word


class ClassSoftmaxKernels(Protocol):
    """The functions that `device.class_softmax` has on every device."""

    def loss(
        self, tokens: Tokens, classes: Classes, table: Table, losses: Floats, learning: Learning | None = None
    ) -> None:
        """Add −ln P(target | its class) to each token's entry of `losses`.

        With `learning`, also pass the gradient back, and then take an Adagrad step on the rows of the tokens' classes.
        Unlike `rows.update`, that step sums each token's squared gradient, which is known without forming the
        gradient of the rows.
        """
