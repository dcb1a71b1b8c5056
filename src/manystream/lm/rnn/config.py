"""What a model is: its shape and how it reads text."""

from dataclasses import dataclass
from typing import Any

from manystream.kernels import recurrent
from manystream.lm.options import checked
from manystream.runtime.errors import OptionError


@dataclass(frozen=True)
class ModelConfig:
    cell: str
    activation: str  # of an Elman cell
    hidden: int
    layers: int
    output: str
    tied: bool
    unit: str
    context: str
    reverse: bool = False
    direct: float = 0
    direct_order: int = 3
    # From rnnlm: the vocabulary is closed, one more word vector stands for the start of the text, and in carry
    # mode the direct features reach across sentences.
    imported: bool = False

    def __post_init__(self) -> None:
        if len(checked(self.options)) < len(self.options):
            raise ValueError("its configuration is incomplete")
        if self.direct and (self.output != "class" or self.direct_size < 2):
            raise OptionError("--direct needs --output class, and at least 0.000002 million weights; change one")

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "imported"}

    @property
    def direct_size(self) -> int:
        return round(self.direct * 1e6)

    @property
    def history(self) -> int:
        """How many of the latest words the direct features read."""
        return self.direct_order - 1 if self.direct else 0

    @property
    def cell_code(self) -> int:
        codes = {
            "sigmoid": recurrent.SIGMOID,
            "tanh": recurrent.TANH,
            "gru": recurrent.GRU,
            "lstm": recurrent.LSTM,
        }
        return codes[self.activation if self.cell == "elman" else self.cell]

    @property
    def gates(self) -> int:
        return recurrent.GATES[self.cell_code]

    def has_input_matrix(self, layer: int) -> bool:
        """A first Elman layer adds its own word vectors directly: a matrix after them would add nothing."""
        return layer > 0 or self.tied or self.cell != "elman"

    def layer_shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        """The recurrent layers' arrays at a given width. The last axis is gates × width."""
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in range(self.layers):
            if self.has_input_matrix(layer):
                shapes[f"layers.{layer}.input"] = (width, self.gates * width)
            shapes[f"layers.{layer}.recurrent"] = (width, self.gates * width)
            shapes[f"layers.{layer}.bias"] = (self.gates * width,)
        return shapes

    def table_shapes(self, words: int, classes: int) -> dict[str, tuple[int, ...]]:
        """The arrays with a row per word or class."""
        shapes: dict[str, tuple[int, ...]] = {
            "embedding": (words + self.imported, self.hidden),
            "output.bias": (words,),
        }
        if not self.tied:
            shapes["output.weights"] = (words, self.hidden)
        if self.output == "class":
            shapes |= {"classes.weights": (classes, self.hidden), "classes.bias": (classes,)}
        if self.direct:
            shapes["direct.weights"] = (self.direct_size,)
        return shapes

    def shapes(self, words: int, classes: int) -> dict[str, tuple[int, ...]]:
        return self.layer_shapes(self.hidden) | self.table_shapes(words, classes)

    def describe(self) -> str:
        cell = f"Elman ({self.activation})" if self.cell == "elman" else self.cell.upper()
        tied = ", tied embeddings" if self.tied else ""
        context = "state carried across sentences" if self.context == "carry" else "independent sentences"
        direct = f", {self.direct:g} million {self.direct_order}-gram weights" if self.direct else ""
        direction = ", right to left" if self.reverse else ""
        return f"{cell} {self.layers}x{self.hidden}{tied}{direct}, {self.output} softmax, {context}{direction}"
