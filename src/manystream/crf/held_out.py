"""Labelled sequences to score a model on."""

import numpy as np

from manystream.crf.data.block import Block
from manystream.crf.data.source import Source, read_labelled
from manystream.crf.decoding import Decoder
from manystream.crf.evaluation import Evaluation, compare
from manystream.crf.features import Extractor
from manystream.crf.parameters import Parameters
from manystream.runtime.errors import InputError


class HeldOut:
    """Sequences and their `gold` labels, which are indices in `labels`.

    `labels` are the model's, followed by any gold labels that it lacks. A token with one of those counts as a mistake,
    and `warning` names the first.
    """

    def __init__(self, source: Source, parameters: Parameters, threads: int) -> None:
        block = read_labelled(source, parameters.attributes, add=False, known_labels=parameters.labels)
        extract = Extractor(parameters.templates, parameters.attributes, parameters.edges, add=False, threads=threads)
        self.sequences = extract(block)
        label_words, inverse = np.unique(block.labels, return_inverse=True)
        gold_labels = block.words.take(label_words).strings()
        self.labels = list(dict.fromkeys(parameters.labels + gold_labels))
        indices = {label: index for index, label in enumerate(self.labels)}
        self.gold = np.array([indices[label] for label in gold_labels])[inverse]
        warnings = block.warning, self._check_unknown_labels(block, len(parameters.labels))
        self.warning = ". ".join(filter(None, warnings))

    def _check_unknown_labels(self, block: Block, known_count: int) -> str:
        """Return a warning if some tokens have labels that the model lacks, or raise an error if most do."""
        unknown = np.flatnonzero(self.gold >= known_count)
        if not len(unknown):
            return ""
        cause = f"{block.locate(unknown[0])}: the model has no label {self.labels[self.gold[unknown[0]]]!r}"
        if 2 * len(unknown) > len(self.gold):
            raise InputError(f"{cause}, nor most of the others; give data with the gold labels, spelt as in training")
        return f"{cause}; tokens with such labels ({len(unknown):,}) count as wrong"

    def score(self, decoder: Decoder) -> tuple[Evaluation, np.ndarray]:
        """Decode the sequences, and return their scores and the predicted label of each token."""
        path = decoder.decode(self.sequences).path
        return compare(self.labels, self.gold, path, self.sequences.starts), path
