"""What every kind of language model does with numbered words. Losses are in nats."""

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
    """Codes are ids in `vocabulary`, or UNSEEN_CODE."""

    vocabulary: Vocabulary
    tokenizer: Tokenizer
    reverse = False  # only `histories` takes words in the model's own order
    unseen_loss = 5 * LN_10  # of a word outside a closed vocabulary; rnnlm's figure
    reach = 0  # how many words of history decide a score; 0 if there is no such limit
    default_weight = 1.0  # in a mixture

    @abstractmethod
    def sentences(self, codes: np.ndarray, ends: np.ndarray, share: bool = False) -> np.ndarray:
        """The loss of each code, where sentence i stops before codes[ends[i]] and is read on its own.

        `share` says that many sentences begin alike.
        """

    @abstractmethod
    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks of positions and their losses. With `adaptation`, a network learns from the text at that rate."""

    @abstractmethod
    def states(self) -> States: ...

    @property
    @abstractmethod
    def fingerprint(self) -> int:
        """A checksum that tells this model's states from those of others."""

    @abstractmethod
    def word_losses(self) -> np.ndarray:
        """Roughly each word's loss with no context."""

    def histories(self) -> Histories:
        return Histories(self.states())

    def with_unseen(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        return np.where(codes == UNSEEN_CODE, self.unseen_loss, losses) if self.vocabulary.closed else losses

    def in_order(self, corpus: Corpus, adaptation: float = 0) -> np.ndarray:
        ordered = np.empty(len(corpus), np.float32)
        for positions, losses in self.running(corpus, adaptation):
            ordered[positions] = losses
        return ordered
