"""A trained CRF, and all that can be asked of it."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import IO, Any, NamedTuple, TypeVar, get_args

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
from manystream.crf.output import ALL_MARGINALS, LABELS_ONLY, PATH_MARGINALS, Style, records, render
from manystream.crf.parameters import Parameters
from manystream.crf.sentence import SentenceTagger
from manystream.kernels.devices import devices_for_job
from manystream.kernels.pool import LazyMap
from manystream.runtime.devices import DEVICES, pick_threads
from manystream.runtime.errors import DataError, require_choice, require_range
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile
from manystream.runtime.outputs import check_outputs, creating

MAX_NBEST = 100_000

Result = TypeVar("Result")


class Feature(NamedTuple):
    """One weight of a model."""

    attribute: str
    previous: str | None  # the label before, if this is a transition
    label: str
    weight: float


class CRFModel:
    """A linear-chain CRF, as `train` and `load` return it. Threads may share one, and it pickles.

    A sequence is a list of tokens. For a model with templates, a token is a string or a tuple of its columns.
    Otherwise it is a dict, a list of attribute names or a row of numbers. With `constrain`, only labellings whose
    chunks are well formed count: BIO, or BIOES if the model has end labels.
    """

    def __init__(self, parameters: Parameters, device: str = "auto", threads: int | None = None) -> None:
        require_choice("--device", device, DEVICES)
        self._parameters = parameters
        self._threads = pick_threads(threads)
        self._devices = devices_for_job(device, self._threads, is_small=True)  # reading takes longer than decoding
        self._weights_by_device = LazyMap(lambda device: device.put(parameters.weights))
        # Threads that share the model would race to build these.
        parameters.attributes.build_index()
        parameters.edges.build_index()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._parameters.as_file(),)

    @property
    def labels(self) -> list[str]:
        """The model's labels, in the order of the columns of `marginals`."""
        return list(self._parameters.labels)

    def save(self, path: FilePath, format: ModelFormat = "manystream") -> None:
        """Write the model in our format, or in that of another program."""
        require_choice("--to", format, get_args(ModelFormat))
        write_parameters(self._parameters, path, format)

    def tag(self, sequence: Sequence[Any], *, constrain: bool = False) -> list[str]:
        """Return the most probable labelling of one sequence."""
        if self._sentence_tagger and not constrain:
            labels = self._sentence_tagger(sequence)
            if labels is not None:
                return labels
        return self.tag_many([sequence], constrain=constrain)[0]

    def tag_many(self, sequences: Iterable[Sequence[Any]], *, constrain: bool = False) -> list[list[str]]:
        """Return the most probable labelling of each sequence."""
        names = np.array(self._parameters.labels, object)

        def labels_of(decoded: Decoded, tokens: slice) -> list[str]:
            return names[decoded.path[tokens]].tolist()

        return self._map_sequences(sequences, labels_of, list, constrain)

    def marginals(self, sequence: Sequence[Any], *, constrain: bool = False) -> np.ndarray:
        """Return the probability of each of `labels` at each token, as [token, label]."""
        return self.marginals_many([sequence], constrain=constrain)[0]

    def marginals_many(self, sequences: Iterable[Sequence[Any]], *, constrain: bool = False) -> list[np.ndarray]:
        """Return the `marginals` of each sequence."""

        def marginals_of(decoded: Decoded, tokens: slice) -> np.ndarray:
            return decoded.marginals[tokens]

        no_tokens = np.zeros((0, len(self._parameters.labels)), np.float32)
        return self._map_sequences(sequences, marginals_of, no_tokens.copy, constrain, marginals=True)

    def nbest(self, sequence: Sequence[Any], n: int, *, constrain: bool = False) -> list[tuple[list[str], float]]:
        """Return the `n` most probable labellings, or all if there are fewer, each with its probability."""
        require_range("--nbest", n, 1, MAX_NBEST)
        source = self._memory_source([sequence])
        if not source.lengths[0]:
            return [([], 1.0)]
        [(_, decoded)] = self._decode_blocks(source, constrain, nbest=n)
        names = self._parameters.labels
        return [([names[label] for label in path], math.exp(score)) for path, score in decoded.alternatives[0]]

    def log_probability(self, sequence: Sequence[Any], labels: Sequence[str]) -> float:
        """Return the natural logarithm of p(labels | sequence)."""
        source = self._memory_source([sequence], [labels])
        block = next(source.blocks(self._parameters.attributes, add=False, labelled=True), None)
        if block is None:  # the sequence is empty
            return 0.0
        indices = {label: index for index, label in enumerate(self._parameters.labels)}
        for position, label in enumerate(labels):
            if label not in indices:
                raise DataError(f"labels[{position}]: the model has no label {label!r}; choose from its `labels`")
        gold = np.array([indices[label] for label in labels], np.int32)
        sequences = self._extractor()(block)._replace(gold=gold)
        return float(self._decoder(constrain=False).decode(sequences, marginals=True).log_probabilities[0])

    def probability(self, sequence: Sequence[Any], labels: Sequence[str]) -> float:
        """Return p(labels | sequence)."""
        return math.exp(self.log_probability(sequence, labels))

    def evaluate(
        self, data: Data, labels: Iterable[Sequence[str]] | None = None, *, format: Format = "auto",
        encoding: str = "utf-8", constrain: bool = False,
    ) -> Evaluation:  # fmt: skip
        """Score the model on a labelled file, or on sequences and their `labels`.

        Gold labels that the model lacks give a warning, or an error if most tokens have them.
        """
        decoder = self._decoder(constrain)
        held_out = HeldOut(self._open(data, labels, format, encoding), self._parameters, self._threads)
        if held_out.warning:
            warnings.warn(held_out.warning, stacklevel=2)
        evaluation, _ = held_out.score(decoder)
        return evaluation

    def tag_file(
        self, path: FilePath, output: FilePath = "-", *, format: Format = "auto", encoding: str = "utf-8",
        constrain: bool = False, marginals: bool = False, all_marginals: bool = False, nbest: int | None = None,
    ) -> None:  # fmt: skip
        """Write the input's columns and the label, in UTF-8 and in crf_test's form. "-" is standard input or output."""
        require_range("--nbest", nbest, 1, MAX_NBEST)
        check_outputs([None if output == "-" else output], [path])
        if all_marginals:
            detail = ALL_MARGINALS
        elif marginals:
            detail = PATH_MARGINALS
        else:
            detail = LABELS_ONLY
        with creating(output) as file:
            source = self._open(path, None, format, encoding, as_it_arrives=True)
            self._write_tagged(source, file, constrain, Style(detail, nbest or 0))

    def predict_file(
        self, path: FilePath, *, format: Format = "auto", encoding: str = "utf-8", constrain: bool = False,
        marginals: bool = False, nbest: int | None = None,
    ) -> Iterator[dict[str, Any]]:  # fmt: skip
        """Yield a dict for each sequence: its "labels", and on request its "probability", "marginals" and "nbest"."""
        require_range("--nbest", nbest, 1, MAX_NBEST)
        source = self._open(path, None, format, encoding)
        for block, decoded in self._decode_blocks(source, constrain, marginals, nbest or 0):
            yield from records(block, decoded, self._parameters.labels, marginals)

    def strongest(self, count: int = 10, *, transitions: bool = False) -> list[Feature]:
        """Return the weights of states, or of `transitions`, that are largest in magnitude, the largest first."""
        list_features = _strongest_transitions if transitions else _strongest_states
        return sorted(list_features(self._parameters, count), key=lambda feature: -abs(feature.weight))

    @cached_property
    def _sentence_tagger(self) -> SentenceTagger | None:
        return SentenceTagger(self._parameters) if SentenceTagger.suits(self._parameters.templates) else None

    def _decoder(self, constrain: bool) -> Decoder:
        return Decoder(self._devices, self._parameters, self._weights_by_device.__getitem__, constrain)

    def _extractor(self) -> Extractor:
        parameters = self._parameters
        return Extractor(parameters.templates, parameters.attributes, parameters.edges, False, self._threads)

    def _memory_source(self, sequences: Iterable[Any], labels: Iterable[Sequence[str]] | None = None) -> MemorySource:
        return MemorySource(sequences, labels, attributes=not self._parameters.templates)

    def _open(
        self, data: Data, labels: Iterable[Sequence[str]] | None, format: str, encoding: str,
        as_it_arrives: bool = False,
    ) -> Source:  # fmt: skip
        takes_attributes = not self._parameters.templates
        label_column = self._parameters.label_column
        return open_source(data, labels, format, encoding, label_column, takes_attributes, as_it_arrives)

    def _decode_blocks(
        self, source: Source, constrain: bool, marginals: bool = False, nbest: int = 0
    ) -> Iterator[tuple[Block, Decoded]]:
        extract = self._extractor()
        decoder = self._decoder(constrain)
        for block in source.blocks(self._parameters.attributes, add=False, labelled=False):
            yield block, decoder.decode(extract(block), marginals, nbest)

    def _write_tagged(self, source: Source, file: IO[bytes], constrain: bool, style: Style) -> None:
        for block, decoded in self._decode_blocks(source, constrain, style.detail != LABELS_ONLY, style.nbest):
            file.writelines(render(block, decoded, self._parameters.labels, style))
            if source.is_live:
                file.flush()

    def _map_sequences(
        self, sequences: Iterable[Any], result_of: Callable[[Decoded, slice], Result],
        empty_result: Callable[[], Result], constrain: bool, marginals: bool = False,
    ) -> list[Result]:  # fmt: skip
        """Decode the sequences, and return `result_of` each one's tokens. Empty sequences are in no block."""
        source = self._memory_source(sequences)
        results = (
            result_of(decoded, slice(first, last))
            for block, decoded in self._decode_blocks(source, constrain, marginals)
            for first, last in pairwise(block.starts.tolist())
        )
        return [next(results) if length else empty_result() for length in source.lengths]


def _largest(weights: np.ndarray, count: int) -> np.ndarray:
    """Return the sorted indices of the `count` weights that are largest in magnitude, without any that are zero."""
    count = min(count, int(np.count_nonzero(weights)))
    if count <= 0:
        return np.zeros(0, int)
    return np.sort(np.argpartition(-np.abs(weights), count - 1)[:count])


def _strongest_states(parameters: Parameters, count: int) -> Iterator[Feature]:
    entries = parameters.entries(_largest(parameters.weights[: parameters.table.size], count))
    names = parameters.attributes.take(entries.attributes).strings()
    for name, label, weight in zip(names, entries.labels, entries.values.tolist(), strict=True):
        yield Feature(name, None, parameters.labels[label], weight)


def _strongest_transitions(parameters: Parameters, count: int) -> Iterator[Feature]:
    weights = parameters.transitions.ravel()
    indices = _largest(weights, count)
    edges, previous_labels, labels = np.unravel_index(indices, parameters.transitions.shape)
    names = parameters.edges.take(edges).strings()
    for name, previous, label, weight in zip(names, previous_labels, labels, weights[indices].tolist(), strict=True):
        yield Feature(name, parameters.labels[previous], parameters.labels[label], weight)


def _unpickled(file: ModelFile) -> CRFModel:  # pickles hold this function's name
    return CRFModel(Parameters.from_file(file))


def load(path: FilePath, *, device: str = "auto", threads: int | None = None, encoding: str = "utf-8") -> CRFModel:
    """Open a model or checkpoint of ours, or a model of CRF++, CRFsuite or Wapiti whose strings are in `encoding`."""
    parameters, _ = read_parameters(path, encoding)
    return CRFModel(parameters, device, threads)
