"""The interface that networks, n-gram models and mixtures have in common, below the level of text."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from manystream.lm.histories import Histories, States
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import UNSEEN_CODE, Vocabulary

LN_10 = math.log(10)


class Predictor(ABC):
    """A model that scores codes, which are ids in `vocabulary` or UNSEEN_CODE. Losses are in nats."""

    vocabulary: Vocabulary
    tokenizer: Tokenizer
    # Whether the model reads from right to left. Only `histories` and `states` then take the words in that order.
    reverse = False
    unseen_loss = 5 * LN_10  # of a word outside a closed vocabulary; rnnlm's figure
    reach = 0  # how many words of history decide a score; 0 if there is no such limit
    default_weight = 1.0  # in a mixture

    @abstractmethod
    def sentences(self, codes: np.ndarray, ends: np.ndarray, share: bool = False) -> np.ndarray:
        """Return the loss of each code. Sentence i stops before codes[ends[i]], and is read from a fresh state.

        `share` is a hint that many sentences begin alike, so that it pays to compute their common prefixes once.
        """

    @abstractmethod
    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Read running text, and yield blocks of positions and their losses, in any order.

        With `adaptation`, a copy of each network learns from the text at this multiple of the usual rate.
        """

    @abstractmethod
    def states(self, for_search: bool = False) -> States:
        """Return new storage for this model's states. `for_search` allows scores that are rounded to 16 bits."""

    @property
    @abstractmethod
    def fingerprint(self) -> int:
        """A checksum that tells this model's states from those of others."""

    @abstractmethod
    def word_losses(self) -> np.ndarray:
        """Return an estimate of each word's loss without any context."""

    def histories(self, for_search: bool = False) -> Histories:
        """Return a new pool, with which this model is stepped a token at a time."""
        return Histories(self.states(for_search))

    def with_unseen(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        """Return the losses with `unseen_loss` for each word that is outside a closed vocabulary."""
        if not self.vocabulary.closed:
            return losses
        return np.where(codes == UNSEEN_CODE, self.unseen_loss, losses)

    def read_through(
        self, blocks: Iterator[np.ndarray], name: str, adaptation: float = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Do as `running` does for the codes of a text called `name`, and yield blocks of codes and their losses."""
        corpus = Corpus(blocks, name)
        for positions, losses in self.running(corpus, adaptation):
            yield corpus.read(positions), losses

    def running_losses(self, corpus: Corpus, adaptation: float = 0) -> np.ndarray:
        """Return the losses that `running` yields, as one array in the order of the text."""
        ordered = np.empty(len(corpus), np.float32)
        for positions, losses in self.running(corpus, adaptation):
            ordered[positions] = losses
        return ordered
