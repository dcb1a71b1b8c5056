"""The public face of n-gram models."""

from collections.abc import Sequence

from manystream.lm.base import Model
from manystream.lm.ngram import arpa, kneser_ney, storage
from manystream.lm.ngram.levels import as_trie
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.options import validate_train_options
from manystream.lm.text import data
from manystream.lm.text.choosing import new_tokenizer
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.reading import Source, Text
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.devices import host_memory, watching_memory
from manystream.runtime.errors import OptionError, require_range
from manystream.runtime.families import NGRAM
from manystream.runtime.files import FilePath, check_readable
from manystream.runtime.modelfile import ModelFile, kind_if_ours, translate_read_errors
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress

_BYTES_A_TOKEN, _BYTES_A_TOKEN_AND_ORDER = 60, 24  # at the peak of estimation
_SMALLER = "lower --order, or estimate from parts of the text and mix the models"


class NgramModel(Model):
    """A back-off model, made by `NgramModel.load` or `estimate_ngram`. Every sentence starts afresh."""

    def __init__(self, table: NgramPredictor) -> None:
        super().__init__(table)
        self._table = table

    @classmethod
    def load(cls, path: FilePath, *, encoding: str = "utf-8") -> "NgramModel":
        """Map a binary file, or read an ARPA file, plain or compressed."""
        check_readable(path)
        with watching_memory("prune the n-gram model"):
            if kind_if_ours(path) is None:
                return cls(arpa.read(path, encoding))
            with translate_read_errors(path):
                return cls(storage.from_file(ModelFile.load(path, {storage.KIND: storage.VERSION}, mapped=True)))

    def _as_file(self) -> ModelFile:
        return storage.as_file(self._table)

    def save(self, path: FilePath, *, binary: bool = False) -> None:
        """Write an ARPA file, or a `binary` one that loads at once. A name in .gz, .bz2 or .xz compresses it."""
        if binary:
            super().save(path)
        else:
            arpa.write(self._table, path)

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of n-grams of each order."""
        return self._table.counts

    def __repr__(self) -> str:
        return f"<NgramModel: order {self._table.reach + 1}, {len(self.words):,} words>"


def suitable_order(tokenizer: Tokenizer) -> int:
    """Return the order that serves a recogniser best for its size. Shorter units need more of them."""
    return 4 if tokenizer.unit == "word" else 5


def check_room(tokens: int, order: int) -> None:
    needed = tokens * (_BYTES_A_TOKEN + _BYTES_A_TOKEN_AND_ORDER * order)
    if needed > host_memory() or tokens >= 2**31:
        raise OptionError(f"{tokens:,} tokens need about {needed / 1e9:.0f} GB of memory; {_SMALLER}")


def estimated_from(
    corpus: Corpus, vocabulary: Vocabulary, tokenizer: Tokenizer, cutoffs: Sequence[int], progress: Progress
) -> NgramModel:
    def on_fallback(n: int) -> None:
        progress.say(f"too few {n}-grams to estimate discounts: using {kneser_ney.FALLBACK_DISCOUNTS}")

    levels = kneser_ney.estimate(corpus.read(slice(None)), len(vocabulary), cutoffs, on_fallback)
    return NgramModel(NgramPredictor(vocabulary, tokenizer, as_trie(levels)))


def estimate_ngram(
    text: Text | Source,
    path: FilePath | None = None,
    *,
    order: int = 3,
    cutoffs: Sequence[int] = (0,),
    binary: bool = False,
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

    An n-gram seen no more than cutoffs[n − 1] times is dropped; the last cut-off serves the higher orders too.
    A `binary` file loads at once, and an ARPA file serves other toolkits. The other options are those of `train`.
    """
    require_range("--order", order, 1, arpa.MAX_ORDER)
    cutoffs = [*cutoffs, *list(cutoffs[-1:]) * (order - len(cutoffs))]
    if len(cutoffs) != order or cutoffs[0] != 0 or cutoffs != sorted(cutoffs):
        raise OptionError(f"--cutoffs needs up to {order} counts that start at 0 and never fall, such as 0,0,1")
    options = validate_train_options(
        {"normalize": normalize, "language": language, "unit": unit, "tokenizer": tokenizer, "encoding": encoding}
        | {"min_count": min_count, "max_vocab": max_vocab, "vocab": vocab}
    )
    source = Source.for_training(text, encoding)
    check_outputs([None if path == "-" and not binary else path], [*source.paths, vocab, tokenizer], NGRAM)
    with Progress(verbose) as progress, watching_memory(_SMALLER):
        chosen = new_tokenizer(source.sample, options, source.name)
        progress.say(f"text: {chosen.describe()}")
        counted = data.count_words(source, chosen, lambda *_: 0)
        vocabulary = data.vocabulary_of(counted.words, counted.counts, chosen, options, source.name)
        corpus = data.assemble(counted, None, chosen, vocabulary).train
        del counted
        check_room(len(corpus), order)
        progress.say(f"      {len(corpus):,} tokens, a vocabulary of {len(vocabulary):,} {chosen.unit_name}")
        model = estimated_from(corpus, vocabulary, chosen, cutoffs, progress)
        if path is not None:
            model.save(path, binary=binary)
    return model
