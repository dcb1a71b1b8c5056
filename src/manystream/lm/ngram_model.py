"""N-gram models as users see them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from manystream.kernels.ngram import PackedTrie
from manystream.lm.base import Model
from manystream.lm.ngram import kenlm_file, pruning, storage
from manystream.lm.ngram.arpa_reading import read_arpa
from manystream.lm.ngram.arpa_writing import write_arpa
from manystream.lm.ngram.counting import NumberedText
from manystream.lm.ngram.estimation import choose_resources, cutoffs_by_order
from manystream.lm.ngram.kneser_ney import Smoothing, estimate
from manystream.lm.ngram.quantising import packed_trie
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.options import validate_train_options
from manystream.lm.scoring.short_lists import ShortListScorer
from manystream.lm.text import data
from manystream.lm.text.choosing import new_tokenizer
from manystream.lm.text.corpus import Corpus, with_unknown_id
from manystream.lm.text.reading import Source, Text
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.devices import pick_threads, watching_memory
from manystream.runtime.errors import OptionError, require_range
from manystream.runtime.families import NGRAM
from manystream.runtime.files import FilePath, check_readable
from manystream.runtime.modelfile import ModelFile, kind_if_ours, translate_read_errors
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress
from manystream.runtime.sizes import parse_size


def check_bits(bits: int | None) -> None:
    if bits not in (None, 8, 32):
        raise OptionError(f"--bits cannot be {bits}; give 8 or 32")


def check_output(path: FilePath | None, inputs: Sequence[FilePath | None], binary: bool, bits: int | None) -> None:
    """Refuse at once what `NgramModel.save` could not write. Only ARPA text may go to standard output."""
    check_bits(bits)
    is_printed = path == "-" and not (binary or bits)
    check_outputs([None if is_printed else path], inputs, NGRAM)


class NgramModel(Model):
    """A back-off model, made by `NgramModel.load` or `estimate_ngram`. Every sentence starts afresh."""

    def __init__(self, predictor: NgramPredictor) -> None:
        super().__init__(predictor)
        self._ngrams = predictor

    @classmethod
    def load(cls, path: FilePath, *, threads: int | None = None, encoding: str = "utf-8") -> "NgramModel":
        """Open a binary file of ours or of KenLM's, or an ARPA file. Any of them may be compressed."""
        check_readable(path)
        threads = pick_threads(threads)
        with watching_memory("prune the n-gram model"):
            if kind_if_ours(path) is not None:
                with translate_read_errors(path):
                    file = ModelFile.load(path, {storage.KIND: storage.VERSION}, mapped=True)
                    return cls(storage.from_file(file, threads))
            if kenlm_file.recognises(path):
                return cls(kenlm_file.read_kenlm(path, encoding, threads))
            return cls(read_arpa(path, encoding, threads))

    def _as_file(self) -> ModelFile:
        return storage.as_file(self._ngrams)

    def save(self, path: FilePath, *, binary: bool = False, bits: int | None = None) -> None:
        """Write an ARPA file, or a `binary` one that loads at once. A name in .gz, .bz2 or .xz compresses it.

        `bits` asks for a binary file whose scores have 8 or 32 bits. By default they keep the size that they have.
        """
        check_bits(bits)
        model = self._ngrams
        if not (binary or bits):
            write_arpa(model, path)
            return
        if bits == 32:
            model = model.with_table(model.as_trie())
        elif bits == 8 and not isinstance(model.table, PackedTrie):
            model = model.with_table(packed_trie(model.as_trie(), model.spans))
        storage.as_file(model).save(path)

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of n-grams of each order."""
        return self._ngrams.counts

    @cached_property
    def _short(self) -> ShortListScorer:
        return ShortListScorer(self._ngrams, self._spellers)

    def score(self, text: Text, *, encoding: str = "utf-8", normalize: bool = True) -> np.ndarray:
        scores = self._short.score(text, normalize) if type(text) is list else None
        return super().score(text, encoding=encoding, normalize=normalize) if scores is None else scores

    def prune(self, *, threshold: float | None = None, size: int | str | None = None) -> "NgramModel":
        """Return a smaller model, without the n-grams that matter least. Give one of the two limits.

        An n-gram is dropped if that raises perplexity by a share below `threshold`, such as 1e-8. `size` is the most
        n-grams to keep, such as 5000000, "5M" or "10%".
        """
        if (threshold is None) == (size is None):
            raise OptionError("give either --size, such as 10% or 5M, or --threshold, such as 1e-8")
        require_range("--threshold", threshold, 0, 1)
        most = None if size is None else parse_size(size, "--size", whole=sum(self.counts))
        if most is not None and most < self.counts[0]:
            raise OptionError(
                f"--size {size} is below the model's {self.counts[0]:,} 1-grams, which all stay; raise it"
            )
        with watching_memory("estimate a smaller model with --cutoffs, and prune that"):
            return NgramModel(pruning.prune(self._ngrams, threshold, most))

    def __repr__(self) -> str:
        return f"<NgramModel: order {self._ngrams.reach + 1}, {len(self.words):,} words>"


def suitable_order(tokenizer: Tokenizer) -> int:
    """Return the order that serves a recogniser best for its size. Shorter units need more of them."""
    return 4 if tokenizer.unit == "word" else 5


def estimated_from(
    corpus: Corpus, vocabulary: Vocabulary, tokenizer: Tokenizer, threads: int | None, progress: Progress
) -> NgramModel:
    """Return a model of the `suitable_order`, for a corpus that has the vocabulary's ids."""
    text = NumberedText(corpus, np.arange(len(vocabulary), dtype=np.int32), len(vocabulary), len(vocabulary))
    resources = choose_resources(threads, None)
    trie = estimate(text, Smoothing([0] * suitable_order(tokenizer)), resources, progress)
    return NgramModel(NgramPredictor(vocabulary, tokenizer, trie, resources.threads))


def estimate_ngram(
    text: Text | Source,
    path: FilePath | None = None,
    *,
    order: int = 3,
    cutoffs: Sequence[int] = (0,),
    binary: bool = False,
    bits: int | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    normalize: bool | None = None,
    language: str | None = None,
    unit: str | None = None,
    tokenizer: FilePath | None = None,
    min_count: int | None = None,
    max_vocab: int | None = None,
    vocab: FilePath | None = None,
    encoding: str = "utf-8",
    verbose: bool = False,
) -> NgramModel:
    """Estimate an interpolated modified Kneser-Ney model, and save it at `path` if one is given.

    An n-gram seen no more than cutoffs[n − 1] times is dropped; the last cut-off also applies to all higher orders.
    `binary` and `bits` are as in `NgramModel.save`. `memory` is a limit such as "500M", on which the result does not
    depend. The other options are those of `train`.
    """
    smoothing = Smoothing(cutoffs_by_order(cutoffs, order))
    resources = choose_resources(threads, memory)
    options = validate_train_options(
        {"normalize": normalize, "language": language, "unit": unit, "tokenizer": tokenizer, "encoding": encoding}
        | {"min_count": min_count, "max_vocab": max_vocab, "vocab": vocab}
    )
    source = Source.for_training(text, encoding)
    check_output(path, [*source.paths, vocab, tokenizer], binary, bits)
    with Progress(verbose) as progress, watching_memory("lower --memory or --max-vocab"):
        chosen = new_tokenizer(source.sample, options, source.name)
        progress.say(f"text: {chosen.describe()}")
        counted = data.count_words(source, chosen, lambda *_: 0, resources.threads)
        vocabulary = data.vocabulary_of(counted.words, counted.counts, chosen, options, source.name)
        ids = with_unknown_id(vocabulary.codes(counted.words), vocabulary)
        numbered = NumberedText(counted.whole, ids, len(vocabulary), len(vocabulary))
        del counted
        progress.say(f"      {len(numbered.corpus):,} tokens, a vocabulary of {len(vocabulary):,} {chosen.unit_name}")
        trie = estimate(numbered, smoothing, resources, progress)
        del numbered  # and with it the corpus's file
        model = NgramModel(NgramPredictor(vocabulary, chosen, trie, resources.threads))
        if path is not None:
            model.save(path, binary=binary, bits=bits)
    return model
