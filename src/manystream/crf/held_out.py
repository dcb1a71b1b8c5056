"""Labelled sequences to score a model on."""

import numpy as np

from manystream.crf.data.source import Source, read_labelled
from manystream.crf.decoding import Decoder
from manystream.crf.evaluation import Evaluation, compare
from manystream.crf.features import Extractor
from manystream.crf.parameters import Parameters
from manystream.runtime.errors import InputError


class HeldOut:
    """A gold label that the model lacks counts as a mistake, and `warning` names the first."""

    def __init__(self, source: Source, parameters: Parameters, threads: int) -> None:
        block = read_labelled(source, parameters.attributes, False, parameters.labels)
        self.sequences = Extractor(parameters.templates, parameters.attributes, parameters.edges, False, threads)(block)
        used, inverse = np.unique(block.labels, return_inverse=True)
        spelt = block.words.take(used).strings()
        self.labels, self.warning = list(dict.fromkeys(parameters.labels + spelt)), block.warning
        numbers = {label: number for number, label in enumerate(self.labels)}
        self.gold = np.array([numbers[label] for label in spelt])[inverse]
        if len(unknown := np.flatnonzero(self.gold >= len(parameters.labels))):
            cause = f"{block.place(unknown[0])}: the model has no label {self.labels[self.gold[unknown[0]]]!r}"
            if 2 * len(unknown) > len(self.gold):
                raise InputError(
                    f"{cause}, nor most of the others; give data with the gold labels, spelt as in training"
                )
            effect = f"{cause}; tokens with such labels ({len(unknown):,}) count as wrong"
            self.warning = f"{block.warning}. {effect}" if block.warning else effect

    def score(self, decoder: Decoder) -> tuple[Evaluation, np.ndarray]:
        """Also returns the path."""
        path = decoder.decode(self.sequences).path
        return compare(self.labels, self.gold, path, self.sequences.starts), path
