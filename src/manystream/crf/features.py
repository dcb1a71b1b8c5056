"""Turn blocks of input into the integers that kernels take.

A token's attributes score its label. The attributes of the transition into a token are called edges, and their set is
the transition's context. Each distinct context has one matrix of transition scores.
"""

from typing import NamedTuple

import numpy as np

from manystream.crf.data.block import Block
from manystream.crf.templates import Template, Templates
from manystream.crf.transforms import Transform, function_of
from manystream.kernels.sparse import Rows, runs, starts_of
from manystream.kernels.strings.expansion import NO_VIEW, Program, Text, by_token, expand
from manystream.kernels.strings.lexicon import Lexicon

PLAIN_TRANSITIONS = "B"  # the only edge of a model without templates


def take_optional(array: np.ndarray | None, indices: np.ndarray | slice) -> np.ndarray | None:
    """Return array[indices], or None if there is no array."""
    return None if array is None else array[indices]


class Sequences(NamedTuple):
    """Sequences of tokens, with their attributes as ids."""

    starts: np.ndarray  # the first token of each sequence, and then the number of tokens
    tokens: Rows  # the attributes of each token
    contexts: Rows  # the edges of each distinct context
    context_of: np.ndarray | None  # each token's row of `contexts`; None if there is only one row
    gold: np.ndarray | None = None  # each token's label
    weights: np.ndarray | None = None  # of the sequences

    @property
    def size(self) -> int:
        """The number of sequences."""
        return len(self.starts) - 1

    def take(self, sequences: np.ndarray) -> "Sequences":
        """Return the sequences with these indices."""
        lengths = np.diff(self.starts)[sequences]
        tokens = runs(self.starts[sequences], lengths)
        return Sequences(
            starts_of(lengths),
            self.tokens.take(tokens),
            self.contexts,
            take_optional(self.context_of, tokens),
            take_optional(self.gold, tokens),
            take_optional(self.weights, sequences),
        )


def fixed_context(templates: Templates | None, edges: Lexicon, add: bool = False) -> Rows:
    """Return the only context, as one row, of a model whose transitions do not depend on the input."""
    names = [PLAIN_TRANSITIONS] if templates is None else [template.ending for template in templates.bigrams]
    return Rows(np.array([0, len(names)]), edges.ids(names, add)).without_negatives()


def _distinct_columns(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct columns of a matrix of ids from −1 up, and the index among them of each column."""
    classes = np.zeros(ids.shape[1], np.int64)
    for row in ids:  # each row splits the classes of columns that have been equal so far
        _, representatives, classes = np.unique((classes << 32) | (row + 1), return_index=True, return_inverse=True)
    return np.ascontiguousarray(ids[:, representatives]), classes.astype(np.int32)


def _compile(templates: tuple[Template, ...], transforms: list[Transform], words: Lexicon) -> Program:
    """Return templates in the kernel's form. Their plain text is added to `words`."""
    macros = [macro for template in templates for macro in template.macros]
    texts = [macro.prefix for macro in macros] + [template.ending for template in templates]
    text_ids = words.ids(texts, add=True)
    rows = []
    for macro, prefix in zip(macros, text_ids[: len(macros)].tolist(), strict=True):
        view = transforms.index(macro.transform) if macro.transform else NO_VIEW
        rows.append((prefix, macro.offset, macro.origin, macro.column, view))
    bounds = np.cumsum([0, *(len(template.macros) for template in templates)], dtype=np.int32)
    return Program(bounds, np.array(rows, np.int32), text_ids[len(macros) :])


class Extractor:
    """Turns blocks into `Sequences`. New attributes and edges join the lexicons with `add`, or else are dropped."""

    def __init__(
        self, templates: Templates | None, attributes: Lexicon, edges: Lexicon, add: bool, threads: int
    ) -> None:
        self._templates = templates
        self._attributes = attributes
        self._edges = edges
        self._add = add
        self._threads = threads
        self._words: Lexicon | None = None
        self._views: dict[Transform, np.ndarray] = {}  # the result for each of `_words`, or −1 if not yet computed

    def __call__(self, block: Block) -> Sequences:
        if block.tokens is not None:
            return Sequences(block.starts, block.tokens, fixed_context(None, self._edges, self._add), None)
        assert self._templates is not None
        columns = block.cells.shape[1]
        templates = self._templates.for_columns(columns if block.label_column is None else columns - 1)
        templates.check_columns(columns, block.label_column, block.name)

        words = block.words
        transforms = list(dict.fromkeys(macro.transform for macro in templates.macros if macro.transform))
        unigrams = _compile(templates.unigrams, transforms, words)
        bigrams = _compile(templates.bigrams, transforms, words)
        margins = np.stack([words.ids(side, add=True) for side in templates.margins()])
        text = Text(block.starts, block.cells, margins, self._transform_words(block, templates, transforms, margins))

        tokens = by_token(
            expand(unigrams, text, words, self._attributes, self._add, skip_first=False, threads=self._threads)
        )
        if templates.has_fixed_transitions:
            return Sequences(block.starts, tokens, fixed_context(templates, self._edges, self._add), None)
        edge_ids = expand(bigrams, text, words, self._edges, self._add, skip_first=True, threads=self._threads)
        contexts, context_of = _distinct_columns(edge_ids)
        return Sequences(block.starts, tokens, by_token(contexts), context_of)

    def _transform_words(
        self, block: Block, templates: Templates, transforms: list[Transform], margins: np.ndarray
    ) -> np.ndarray:
        """Return `Text.views` for a block. Each transform runs once on each distinct word, in however many blocks."""
        words = block.words
        word_count = len(words)  # the transforms add more
        if words is not self._words:
            self._words = words
            self._views = {}
        for transform in transforms:
            is_read = np.zeros(word_count, bool)
            is_read[margins] = True
            for column in {macro.column for macro in templates.macros if macro.transform == transform}:
                is_read[block.cells[:, column]] = True
            known = self._views.get(transform, np.zeros(0, np.int32))
            view = np.append(known, np.full(word_count - len(known), -1, np.int32))
            missing = np.flatnonzero(is_read & (view < 0))
            view[missing] = words.ids(map(function_of(transform), words.take(missing).strings()), add=True)
            self._views[transform] = view
        views = np.zeros((len(transforms), len(words)), np.int32)
        for row, transform in zip(views, transforms, strict=True):
            row[:word_count] = self._views[transform]
        return views
