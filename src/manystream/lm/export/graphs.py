"""The two graphs that sherpa-onnx loads: one that scores sentences, and one that takes a step.

It passes their inputs and reads their outputs by position. The names are icefall's.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels.ngram_keys import HISTORY, MODULUS, MULTIPLIER, ORDERS, SLICES
from manystream.lm.export.numbering import Numbering
from manystream.lm.export.operators import Operators
from manystream.lm.rnn.storage import StoredModel
from manystream.lm.text.corpus import with_unknown_id
from manystream.lm.text.vocabulary import CLOSED_LOSS, END_ID, UNKNOWN_SHARE_LOSS
from manystream.runtime.files import FilePath
from manystream.runtime.onnx_writing import Graph, Port

_TO_THE_END = 2**62  # as the end of a slice


class _Translation(NamedTuple):
    """What each of the graph's token ids stands for. ln P(token) = factor · ln P(its column) + offset."""

    word_ids: np.ndarray  # −1 for a word outside a closed vocabulary
    input_rows: np.ndarray
    columns: np.ndarray
    factors: np.ndarray
    offsets: np.ndarray


class GraphWriter:
    """Builds one graph of a model, and writes it."""

    def __init__(self, model: StoredModel, numbering: Numbering, in_8_bits: bool) -> None:
        self._model = model
        self._config = model.config
        self._mark_id = numbering.mark_id
        self._graph = Graph()
        self._operators = Operators(self._graph, model, in_8_bits)
        self._translation = self._translate(numbering)

    def _translate(self, numbering: Numbering) -> _Translation:
        vocabulary = self._model.vocabulary
        word_ids = np.maximum(with_unknown_id(numbering.codes, vocabulary), -1).astype(np.int64)
        input_rows = word_ids.copy()
        if self._config.imported:
            input_rows[numbering.mark_id] = len(vocabulary)
        unknown_loss = CLOSED_LOSS if vocabulary.closed else UNKNOWN_SHARE_LOSS
        offsets = np.where(numbering.codes < 0, -unknown_loss, 0)
        return _Translation(word_ids, input_rows, self._operators.columns[word_ids], 1.0 * (word_ids >= 0), offsets)

    def _metadata(self, state_layers: int) -> dict[str, str]:
        facts = {
            "model_type": "rnnlm",
            "version": 1,
            "comment": self._config.describe(),
            "sos_id": self._mark_id,
            "eos_id": self._mark_id,
            "vocab_size": len(self._translation.columns),
            "num_layers": state_layers,
            "hidden_size": self._config.hidden,
        }
        return {name: str(value) for name, value in facts.items()}

    def _slice(self, value: str, start: int, stop: int, axis: int) -> str:
        return self._graph.add("Slice", value, [start], [stop], [axis])

    def _word_vectors(self, tokens: str) -> str:
        """Return the vectors of tokens of [batch, time], as a sequence."""
        rows = self._graph.add("Gather", self._translation.input_rows, self._graph.add("Transpose", tokens))
        return self._operators.rows(self._model.weights["embedding"], rows)

    def _ngram_keys(self, words: str) -> str:
        """Return the keys of `kernels.ngram_keys` at each time, as [time, batch, slice, 1].

        `words` is [time, batch], and begins with the `HISTORY` − 1 words before the first time.
        """
        graph = self._graph
        word = self._slice(words, HISTORY - 1, _TO_THE_END, 0)
        hashes = [graph.constant(0)]
        for back in range(HISTORY):
            if back:
                earlier_word = self._slice(words, HISTORY - 1 - back, -back, 0)
                word = graph.add("Where", graph.add("Equal", word, END_ID), word, earlier_word)
            total = graph.add("Add", graph.add("Add", hashes[-1], word), 1)
            hashes.append(graph.add("Mod", graph.add("Mul", total, MULTIPLIER), MODULUS))
        by_slice = graph.add("Concat", *(graph.add("Unsqueeze", hashes[order], [2, 3]) for order in ORDERS), axis=2)
        return graph.add("Add", graph.add("Mul", by_slice, SLICES), np.arange(SLICES)[:, None])

    def _ngram_vectors(self, words: str) -> str:
        """Return what the n-gram vectors add to the hidden units after each of these words, as a sequence."""
        graph = self._graph
        index = self._model.vocabulary.ngram_index
        keys = self._ngram_keys(words)
        # A key is compared with as many listed ones as the fullest bucket has, from the start of its own bucket on.
        depth = int(np.diff(index.starts).max())
        starts = graph.add("Gather", index.starts, graph.add("Div", keys, 1 << index.shift))
        candidates = graph.add("Add", starts, np.arange(depth, dtype=np.int32))
        is_match = graph.add("Equal", graph.add("Gather", np.append(index.keys, [-1] * depth), candidates), keys)
        rows = graph.add("ReduceMax", graph.add("Where", is_match, candidates, np.int32(-1)), axes=[3], keepdims=0)
        vectors = graph.add("Reshape", self._operators.rows(self._model.weights["ngrams.vectors"], rows), [0, 0, -1])
        return graph.add("Pad", vectors, [0, 0, 0, 0, 0, self._config.hidden - SLICES * self._config.ngram_width])

    def _word_ids(self, tokens: str) -> str:
        """Return the model's ids of tokens of [batch, time], as [time, batch]."""
        return self._graph.add("Gather", self._translation.word_ids, self._graph.add("Transpose", tokens))

    def write_scoring(self, path: FilePath) -> None:
        """Write the graph that takes padded sentences and their lengths, and gives −ln P of each, with its end."""
        graph = self._graph
        translation = self._translation
        lengths = graph.add("Unsqueeze", "x_lens", [1])
        padded = graph.add("Pad", "x", [0, 0, 0, 1])
        time_count = graph.add("Gather", graph.add("Shape", padded), 1)
        times = graph.add("Range", 0, time_count, 1)
        targets = graph.add("Where", graph.add("Less", times, lengths), padded, self._mark_id)
        inputs = graph.add("Pad", self._slice(targets, 0, -1, 1), [0, 1, 0, 0], self._mark_id)

        sequence = self._word_vectors(inputs)
        for layer in range(self._config.layers):
            sequence = self._operators.layer(layer, sequence).sequence
        if self._config.ngram_vectors:
            words = graph.add("Pad", self._word_ids(inputs), [HISTORY - 1, 0, 0, 0], END_ID)
            sequence = graph.add("Add", sequence, self._ngram_vectors(words))
        by_sentence = graph.add("Transpose", sequence, perm=[1, 0, 2])
        hidden = graph.add("Reshape", by_sentence, [-1, self._config.hidden])
        columns = graph.add("Reshape", graph.add("Gather", translation.columns, targets), [-1, 1])
        picked = graph.add("GatherElements", self._operators.log_probabilities(hidden), columns, axis=1)
        scores = graph.add("Reshape", picked, graph.add("Shape", targets))
        scores = graph.add("Mul", scores, graph.add("Gather", translation.factors, targets))
        scores = graph.add("Add", scores, graph.add("Gather", translation.offsets, targets))
        counted = graph.add("Where", graph.add("LessOrEqual", times, lengths), scores, 0.0)
        graph.name_output(graph.add("Neg", graph.add("ReduceSum", counted, [1], keepdims=0)), "nll")

        ports = [Port("x", np.int64, ["N", "L"]), Port("x_lens", np.int64, ["N"])]
        metadata = self._metadata(self._config.layers)
        graph.save(path, "lm_scores", ports, [Port("nll", np.float32, ["N"])], metadata)

    def _first_state(self, name: str) -> str:
        """Return an input state, which a model of independent sentences resets where the first token is the mark."""
        if self._config.context == "carry":
            return name
        is_mark = self._graph.add("Equal", self._slice("x", 0, 1, 1), self._mark_id)
        return self._graph.add("Where", is_mark, 0.0, name)

    def _step_ngram_vectors(self, cell_states: str) -> tuple[str, str]:
        """Return the n-gram vectors after the last token, and an extra layer of state with the latest words."""
        graph = self._graph
        config = self._config
        earlier = HISTORY - 1
        stored = self._slice(graph.add("Gather", cell_states, config.layers), 0, earlier, 1)
        words = graph.add("Concat", graph.cast(graph.add("Transpose", stored), np.int64), self._word_ids("x"), axis=0)
        vectors = self._ngram_vectors(self._slice(words, -HISTORY, _TO_THE_END, 0))
        latest = graph.cast(graph.add("Transpose", self._slice(words, -earlier, _TO_THE_END, 0)), np.float32)
        return vectors, graph.add("Unsqueeze", graph.add("Pad", latest, [0, 0, 0, config.hidden - earlier]), [0])

    def write_step(self, path: FilePath) -> None:
        """Write the graph that takes tokens and a state, and gives ln P of every next token and the new state."""
        graph = self._graph
        config = self._config
        translation = self._translation
        first_states = self._first_state("h0"), self._first_state("c0")
        sequence = self._word_vectors("x")
        hidden_states = []
        cell_states = []
        for layer in range(config.layers):
            own_state = [self._slice(state, layer, layer + 1, 0) for state in first_states]
            sequence, hidden, cell_state = self._operators.layer(layer, sequence, *own_state)
            hidden_states.append(hidden)
            cell_states.append(cell_state)
        top = hidden_states[-1]
        if config.ngram_vectors:
            vectors, latest_words = self._step_ngram_vectors(first_states[1])
            top = graph.add("Add", top, vectors)
            hidden_states.append(latest_words)
            cell_states.append(latest_words)
        by_column = self._operators.log_probabilities(graph.add("Squeeze", top, [0]))
        scores = graph.add("Gather", by_column, translation.columns, axis=1)
        if not translation.factors.all():
            scores = graph.add("Mul", scores, translation.factors)
        if translation.offsets.any():
            scores = graph.add("Add", scores, translation.offsets)
        graph.name_output(scores, "log_prob")
        graph.name_output(graph.add("Concat", *hidden_states, axis=0), "next_h0")
        graph.name_output(graph.add("Concat", *cell_states, axis=0), "next_c0")

        state_shape: list[int | str] = [len(hidden_states), "N", config.hidden]
        inputs = [Port("x", np.int64, ["N", "L"]), *(Port(name, np.float32, state_shape) for name in ("h0", "c0"))]
        outputs = [Port("log_prob", np.float32, ["N", len(translation.columns)])]
        outputs += [Port(name, np.float32, state_shape) for name in ("next_h0", "next_c0")]
        graph.save(path, "lm_step", inputs, outputs, self._metadata(len(hidden_states)))
