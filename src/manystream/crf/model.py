"""A trained CRF, and all that can be asked of it."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import IO, Any, NamedTuple, get_args

import numpy as np

from manystream.crf.data.block import Block
from manystream.crf.data.memory import MemorySource
from manystream.crf.data.source import Data, Source, open_source
from manystream.crf.decoding import Decoded, Decoder
from manystream.crf.evaluation import Evaluation
from manystream.crf.features import Extractor
from manystream.crf.held_out import HeldOut
from manystream.crf.loading import read_parameters, write_parameters
from manystream.crf.options import Format, ModelFormat
from manystream.crf.output import Style, records, render
from manystream.crf.parameters import Parameters
from manystream.crf.sentence import SentenceTagger
from manystream.kernels.devices import devices_for_job
from manystream.kernels.pool import LazyMap
from manystream.runtime.devices import DEVICES, pick_threads
from manystream.runtime.errors import DataError, require_choice, require_range
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import check_outputs, creating

MAX_NBEST = 100_000


class Feature(NamedTuple):
    attribute: str
    previous: str | None  # the label before, if this is a transition
    label: str
    weight: float


class CRFModel:
    """Made by `train` and `load`. Threads may share one, and it pickles.

    A sequence is a list of tokens. For a model with templates a token is a string, or a tuple of its columns.
    Otherwise it is a dict, a list of attribute names or a row of numbers. With `constrain`, only labellings whose
    chunks are well formed count: BIO, or BIOES if the model has end labels.
    """

    def __init__(self, parameters: Parameters, device: str = "auto", threads: int | None = None) -> None:
        require_choice("--device", device, DEVICES)
        self._parameters, self._threads = parameters, pick_threads(threads)
        self._devices = devices_for_job(device, self._threads, is_small=True)  # reading outweighs decoding
        self._weights = LazyMap(lambda own: own.put(parameters.weights))
        _ = parameters.attributes.header, parameters.edges.header  # made now, before threads can race to

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._parameters.as_file(),)

    @property
    def labels(self) -> list[str]:
        return list(self._parameters.labels)

    def save(self, path: FilePath, format: ModelFormat = "manystream") -> None:
        require_choice("--to", format, get_args(ModelFormat))
        write_parameters(self._parameters, path, format)

    def tag(self, sequence: Sequence[Any], *, constrain: bool = False) -> list[str]:
        if self._sentence_tagger and not constrain and (labels := self._sentence_tagger(sequence)) is not None:
            return labels
        return self.tag_many([sequence], constrain=constrain)[0]

    def tag_many(self, sequences: Iterable[Sequence[Any]], *, constrain: bool = False) -> list[list[str]]:
        names = np.array(self._parameters.labels, object)
        return self._each(sequences, lambda decoded, _, own: names[decoded.path[own]].tolist(), list, constrain)

    def marginals(self, sequence: Sequence[Any], *, constrain: bool = False) -> np.ndarray:
        """[token, label]: the probability of each of `labels` at each token."""
        return self.marginals_many([sequence], constrain=constrain)[0]

    def marginals_many(self, sequences: Iterable[Sequence[Any]], *, constrain: bool = False) -> list[np.ndarray]:
        blank = np.zeros((0, len(self._parameters.labels)), np.float32)
        return self._each(
            sequences, lambda decoded, _, own: decoded.marginals[own], blank.copy, constrain, marginals=True
        )

    def nbest(self, sequence: Sequence[Any], n: int, *, constrain: bool = False) -> list[tuple[list[str], float]]:
        """The `n` most probable labellings, or all if there are fewer, each with its probability."""
        require_range("--nbest", n, 1, MAX_NBEST)
        [paths] = self._each(
            [sequence], lambda decoded, index, _: decoded.alternatives[index], lambda: [([], 0)], constrain, nbest=n
        )
        return [([self._parameters.labels[label] for label in path], math.exp(score)) for path, score in paths]

    def log_probability(self, sequence: Sequence[Any], labels: Sequence[str]) -> float:
        """The natural logarithm of p(labels | sequence)."""
        parameters, numbers = self._parameters, {label: number for number, label in enumerate(self._parameters.labels)}
        for block in self._source([sequence], [labels]).blocks(parameters.attributes, False, labelled=True):
            for index, label in enumerate(labels):
                if label not in numbers:
                    raise DataError(f"labels[{index}]: the model has no label {label!r}; choose from its `labels`")
            sequences = self._extractor()(block)._replace(gold=np.array([numbers[label] for label in labels], np.int32))
            return float(self._decoder(False).decode(sequences, marginals=True).log_probabilities[0])
        return 0.0

    def probability(self, sequence: Sequence[Any], labels: Sequence[str]) -> float:
        return math.exp(self.log_probability(sequence, labels))

    def evaluate(
        self, data: Data, labels: Iterable[Sequence[str]] | None = None, *, format: Format = "auto",
        encoding: str = "utf-8", constrain: bool = False,
    ) -> Evaluation:  # fmt: skip
        """On a labelled file, or on sequences and their `labels`. A few labels that the model lacks give a warning."""
        decoder = self._decoder(constrain)
        held_out = HeldOut(self._source(data, labels, format, encoding), self._parameters, self._threads)
        if held_out.warning:
            warnings.warn(held_out.warning, stacklevel=2)
        return held_out.score(decoder)[0]

    def tag_file(
        self, path: FilePath, output: FilePath = "-", *, format: Format = "auto", encoding: str = "utf-8",
        constrain: bool = False, marginals: bool = False, all_marginals: bool = False, nbest: int | None = None,
    ) -> None:  # fmt: skip
        """Write the input's columns and the label, in UTF-8 and in crf_test's form. "-" is standard input or output."""
        require_range("--nbest", nbest, 1, MAX_NBEST)
        check_outputs([None if output == "-" else output], [path])
        style = Style(2 if all_marginals else int(marginals), nbest or 0)
        with creating(output) as file:
            self._write_tagged(self._source(path, None, format, encoding, as_it_arrives=True), file, constrain, style)

    def predict_file(
        self, path: FilePath, *, format: Format = "auto", encoding: str = "utf-8", constrain: bool = False,
        marginals: bool = False, nbest: int | None = None,
    ) -> Iterator[dict[str, Any]]:  # fmt: skip
        """For each sequence its `labels`, and if asked for, its `probability` and `marginals` or its `nbest`."""
        require_range("--nbest", nbest, 1, MAX_NBEST)
        for block, decoded in self._decoded(
            self._source(path, None, format, encoding), constrain, marginals, nbest or 0
        ):
            yield from records(block, decoded, self._parameters.labels, marginals)

    def strongest(self, count: int = 10, *, transitions: bool = False) -> list[Feature]:
        """The weights of states, or of transitions, that are largest in magnitude."""
        parameters, labels = self._parameters, self._parameters.labels
        weights = parameters.transitions.ravel() if transitions else parameters.weights[: parameters.table.size]
        count = max(0, min(count, int(np.count_nonzero(weights))))
        places = np.sort(np.argpartition(-np.abs(weights), count - 1)[:count]) if count else np.zeros(0, int)
        if transitions:
            owners, before, after = np.unravel_index(places, parameters.transitions.shape)
            names, previous = parameters.edges.take(owners).strings(), [labels[label] for label in before]
        else:
            owners, after, _ = parameters.entries(places)
            names, previous = parameters.attributes.take(owners).strings(), [None] * count  # type: ignore[list-item]
        features = map(Feature, names, previous, (labels[label] for label in after), weights[places].tolist())
        return sorted(features, key=lambda feature: -abs(feature.weight))

    @cached_property
    def _sentence_tagger(self) -> SentenceTagger | None:
        return SentenceTagger(self._parameters) if SentenceTagger.suits(self._parameters.templates) else None

    def _decoder(self, constrain: bool) -> Decoder:
        return Decoder(self._devices, self._parameters, self._weights.__getitem__, constrain)

    def _extractor(self) -> Extractor:
        parameters = self._parameters
        return Extractor(parameters.templates, parameters.attributes, parameters.edges, False, self._threads)

    def _source(
        self, data: Data, labels: Any = None, form: str = "auto", encoding: str = "utf-8", as_it_arrives: bool = False
    ) -> Source:
        label_column, attributes = self._parameters.label_column, not self._parameters.templates
        return open_source(data, labels, form, encoding, label_column, attributes, as_it_arrives)

    def _decoded(
        self, source: Source, constrain: bool, marginals: bool = False, nbest: int = 0
    ) -> Iterator[tuple[Block, Decoded]]:
        extract, decoder = self._extractor(), self._decoder(constrain)
        for block in source.blocks(self._parameters.attributes, False, labelled=False):
            yield block, decoder.decode(extract(block), marginals, nbest)

    def _write_tagged(self, source: Source, file: IO[bytes], constrain: bool, style: Style) -> None:
        for block, decoded in self._decoded(source, constrain, style.detail > 0, style.nbest):
            file.writelines(render(block, decoded, self._parameters.labels, style))
            if source.is_live:
                file.flush()

    def _each(self, sequences: Iterable[Any], pick: Any, blank: Any, constrain: bool, **wanted: Any) -> list[Any]:
        """pick(decoded, index, tokens) for each sequence, and blank() for an empty one."""
        source = MemorySource(sequences, None, not self._parameters.templates)
        results = (
            pick(decoded, index, slice(*span))
            for block, decoded in self._decoded(source, constrain, **wanted)
            for index, span in enumerate(pairwise(block.starts.tolist()))
        )
        return [next(results) if length else blank() for length in source.lengths]


def _unpickled(file: Any) -> CRFModel:
    return CRFModel(Parameters.from_file(file))


def load(path: FilePath, *, device: str = "auto", threads: int | None = None, encoding: str = "utf-8") -> CRFModel:
    """A model or checkpoint of ours, or a model of CRF++, CRFsuite or Wapiti whose strings are in `encoding`."""
    return CRFModel(read_parameters(path, encoding)[0], device, threads)
