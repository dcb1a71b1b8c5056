"""The configuration of a network: its shape, and how it reads text."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

from manystream.kernels import LANES, ngram_keys, padded
from manystream.lm.cells import Cell, find_cell
from manystream.lm.options import validate_train_options
from manystream.runtime.errors import OptionError
from manystream.runtime.wording import counted

NARROWEST_FOR_NGRAMS = LANES * ngram_keys.SLICES  # hidden units; each slice is whole vectors
Shapes: TypeAlias = dict[str, tuple[int, ...]]  # by the name of an array


@dataclass(frozen=True)
class ModelConfig:
    """A model file stores these fields. Apart from `imported`, each is the training option of the same name."""

    cell: str
    activation: str  # it counts only for a cell that has a choice of activations
    hidden: int
    layers: int
    output: str
    tied: bool
    unit: str
    context: str
    reverse: bool = False
    direct: float = 0
    direct_order: int = 3
    # A model imported from rnnlm has a closed vocabulary, and one more word vector for the start of the text.
    # If it carries its state, its direct features also reach across sentences.
    imported: bool = False
    ngram_vectors: int = 0

    def __post_init__(self) -> None:
        if len(validate_train_options(self.options)) < len(self.options):
            raise ValueError("its configuration is incomplete")
        if self.direct and (self.output != "class" or self.direct_size < 2):
            raise OptionError("--direct needs --output class, and at least 0.000002 million weights; change one")
        if self.ngram_vectors and self.hidden < NARROWEST_FOR_NGRAMS:
            raise OptionError(f"--ngram-vectors needs --hidden {NARROWEST_FOR_NGRAMS} or more; change one")

    @property
    def options(self) -> dict[str, Any]:
        """The fields that are training options, by name."""
        return {name: value for name, value in vars(self).items() if name != "imported"}

    @property
    def direct_size(self) -> int:
        """The number of direct weights."""
        return round(self.direct * 1e6)

    @property
    def history(self) -> int:
        """The number of latest words that the direct features and the n-gram vectors read."""
        return max(self.direct_order - 1 if self.direct else 0, ngram_keys.HISTORY if self.ngram_vectors else 0)

    @property
    def ngram_width(self) -> int:
        """The length of an n-gram's vector."""
        return self.hidden // NARROWEST_FOR_NGRAMS * LANES

    @property
    def cell_type(self) -> Cell:
        """This model's row of the cell table."""
        return find_cell(self.cell, self.activation)

    @property
    def gates(self) -> int:
        return self.cell_type.gates

    def has_input_matrix(self, layer: int) -> bool:
        """Return whether a layer multiplies its inputs by a matrix.

        A first layer with one gate adds untied word vectors as they are, since a matrix after them would add nothing.
        """
        return layer > 0 or self.tied or self.gates > 1

    def layer_shapes(self, width: int) -> Shapes:
        """Return the shapes of the recurrent layers' arrays at a given width. The last axis is gates × width."""
        columns = self.gates * width
        shapes: Shapes = {}
        for layer in range(self.layers):
            if self.has_input_matrix(layer):
                shapes[f"layers.{layer}.input"] = (width, columns)
            shapes[f"layers.{layer}.recurrent"] = (width, columns)
            shapes[f"layers.{layer}.bias"] = (columns,)
        return shapes

    def table_shapes(self, words: int, classes: int) -> Shapes:
        """Return the shapes of the arrays that have a row for each word, class or n-gram, and of the direct weights."""
        input_words = words + 1 if self.imported else words
        shapes: Shapes = {"embedding": (input_words, self.hidden), "output.bias": (words,)}
        if not self.tied:
            shapes["output.weights"] = (words, self.hidden)
        if self.output == "class":
            shapes["classes.weights"] = (classes, self.hidden)
            shapes["classes.bias"] = (classes,)
        if self.direct:
            shapes["direct.weights"] = (self.direct_size,)
        if self.ngram_vectors:
            shapes["ngrams.vectors"] = (self.ngram_vectors, self.ngram_width)
        return shapes

    def shapes(self, words: int, classes: int) -> Shapes:
        """Return the shapes of all the weights, as a model file holds them."""
        return self.layer_shapes(self.hidden) | self.table_shapes(words, classes)

    def describe(self) -> str:
        """Return the model's shape in words."""
        facts = [f"{self.cell_type.title} {self.layers}x{self.hidden}"]
        if self.tied:
            facts.append("tied embeddings")
        if self.ngram_vectors:
            facts.append(counted(self.ngram_vectors, "n-gram vector"))
        if self.direct:
            facts.append(f"{self.direct:g} million {self.direct_order}-gram weights")
        facts.append(f"{self.output} softmax")
        facts.append("state carried across sentences" if self.context == "carry" else "independent sentences")
        if self.reverse:
            facts.append("right to left")
        return ", ".join(facts)


def scoring_cost(config: ModelConfig, words: int, classes: int) -> float:
    """Return the floating-point operations that it takes to score a token exactly."""
    layer_weights = sum(map(math.prod, config.layer_shapes(padded(config.hidden)).values()))
    # Rows within a class are reached at a fraction of the speed of a matrix product.
    columns = classes + 3 * words / classes if config.output == "class" else words
    return 2 * (layer_weights + columns * padded(config.hidden))
