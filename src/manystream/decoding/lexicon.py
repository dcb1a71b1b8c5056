"""A model's words as symbols, in sorted order, so that a search can score a word before it is finished."""

from bisect import bisect_left
from collections.abc import Callable, Collection

import numpy as np

from manystream.decoding.tries import byte_trie
from manystream.kernels.ctc import HOT_WORD_ONLY, NO_WORD, LexiconTrie
from manystream.lm.predictor import Predictor
from manystream.lm.text.reading import SPELLINGS
from manystream.lm.text.vocabulary import CLOSED_LOSS

_MAX_LOSS = 25.0  # nats; keeps differences of cumulative probabilities exact enough
_TINY = 1e-30  # keeps a logarithm finite


def unknown_loss(predictor: Predictor) -> float:
    """Return the unigram loss of <unk>, in nats."""
    vocabulary = predictor.vocabulary
    if vocabulary.closed:
        return CLOSED_LOSS
    return min(_MAX_LOSS, float(predictor.word_losses()[vocabulary.unknown_id]))


class Lexicon:
    """The spellings and unigram probabilities of a model's words. `fold` gives a text as the search spells it."""

    def __init__(self, predictor: Predictor, fold: Callable[[str], str]) -> None:
        words = predictor.vocabulary.words
        losses = predictor.word_losses().astype(float)
        spellings = fold("\n".join(words)).encode().split(b"\n")
        # Of words that fold alike, the likeliest comes last and wins.
        rarest_first = np.argsort(-losses, kind="stable").tolist()
        self._codes = {spellings[code].strip(): code for code in rarest_first if words[code] not in SPELLINGS}
        self._codes.pop(b"", None)
        self._sorted_spellings = sorted(self._codes)
        self._probabilities = np.exp(-np.minimum(losses, _MAX_LOSS))
        sorted_codes = list(map(self._codes.__getitem__, self._sorted_spellings))
        self._cumulative = np.append(0, self._probabilities[sorted_codes].cumsum())
        self._unknown_probability = np.exp(-unknown_loss(predictor))

    def probability_of_longer(self, prefix: bytes) -> float:
        """Return the summed unigram probability of the words that begin with `prefix` and go on."""
        first = bisect_left(self._sorted_spellings, prefix + b"\0")
        stop = bisect_left(self._sorted_spellings, prefix + b"\xff")
        return self._cumulative[stop] - self._cumulative[first]

    def trie(self, hot_words: Collection[bytes]) -> LexiconTrie:
        """Return the trie that the CTC search walks. It has the hot words even if the model lacks them."""
        codes_by_spelling = dict.fromkeys(hot_words, HOT_WORD_ONLY) | self._codes
        spellings = sorted(codes_by_spelling) if hot_words else self._sorted_spellings
        codes = np.fromiter(map(codes_by_spelling.__getitem__, spellings), np.int32, len(spellings))
        probabilities = np.where(codes == HOT_WORD_ONLY, self._unknown_probability, self._probabilities[codes])
        trie = byte_trie(spellings, probabilities, np.add)
        node_codes = np.full(len(trie.symbols), NO_WORD, np.int32)
        node_codes[trie.ends] = codes
        return LexiconTrie(trie.symbols, trie.children, node_codes, -np.log(np.maximum(trie.totals, _TINY)))
