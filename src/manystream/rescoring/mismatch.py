"""Refuse a model that knows almost none of the hypotheses' words, since it could only choose by length."""

import numpy as np

from manystream.lm.predictor import Predictor
from manystream.lm.text.scripts import UNSPACED
from manystream.lm.text.vocabulary import END_ID, UNSEEN_CODE
from manystream.runtime.errors import InputError

_FEWEST_JUDGED = 8  # tokens
# The share that may be unknown. A lattice's labels are mostly rare words that were not said.
IN_LISTS, IN_LATTICES = 0.8, 0.99
_FEWEST_LETTERS = 40  # a hypothesis in Chinese may well be one English word
_OWN_SCRIPT_SHARE = 0.85  # of a character model's probability


def _is_foreign(predictor: Predictor, codes: np.ndarray) -> np.ndarray:
    """Return where a token is unknown. Bytes and letters spell anything, so those models need other tests."""
    is_unknown, ids = codes == UNSEEN_CODE, np.maximum(codes, 0)
    if predictor.tokenizer.pieces:  # the pieces that the text never had are the least likely
        losses = predictor.word_losses()
        return is_unknown | (losses[ids] >= losses.max() - 1e-3)
    if predictor.tokenizer.unit == "char" and len(codes) >= _FEWEST_LETTERS:
        is_unspaced = np.array([UNSPACED.match(word) is not None for word in predictor.vocabulary.words])
        is_chinese = np.exp(-predictor.word_losses())[is_unspaced].sum() > _OWN_SCRIPT_SHARE
        if is_chinese and not is_unspaced[ids].any():
            return np.ones(len(codes), bool)
    return is_unknown


def refuse_mismatch(predictor: Predictor, codes: np.ndarray, example: str, most_unknown: float) -> None:
    is_foreign = _is_foreign(predictor, codes[codes != END_ID])
    if len(is_foreign) >= _FEWEST_JUDGED and is_foreign.mean() >= most_unknown:
        raise InputError(
            f"a language model knows only {1 - is_foreign.mean():.0%} of the words in hypotheses such as "
            f"{example[:40]!r}; give a model of their language, and leave out any --no-normalize"
        )
