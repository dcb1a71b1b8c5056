"""Turn a corpus into the labelled sequences that a CRF learns from."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from manystream.crf.characters import has_unspaced_letter
from manystream.crf.data.block import Block
from manystream.crf.data.memory import MemorySource
from manystream.crf.text.corpora import Corpus
from manystream.crf.text.paragraphs import Paragraph, entity_labels, places, tokens_of
from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.lexicon import Lexicon

_SAMPLED_TOKENS = 10_000


def _labelled_tokens(paragraph: Paragraph, task: str) -> tuple[Sequence[str], Sequence[str]]:
    if task == "tags":
        return paragraph.words, paragraph.tags
    if task == "words":
        words = " ".join(paragraph.words).split()  # a word in a column may hold a space
        return "".join(words), list(chain.from_iterable(map(places, map(len, words))))
    tokens = tokens_of(paragraph.text)
    labels = entity_labels([token.start() for token in tokens], [token.end() for token in tokens], paragraph.entities)
    return [token[0] for token in tokens], labels


class CorpusSource(MemorySource):
    """A corpus as characters for the task "words", as words for "tags", and as `tokens_of` for "entities"."""

    def __init__(self, corpus: Corpus, task: str) -> None:
        sequences, labels = zip(*(_labelled_tokens(paragraph, task) for paragraph in corpus.paragraphs), strict=True)
        super().__init__(sequences, labels, attributes=False)
        self.name = corpus.name
        self.format = corpus.format
        self._locations = [paragraph.location for paragraph in corpus.paragraphs]

    @property
    def is_unspaced(self) -> bool:
        """Whether most tokens are of a script such as Chinese."""
        stride = 1 + sum(self.lengths) // _SAMPLED_TOKENS
        sample = list(islice(chain.from_iterable(self._data), 0, None, stride))
        return 2 * sum(map(has_unspaced_letter, sample)) > len(sample)

    def blocks(self, names: Lexicon, add: bool, labelled: bool) -> Iterator[Block]:
        """Yield one block. The readers have checked the tokens already."""
        assert self._labels is not None
        starts = starts_of(self.lengths)
        columns = [self._words.ids(chain.from_iterable(rows), add=True) for rows in (self._data, self._labels)]

        def locate(token: int) -> str:
            return self._locations[np.searchsorted(starts, token, "right") - 1]

        yield Block(self.name, starts, self._words, np.column_stack(columns), 1, locate)
