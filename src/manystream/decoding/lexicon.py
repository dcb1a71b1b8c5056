"""A model's words as symbols, in order, so that a search can judge a word before it is finished."""

from bisect import bisect_left
from collections.abc import Callable, Collection

import numpy as np

from manystream.decoding.tries import byte_trie
from manystream.kernels.ctc import LISTED, NO_WORD, Spellings
from manystream.lm.predictor import Predictor
from manystream.lm.text.reading import SPELLINGS
from manystream.lm.text.vocabulary import CLOSED_LOSS

_RAREST = 25.0  # nats; keeps the sums of chances exact enough


def unknown_loss(predictor: Predictor) -> float:
    """Return the loss of <unk> with no context."""
    vocabulary = predictor.vocabulary
    return CLOSED_LOSS if vocabulary.closed else min(_RAREST, float(predictor.word_losses()[vocabulary.unknown_id]))


class Lexicon:
    def __init__(self, predictor: Predictor, fold: Callable[[str], str]) -> None:
        vocabulary, losses = predictor.vocabulary, predictor.word_losses().astype(float)
        words = vocabulary.words
        forms = fold("\n".join(words)).encode().split(b"\n")
        rarest_first = np.argsort(-losses, kind="stable").tolist()
        usable = (code for code in rarest_first if words[code] not in SPELLINGS)
        self._codes = {forms[code].strip(): code for code in usable}  # of words that fold alike, the likeliest
        self._codes.pop(b"", None)
        self._forms = sorted(self._codes)
        self._chances = np.exp(-np.minimum(losses, _RAREST))
        self._running = np.append(0, self._chances[list(map(self._codes.__getitem__, self._forms))].cumsum())
        self._unknown_chance = np.exp(-unknown_loss(predictor))

    def chance_of_longer(self, start: bytes) -> float:
        """Return the chance, with no context, of a word that begins so and goes on."""
        first, stop = bisect_left(self._forms, start + b"\0"), bisect_left(self._forms, start + b"\xff")
        return self._running[stop] - self._running[first]

    def spellings(self, listed: Collection[bytes]) -> Spellings:
        """Return the trie that the CTC search walks. `listed` words are in it even if the model lacks them."""
        codes_by_form = dict.fromkeys(listed, LISTED) | self._codes
        forms = sorted(codes_by_form) if listed else self._forms
        codes = np.fromiter(map(codes_by_form.__getitem__, forms), np.int32, len(forms))
        trie = byte_trie(forms, np.where(codes == LISTED, self._unknown_chance, self._chances[codes]), np.add)
        node_codes = np.full(len(trie.symbols), NO_WORD, np.int32)
        node_codes[trie.ends] = codes
        return Spellings(trie.symbols, trie.children, node_codes, -np.log(np.maximum(trie.totals, 1e-30)))
