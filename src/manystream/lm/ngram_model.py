"""The public face of n-gram models."""

from collections.abc import Sequence

import numpy as np

from manystream.lm.base import Model
from manystream.lm.ngram import arpa, kneser_ney
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.options import checked
from manystream.lm.text import data
from manystream.lm.text.choosing import new_tokenizer
from manystream.lm.text.reading import Source, Text
from manystream.runtime.devices import host_memory, watching_memory
from manystream.runtime.errors import OptionError, require_range
from manystream.runtime.families import NGRAM
from manystream.runtime.files import FilePath, check_readable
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
        """Read an ARPA file, plain or compressed."""
        check_readable(path)
        with watching_memory("prune the n-gram model"):
            return cls(arpa.read(path, encoding))

    def save(self, path: FilePath) -> None:
        """Write an ARPA file, compressed if the name ends in .gz, .bz2 or .xz."""
        arpa.write(self._table, path)

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of n-grams of each order."""
        return tuple(int(np.count_nonzero(~np.isnan(level.scores))) for level in self._table.levels)

    def __repr__(self) -> str:
        return f"<NgramModel: order {len(self._table.levels)}, {len(self.words):,} words>"


def estimate_ngram(
    text: Text,
    path: FilePath | None = None,
    *,
    order: int = 3,
    cutoffs: Sequence[int] = (0,),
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
    The other options are those of `train`.
    """
    require_range("--order", order, 1, arpa.MAX_ORDER)
    cutoffs = [*cutoffs, *list(cutoffs[-1:]) * (order - len(cutoffs))]
    if len(cutoffs) != order or cutoffs[0] != 0 or cutoffs != sorted(cutoffs):
        raise OptionError(f"--cutoffs needs up to {order} counts that start at 0 and never fall, such as 0,0,1")
    options = checked(
        {"normalize": normalize, "language": language, "unit": unit, "tokenizer": tokenizer, "encoding": encoding}
        | {"min_count": min_count, "max_vocab": max_vocab, "vocab": vocab}
    )
    source = Source.for_training(text, encoding)
    check_outputs([None if path == "-" else path], [*source.paths, vocab, tokenizer], NGRAM)
    with Progress(verbose) as progress, watching_memory(_SMALLER):
        chosen = new_tokenizer(source.sample, options, source.name)
        progress.say(f"text: {chosen.describe()}")
        counted = data.count_words(source, chosen, lambda *_: 0)
        vocabulary = data.vocabulary_of(counted.words, counted.counts, chosen, options, source.name)
        corpus = data.assemble(counted, None, chosen, vocabulary).train
        del counted
        needed = len(corpus) * (_BYTES_A_TOKEN + _BYTES_A_TOKEN_AND_ORDER * order)
        if needed > host_memory() or len(corpus) >= 2**31:
            raise OptionError(f"{len(corpus):,} tokens need about {needed / 1e9:.0f} GB of memory; {_SMALLER}")
        progress.say(f"      {len(corpus):,} tokens, a vocabulary of {len(vocabulary):,} {chosen.unit_name}")

        def on_fallback(n: int) -> None:
            progress.say(f"too few {n}-grams to estimate discounts: using {kneser_ney.FALLBACK_DISCOUNTS}")

        levels = kneser_ney.estimate(corpus.read(slice(None)), len(vocabulary), cutoffs, on_fallback)
        model = NgramModel(NgramPredictor(vocabulary, chosen, levels))
        if path is not None:
            model.save(path)
    return model
