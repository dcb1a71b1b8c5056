"""Refuse a model that knows almost none of the hypotheses' words, since it could only choose by length."""

import numpy as np

from manystream.lm.predictor import Predictor
from manystream.lm.text.scripts import UNSPACED
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE
from manystream.runtime.errors import InputError

# The share of tokens that may be unknown. A lattice's labels are mostly rare words that were not said.
MAX_UNKNOWN_IN_LISTS = 0.8
MAX_UNKNOWN_IN_LATTICES = 0.99
_MIN_TOKENS = 8  # fewer show nothing
_MIN_LETTERS = 40  # a hypothesis in Chinese may well be one English word
_UNSPACED_SHARE = 0.85  # of a character model's probability, above which it is a model of a script without spaces
_LOSS_TOLERANCE = 1e-3  # nats


def _is_other_script(predictor: Predictor, ids: np.ndarray) -> bool:
    """Return whether a character model is of a script without spaces, such as Chinese, and no token is in one."""
    is_unspaced = np.array([UNSPACED.match(word) is not None for word in predictor.vocabulary.words])
    unspaced_share = np.exp(-predictor.word_losses())[is_unspaced].sum()
    return unspaced_share > _UNSPACED_SHARE and not is_unspaced[ids].any()


def _is_foreign(predictor: Predictor, codes: np.ndarray) -> np.ndarray:
    """Return for each token whether the model lacks it. Pieces and letters spell anything, so they need other tests."""
    is_unknown = codes == UNSEEN_CODE
    ids = np.maximum(codes, 0)
    if predictor.tokenizer.pieces:  # the pieces that the training text never had are the least likely
        losses = predictor.word_losses()
        return is_unknown | (losses[ids] >= losses.max() - _LOSS_TOLERANCE)
    if predictor.tokenizer.unit == "char" and len(codes) >= _MIN_LETTERS and _is_other_script(predictor, ids):
        return np.ones(len(codes), bool)
    return is_unknown


def refuse_mismatch(predictor: Predictor, codes: np.ndarray, example: str, max_unknown: float) -> None:
    """Raise an error that quotes `example` if the model lacks the share `max_unknown` of these tokens, or more."""
    is_foreign = _is_foreign(predictor, codes[codes != END_ID])
    if len(is_foreign) >= _MIN_TOKENS and is_foreign.mean() >= max_unknown:
        raise InputError(
            f"a language model knows only {1 - is_foreign.mean():.0%} of the words in hypotheses such as "
            f"{example[:40]!r}; give a model of their language, and leave out any --no-normalize"
        )
