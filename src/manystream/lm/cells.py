"""The table of recurrent cells: everything about a cell except its kernels, which are in `kernels/recurrent`.

The options read this table for `--help`, so it does not import NumPy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

REFERENCE_WIDTH = 192  # the number of hidden units for which the rates were tuned


class Rates(NamedTuple):
    """The highest learning rates of a schedule."""

    layers: float  # Adam's, for the recurrent layers, with 512 tokens in a window
    inputs: float  # Adagrad's, for the input word vectors
    outputs: float  # Adagrad's, for the rows of the output layer


def _leave_random(recurrent: Any, bias: Any, hidden: int) -> None:
    """Keep the small random matrix and the zero bias that every layer starts with."""


def _open_forget_gate(recurrent: Any, bias: Any, hidden: int) -> None:
    bias[hidden : 2 * hidden] = 1


def _imitate_tanh(recurrent: Any, bias: Any, hidden: int) -> None:
    """σ(x) = (1 + tanh(x/2)) / 2, so with these weights a sigmoid layer remembers as long as a new tanh layer."""
    recurrent *= 4
    bias -= recurrent.sum(axis=0) / 2


def _sigmoid_rates(hidden: int) -> Rates:
    """In a narrow layer, the step of a word vector falls on fewer units and saturates them."""
    narrowness = min(6, max(1, REFERENCE_WIDTH / hidden))
    return Rates(layers=0.006 * narrowness**0.67, inputs=16 / narrowness**0.5, outputs=4)


class Cell(NamedTuple):
    """A kind of recurrent cell."""

    name: str  # the value of --cell, which model files store
    kernel: str  # its key in the `CELLS` tables of `kernels/recurrent`
    title: str  # in messages
    gates: int  # blocks of columns in each of a layer's matrices
    rates: Callable[[int], Rates]  # for a number of hidden units
    activation: str | None = None  # the value of --activation that selects it, among cells of one name
    has_cell_state: bool = False  # whether it carries a second state array, beside the hidden units
    has_product_gradient: bool = False  # whether its backward kernel writes `Gradients.product`
    initialise: Callable[[Any, Any, int], None] = _leave_random  # adjusts a new layer's recurrent matrix and bias
    ties_by_default: bool = True  # whether input and output share their word vectors
    has_ngram_vectors: bool = True  # by default
    default_clustering: str = "context"
    fewest_streams: int = 1  # in a default recipe


# Elman networks default to what rnnlm does. Their step is so light that it takes more streams to pay for the output.
_ELMAN_DEFAULTS: dict[str, Any] = {
    "ties_by_default": False,
    "has_ngram_vectors": False,
    "default_clustering": "frequency",
    "fewest_streams": 64,
}

CELLS = (
    Cell(
        name="elman",
        activation="sigmoid",
        kernel="sigmoid",
        title="Elman (sigmoid)",
        gates=1,
        rates=_sigmoid_rates,
        initialise=_imitate_tanh,
        **_ELMAN_DEFAULTS,
    ),
    Cell(
        name="elman",
        activation="tanh",
        kernel="tanh",
        title="Elman (tanh)",
        gates=1,
        rates=lambda hidden: Rates(layers=0.0015, inputs=4, outputs=2),
        **_ELMAN_DEFAULTS,
    ),
    Cell(
        name="gru",
        kernel="gru",
        title="GRU",
        gates=3,  # r z n
        rates=lambda hidden: Rates(layers=0.003, inputs=1.5, outputs=3),
        has_product_gradient=True,
    ),
    Cell(
        name="lstm",
        kernel="lstm",
        title="LSTM",
        gates=4,  # i f g o
        rates=lambda hidden: Rates(layers=0.004, inputs=1.5, outputs=4),
        has_cell_state=True,
        initialise=_open_forget_gate,
    ),
)
CELL_NAMES = tuple(dict.fromkeys(cell.name for cell in CELLS))


def find_cell(name: str, activation: str | None = None) -> Cell:
    """Return the cell that --cell and --activation select. With no activation, it is the first of that name."""
    named = [cell for cell in CELLS if cell.name == name]
    return next((cell for cell in named if cell.activation == activation), named[0])
