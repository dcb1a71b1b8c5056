"""Read training data, and turn it into attributes and labels."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from manystream.crf.data.block import MAX_VALUE, Block
from manystream.crf.data.memory import MemorySource
from manystream.crf.data.source import Source, read_labelled
from manystream.crf.features import Extractor, Sequences
from manystream.crf.layout import Layout, lay_out
from manystream.crf.options import MAX_LABELS
from manystream.crf.parameters import Parameters
from manystream.crf.recipe import Recipe
from manystream.crf.templates import Templates, built_in
from manystream.kernels.strings.lexicon import Lexicon, as_bytes
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, display_name, nonblank_lines
from manystream.runtime.wording import counted

_CHARACTER_SHARE = 0.95  # data is taken for characters if more than this share of its tokens have only one


@dataclass
class Prepared:
    """Training data as ids, before it is decided which weights the model has."""

    sequences: Sequences
    labels: list[str]
    templates: Templates | None
    attributes: Lexicon
    edges: Lexicon
    start: Parameters | None  # the model that training starts from
    warning: str = ""

    def lay_out(self, recipe: Recipe) -> Layout:
        """Return the model that this recipe trains on the data."""
        return lay_out(self.sequences, self.labels, self.templates, self.attributes, self.edges, recipe, self.start)


def read_templates(template: FilePath | Sequence[str], encoding: str) -> Templates:
    """Parse a file of templates, or its lines."""
    if isinstance(template, str | os.PathLike):
        return Templates.parse(nonblank_lines(template, encoding), display_name(template))
    return Templates.parse(enumerate(template, 1), "template")


def _number_labels(block: Block, known: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the `known` labels followed by the block's new ones, and each token's index among them.

    New labels are sorted for columns, as in CRF++, and in order of appearance for attributes, as in CRFsuite.
    """
    label_words, first_tokens = np.unique(block.labels, return_index=True)
    label_words = label_words[first_tokens.argsort()]
    names = block.words.take(label_words[: MAX_LABELS + 1]).strings()
    ordered_names = sorted(names, key=as_bytes) if block.tokens is None else names
    labels = list(dict.fromkeys(known + ordered_names))
    if len(labels) > MAX_LABELS:
        location = block.locate(np.sort(first_tokens)[len(names) - 1])
        raise InputError(
            f"{location}: more than {MAX_LABELS:,} labels, such as {names[-1]!r}; the label belongs in the last "
            "column, or first in a line of attributes"
        )
    indices = {label: index for index, label in enumerate(labels)}
    label_of_word = np.zeros(len(block.words), np.int32)
    label_of_word[label_words] = [indices[name] for name in names]
    return labels, label_of_word[block.labels]


def _default_templates(block: Block, source: Source) -> Templates:
    """Return the built-in templates for words or for characters, whichever the first column holds."""
    words, counts = np.unique(block.cells[:, 0], return_counts=True)
    is_character = np.array([len(word) == 1 for word in block.words.take(words).strings()])
    columns = 1 if source.format == "conllu" else block.cells.shape[1] - 1
    return built_in(counts[is_character].sum() > _CHARACTER_SHARE * counts.sum(), columns)


def _read_weights(path: FilePath) -> list[float]:
    """Read a file that has the weight of a sequence on each line."""
    weights = []
    for number, line in nonblank_lines(path):
        try:
            weight = float(line)
        except ValueError:
            weight = np.nan
        if not 0 <= weight <= MAX_VALUE:
            raise InputError(
                f"{display_name(path)}, line {number}: not a weight; give one number from 0 to {MAX_VALUE:g}"
            )
        weights.append(weight)
    return weights


def _given_weights(block: Block, source: Source, weights: FilePath | Iterable[float]) -> np.ndarray:
    """Return the user's weight for each sequence of the block. The user also gives one for each empty sequence."""
    error_type: type[Exception]
    if isinstance(weights, str | os.PathLike):
        values = np.array(_read_weights(weights), float)
        name = str(weights)
        error_type = InputError
    else:
        values = np.array(list(weights), float)
        name = "weights"
        error_type = OptionError
    is_in_block = np.array(source.lengths) > 0 if isinstance(source, MemorySource) else np.ones(block.count, bool)
    if values.shape != is_in_block.shape or not ((values >= 0) & (values <= MAX_VALUE)).all():
        raise error_type(
            f"{name}: {counted(values.size, 'weight')} for {counted(len(is_in_block), 'sequence')}; "
            f"give each a number from 0 to {MAX_VALUE:g}"
        )
    return values[is_in_block]


def prepare(
    source: Source, templates: Templates | None = None, weights: FilePath | Iterable[float] | None = None,
    start: Parameters | None = None,
) -> Prepared:  # fmt: skip
    """Read all of a source. Columns with no `templates` get the built-in ones.

    `weights` multiply those that the source gives its sequences. The ids of `start`, a model, are kept.
    """
    attributes = Lexicon(start.attributes.letters, start.attributes.bounds) if start else Lexicon()
    edges = Lexicon(start.edges.letters, start.edges.bounds) if start else Lexicon()
    known_labels = start.labels if start else []
    block = read_labelled(source, attributes, add=True, known_labels=known_labels)
    labels, gold = _number_labels(block, known_labels)
    if block.tokens is None and templates is None:
        templates = _default_templates(block, source)
    sequences = Extractor(templates, attributes, edges, add=True, threads=1)(block)
    sequence_weights = block.weights_or_ones()
    if weights is not None:
        sequence_weights = sequence_weights * _given_weights(block, source, weights)
    sequences = sequences._replace(gold=gold, weights=sequence_weights.astype(np.float32))
    return Prepared(sequences, labels, templates, attributes, edges, start, block.warning)
