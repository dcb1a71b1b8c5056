"""A trained CRF, and all that can be asked of it."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import IO, Any, TypeVar, get_args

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
from manystream.crf.strongest import Feature, strongest_features
from manystream.crf.text.corpora import read_corpus
from manystream.crf.text.dictionary import Dictionary, DictionarySource, as_dictionary
from manystream.crf.text.paragraphs import Entity, TaggedWord
from manystream.crf.text.tagger import TextTagger, refuse_raw_text
from manystream.kernels.devices import devices_for_job
from manystream.kernels.pool import LazyMap
from manystream.runtime.devices import DEVICES, pick_threads
from manystream.runtime.errors import DataError, OptionError, require_choice, require_range
from manystream.runtime.files import FilePath, check_readable, numbered_lines, read_text
from manystream.runtime.modelfile import ModelFile
from manystream.runtime.outputs import check_outputs, creating

MAX_NBEST = 100_000
_TEXTS_PER_BATCH = 4096

Result = TypeVar("Result")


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
        if parameters.segmenter:
            parameters.segmenter.attributes.build_index()
        parameters.attributes.build_index()
        parameters.edges.build_index()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._parameters.as_file(),)

    @property
    def labels(self) -> list[str]:
        """The model's labels, in the order of the columns of `marginals`."""
        return list(self._parameters.labels)

    @property
    def task(self) -> str | None:
        """What the model finds in raw text: "words", "tags" or "entities". It is None if it only labels tokens."""
        return self._parameters.task

    def words(self, text: str, *, dictionary: DictionarySource = None) -> list[str]:
        """Cut raw text into words. `dictionary` is a `Dictionary`, or what to make one of on each call."""
        return self._text_tagger.segmenter.words(_checked_text(text), as_dictionary(dictionary))

    def tagged_words(self, text: str, *, dictionary: DictionarySource = None) -> list[TaggedWord]:
        """Cut raw text into words, and return each with its tag."""
        return self._text_tagger.tagged_words([_checked_text(text)], as_dictionary(dictionary))[0]

    def entities(self, text: str) -> list[Entity]:
        """Return the entities in raw text, with their offsets."""
        return self._text_tagger.entities([_checked_text(text)])[0]

    def predict_texts(self, texts: Iterable[str], *, dictionary: DictionarySource = None) -> Iterator[dict[str, Any]]:
        """Yield a dict for each raw text: its "words" and perhaps their "tags", or its "text" and "entities"."""
        if isinstance(texts, str):
            raise DataError("texts: is one string; give a list of them")
        words = self._open_dictionary(dictionary, "utf-8")
        remaining = map(_checked_text, texts)
        while batch := list(islice(remaining, _TEXTS_PER_BATCH)):
            yield from self._text_tagger.records(batch, words)

    def save(self, path: FilePath, format: ModelFormat = "manystream") -> None:
        """Write the model in our format, or in that of another program."""
        require_choice("--to", format, get_args(ModelFormat))
        if self.task and format != "manystream":
            raise OptionError(f"{format} cannot read raw text, as this model does; export one trained on columns")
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
        encoding: str = "utf-8", constrain: bool = False, dictionary: DictionarySource = None,
    ) -> Evaluation:  # fmt: skip
        """Score the model on a labelled file, or on sequences and their `labels`.

        A model with a task takes a corpus, and is given only its raw text. For any other, gold labels that the model
        lacks give a warning, or an error if most tokens have them.
        """
        words = self._open_dictionary(dictionary, encoding)
        if self.task:
            corpus = read_corpus(data, labels, self.task, format, encoding, self._parameters.label_column)
            return self._text_tagger.evaluate(corpus, words)
        decoder = self._decoder(constrain)
        held_out = HeldOut(self._open(data, labels, format, encoding), self._parameters, self._threads)
        if held_out.warning:
            warnings.warn(held_out.warning, stacklevel=2)
        evaluation, _ = held_out.score(decoder)
        return evaluation

    def tag_file(
        self, path: FilePath, output: FilePath = "-", *, format: Format = "auto", encoding: str = "utf-8",
        constrain: bool = False, marginals: bool = False, all_marginals: bool = False, nbest: int | None = None,
        dictionary: DictionarySource = None,
    ) -> None:  # fmt: skip
        """Write what the model finds in a file, in UTF-8. "-" is standard input or output.

        A model with a task answers each line of raw text with a line. Any other writes the input's columns and the
        label, in crf_test's form.
        """
        require_range("--nbest", nbest, 1, MAX_NBEST)
        dictionary_file = dictionary if isinstance(dictionary, str | os.PathLike) else None
        check_outputs([None if output == "-" else output], [path, dictionary_file])
        if self._takes_raw_text(format, marginals or all_marginals or bool(nbest), dictionary):
            words = self._open_dictionary(dictionary, encoding)
            self._text_tagger.write(path, output, encoding, words, self._threads)
            return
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
        marginals: bool = False, nbest: int | None = None, dictionary: DictionarySource = None,
    ) -> Iterator[dict[str, Any]]:  # fmt: skip
        """Yield a dict for each sequence: its "labels", and on request its "probability", "marginals" and "nbest".

        A model with a task yields what `predict_texts` does for each line.
        """
        require_range("--nbest", nbest, 1, MAX_NBEST)
        if self._takes_raw_text(format, marginals or bool(nbest), dictionary):
            check_readable(path)
            lines = (line for _, line in numbered_lines(read_text(path, encoding)))
            yield from self.predict_texts(lines, dictionary=self._open_dictionary(dictionary, encoding))
            return
        source = self._open(path, None, format, encoding)
        for block, decoded in self._decode_blocks(source, constrain, marginals, nbest or 0):
            refuse_raw_text(block, self._parameters)
            yield from records(block, decoded, self._parameters.labels, marginals)

    def strongest(self, count: int = 10, *, transitions: bool = False) -> list[Feature]:
        """Return the weights of states, or of `transitions`, that are largest in magnitude, the largest first."""
        return strongest_features(self._parameters, count, transitions)

    @cached_property
    def _sentence_tagger(self) -> SentenceTagger | None:
        return SentenceTagger(self._parameters) if SentenceTagger.suits(self._parameters.templates) else None

    @cached_property
    def _text_tagger(self) -> TextTagger:
        if self.task is None:
            raise OptionError("this model labels tokens, and takes no raw text; train one with --task")
        return TextTagger(self._parameters, self._label_text_tokens)

    def _label_text_tokens(self, sequences: list[list[str]]) -> list[list[str]]:
        constrain = self.task == "entities" and any(label.startswith("B-") for label in self._parameters.labels)
        if len(sequences) == 1 and sequences[0]:
            return [self.tag(sequences[0], constrain=constrain)]
        return self.tag_many(sequences, constrain=constrain)

    def _takes_raw_text(self, format: str, wants_probabilities: bool, dictionary: DictionarySource) -> bool:
        """Return whether a file to be tagged is raw text. A model with a task takes columns only if told so."""
        is_raw = self.task is not None and format == "auto"
        if is_raw and wants_probabilities:
            raise OptionError("--marginals and --nbest are about tokens; give one on each line, with --format columns")
        if dictionary is not None and not is_raw:
            raise OptionError("--dictionary is for raw text, and a model with --task words or tags; leave it out")
        return is_raw

    def _open_dictionary(self, dictionary: DictionarySource, encoding: str) -> Dictionary | None:
        if dictionary is not None and self.task not in ("words", "tags"):
            raise OptionError("--dictionary keeps words whole, and this model does not find words; leave it out")
        return as_dictionary(dictionary, encoding)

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
            refuse_raw_text(block, self._parameters)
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


def _checked_text(text: str) -> str:
    if not isinstance(text, str):
        raise DataError(f"text: {text!r:.60} is not a string; give raw text")
    return text


def _unpickled(file: ModelFile) -> CRFModel:  # pickles hold this function's name
    return CRFModel(Parameters.from_file(file))


def load(path: FilePath, *, device: str = "auto", threads: int | None = None, encoding: str = "utf-8") -> CRFModel:
    """Open a model or checkpoint of ours, or a model of CRF++, CRFsuite or Wapiti whose strings are in `encoding`."""
    parameters, _ = read_parameters(path, encoding)
    return CRFModel(parameters, device, threads)
