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
from manystream.runtime.files import FilePath, display_name, filled_lines

_MOSTLY = 0.95


@dataclass
class Prepared:
    sequences: Sequences
    labels: list[str]
    templates: Templates | None
    attributes: Lexicon
    edges: Lexicon
    start: Parameters | None
    warning: str = ""

    def lay_out(self, recipe: Recipe) -> Layout:
        return lay_out(self.sequences, self.labels, self.templates, self.attributes, self.edges, recipe, self.start)


def read_templates(template: FilePath | Sequence[str], encoding: str) -> Templates:
    if isinstance(template, str | os.PathLike):
        return Templates.parse(filled_lines(template, encoding), display_name(template))
    return Templates.parse(enumerate(template, 1), "template")


def _numbered_labels(block: Block, known: list[str]) -> tuple[list[str], np.ndarray]:
    """Sorted for columns, as in CRF++, and in order of appearance for attributes, as in CRFsuite."""
    used, firsts = np.unique(block.labels, return_index=True)
    used, firsts = used[firsts.argsort()], np.sort(firsts)
    spelt = block.words.take(used[: MAX_LABELS + 1]).strings()
    labels = list(dict.fromkeys(known + (spelt if block.tokens is not None else sorted(spelt, key=as_bytes))))
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"{block.place(firsts[len(spelt) - 1])}: more than {MAX_LABELS:,} labels, such as {spelt[-1]!r}; the label "
            "belongs in the last column, or first in a line of attributes"
        )
    numbers, index = np.zeros(len(block.words), np.int32), {label: number for number, label in enumerate(labels)}
    numbers[used] = [index[label] for label in spelt]
    return labels, numbers[block.labels]


def _built_in_for(block: Block, source: Source) -> Templates:
    used, counts = np.unique(block.cells[:, 0], return_counts=True)
    single = np.array([len(word) == 1 for word in block.words.take(used).strings()])
    columns = 1 if source.format == "conllu" else block.cells.shape[1] - 1
    return built_in(counts[single].sum() > _MOSTLY * counts.sum(), columns)


def _read_weights(path: FilePath) -> list[float]:
    weights = []
    for number, line in filled_lines(path):
        try:
            weights.append(float(line))
        except ValueError:
            weights.append(np.nan)
        if not 0 <= weights[-1] <= MAX_VALUE:
            raise InputError(
                f"{display_name(path)}, line {number}: not a weight; give one number from 0 to {MAX_VALUE:g}"
            )
    return weights


def _sequence_weights(block: Block, source: Source, given: FilePath | Iterable[float] | None) -> np.ndarray:
    weights = np.ones(block.count) if block.weights is None else block.weights
    if given is not None:
        is_file = isinstance(given, str | os.PathLike)
        more = np.array(_read_weights(given) if is_file else list(given), float)  # type: ignore[arg-type]
        filled = np.array(source.lengths) > 0 if isinstance(source, MemorySource) else np.ones(block.count, bool)
        if more.shape != filled.shape or not ((more >= 0) & (more <= MAX_VALUE)).all():
            raise (InputError if is_file else OptionError)(
                f"{given if is_file else 'weights'}: {more.size:,} weights for {len(filled):,} sequences; "
                f"give each a number from 0 to {MAX_VALUE:g}"
            )
        weights = weights * more[filled]
    return weights.astype(np.float32)


def prepare(
    source: Source, templates: Templates | None = None, weights: FilePath | Iterable[float] | None = None,
    start: Parameters | None = None,
) -> Prepared:  # fmt: skip
    attributes, edges = (
        (Lexicon(old.letters, old.bounds) for old in (start.attributes, start.edges))
        if start
        else (Lexicon(), Lexicon())
    )
    known_labels = start.labels if start else []
    block = read_labelled(source, attributes, True, known_labels)
    labels, gold = _numbered_labels(block, known_labels)
    if block.tokens is None:
        templates = templates or _built_in_for(block, source)
    sequences = Extractor(templates, attributes, edges, True, 1)(block)
    sequences = sequences._replace(gold=gold, weights=_sequence_weights(block, source, weights))
    return Prepared(sequences, labels, templates, attributes, edges, start, block.warning)
