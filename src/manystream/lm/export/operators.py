"""A network's parts as ONNX operators, with weights in float32 or in 8 bits. Time is the first axis of a sequence."""

from typing import Any, NamedTuple

import numpy as np

from manystream.kernels import LANES
from manystream.kernels.softmax import ABSENT
from manystream.lm.rnn.storage import StoredModel
from manystream.runtime.onnx_writing import Graph

# ONNX's operator for each cell, and the order in which that takes our gates.
_OPERATORS = {"lstm": ("LSTM", [0, 3, 1, 2]), "gru": ("GRU", [1, 0, 2]), "elman": ("RNN", [0])}
# Without VNNI, x86 adds two products of bytes in 16 bits, which weights of all 8 bits could overflow.
_LARGEST_FACTOR = 64
_LARGEST_ROW_ENTRY = 127
_HIGHEST_LOGIT = 80.0  # its exponential fits float32


class LayerOutput(NamedTuple):
    """The names of a layer's outputs at every time, and of its state at the end as [1, batch, hidden]."""

    sequence: str
    hidden: str
    cell_state: str


def _quantised(matrix: np.ndarray, axis: int, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix as int8, and the scales of its lines along `axis`."""
    scales = np.maximum(np.abs(matrix).max(axis=axis, keepdims=True), 1e-12) / largest
    return np.rint(matrix / scales).astype(np.int8), scales


def _by_class(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Take from each word's values the mean of its class, which changes no softmax within the class."""
    sizes = np.diff(bounds)
    sizes = sizes[sizes > 0]
    starts = sizes.cumsum() - sizes
    means = (np.add.reduceat(values, starts, dtype=np.float64).T / sizes).T
    return values - np.repeat(means, sizes, axis=0)


class Operators:
    """Adds the parts of one model to a graph."""

    def __init__(self, graph: Graph, model: StoredModel, in_8_bits: bool) -> None:
        self._graph = graph
        self._config = model.config
        self._weights = model.weights
        self._vocabulary = model.vocabulary
        self._in_8_bits = in_8_bits
        # The column of each word in `log_probabilities`. With classes, each class starts a block of `LANES` columns.
        bounds = model.vocabulary.class_bounds
        self._class_blocks = -(-np.diff(bounds) // LANES)
        class_starts = LANES * (np.cumsum(self._class_blocks) - self._class_blocks)
        self.columns = np.arange(bounds[-1]) + (class_starts - bounds[:-1])[model.vocabulary.class_of]

    def rows(self, table: np.ndarray, ids: str) -> str:
        """Look up rows of a table. The id −1 gives zeros."""
        graph = self._graph
        table = np.vstack([table, np.zeros_like(table[:1])])
        if not self._in_8_bits:
            return graph.add("Gather", table, ids)
        entries, scales = _quantised(table, 1, _LARGEST_ROW_ENTRY)
        return graph.add(
            "Mul", graph.cast(graph.add("Gather", entries, ids), np.float32), graph.add("Gather", scales, ids)
        )

    def _affine(self, inputs: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        """Return inputs · matrix + bias."""
        graph = self._graph
        if not self._in_8_bits:
            return graph.add("Gemm", inputs, matrix, bias)
        entries, scales = _quantised(matrix, 0, _LARGEST_FACTOR)
        return graph.add("DynamicQuantizeMatMul", inputs, entries, scales[0], "", bias, domain="com.microsoft")

    def _gate_ordered(self, array: np.ndarray) -> np.ndarray:
        """Return a layer's array with its gates in ONNX's order."""
        _, order = _OPERATORS[self._config.cell]
        by_gate = array.reshape(*array.shape[:-1], len(order), self._config.hidden)
        return by_gate[..., order, :].reshape(array.shape)

    def layer(self, index: int, inputs: str, hidden: str = "", cell_state: str = "") -> LayerOutput:
        """Run one recurrent layer over a sequence, from a state that is fresh unless it is given."""
        graph = self._graph
        config = self._config
        operator, _ = _OPERATORS[config.cell]
        name = f"layers.{index}"
        input_matrix = self._gate_ordered(self._weights.get(f"{name}.input", np.eye(config.hidden)))
        recurrent = self._gate_ordered(self._weights[f"{name}.recurrent"])
        bias = self._gate_ordered(self._weights[f"{name}.bias"])
        biases = np.append(bias, np.zeros_like(bias))[None]  # ONNX has a second bias, for the recurrent product
        if operator == "LSTM" and self._in_8_bits:
            input_entries, input_scales = _quantised(input_matrix, 0, _LARGEST_FACTOR)
            recurrent_entries, recurrent_scales = _quantised(recurrent, 0, _LARGEST_FACTOR)
            zero_points = np.zeros(input_scales.shape, np.int8)
            sequence, *state = graph.add_with_outputs(
                3, "DynamicQuantizeLSTM", inputs, input_entries[None], recurrent_entries[None], biases, "", hidden,
                cell_state, "", input_scales, zero_points, recurrent_scales, zero_points,
                hidden_size=config.hidden, domain="com.microsoft",
            )  # fmt: skip
        else:
            first_state = [hidden, cell_state] if operator == "LSTM" else [hidden]
            attributes: dict[str, dict[str, Any]] = {
                "LSTM": {},
                "GRU": {"linear_before_reset": 1},
                "RNN": {"activations": [config.activation.capitalize()]},
            }
            sequence, *state = graph.add_with_outputs(
                1 + len(first_state), operator, inputs, input_matrix.T[None], recurrent.T[None], biases, "",
                *first_state, hidden_size=config.hidden, **attributes[operator],
            )  # fmt: skip
        direction_axis = [1]
        return LayerOutput(graph.add("Squeeze", sequence, direction_axis), state[0], state[-1])

    def log_probabilities(self, hidden: str) -> str:
        """Return ln P(word) for each row of `hidden`, with each word at its place in `columns`."""
        weights = self._weights
        table = weights["embedding" if self._config.tied else "output.weights"][: len(self._vocabulary)]
        if self._config.output != "class":
            return self._graph.add("LogSoftmax", self._affine(hidden, table.T, weights["output.bias"]), axis=1)
        return self._class_log_probabilities(hidden, table)

    def _class_log_probabilities(self, hidden: str, table: np.ndarray) -> str:
        """ONNX has no sum over runs of unequal length, so blocks are summed first, and then the blocks of each class.

        Each class's logits are made to have a mean of 0. The sum of their exponentials then cannot underflow.
        """
        graph = self._graph
        weights = self._weights
        bounds = self._vocabulary.class_bounds
        block_count = int(self._class_blocks.sum())
        matrix = np.zeros((self._config.hidden, block_count * LANES), np.float32)
        matrix[:, self.columns] = _by_class(table, bounds).T
        bias = np.full(block_count * LANES, ABSENT, np.float32)
        bias[self.columns] = _by_class(weights["output.bias"], bounds)
        class_of_block = np.repeat(np.arange(len(self._class_blocks)), self._class_blocks)
        membership = np.eye(len(self._class_blocks), dtype=np.float32)[class_of_block]

        logits = graph.add("Clip", self._affine(hidden, matrix, bias), -_HIGHEST_LOGIT, _HIGHEST_LOGIT)
        blocks = graph.add("Reshape", logits, [-1, block_count, LANES])
        block_sums = graph.add("ReduceSum", graph.add("Exp", blocks), [2], keepdims=0)
        log_sums = graph.add("Log", graph.add("MatMul", block_sums, membership))
        class_logits = graph.add("Gemm", hidden, weights["classes.weights"].T, weights["classes.bias"])
        class_terms = graph.add("Sub", graph.add("LogSoftmax", class_logits, axis=1), log_sums)
        block_terms = graph.add("Gather", class_terms, class_of_block[:, None], axis=1)
        return graph.add("Reshape", graph.add("Add", blocks, block_terms), [-1, block_count * LANES])
