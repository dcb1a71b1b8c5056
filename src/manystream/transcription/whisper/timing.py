"""Word times from Whisper's cross-attention, in the heads that follow the speech."""

import codecs
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, special

from manystream.decoding.results import Word
from manystream.lm.text.scripts import UNSPACED

FRAME_SECONDS = 0.02
_SMOOTHED_FRAMES = 7
# A word after a pause lasts no longer than the first of these, plus the second for each of its bytes.
_WORD_SECONDS = 0.25
_BYTE_SECONDS = 0.08


def affinities(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return how well each token fits each frame, from queries [head, token, width] and keys [head, frame, width]."""
    attention = special.softmax(queries @ keys.transpose(0, 2, 1), axis=2)
    standardized = (attention - attention.mean(axis=1, keepdims=True)) / (attention.std(axis=1, keepdims=True) + 1e-12)
    return ndimage.median_filter(standardized.mean(axis=0), (1, _SMOOTHED_FRAMES))


def first_frames(affinity: np.ndarray) -> np.ndarray:
    """Return where each token starts on the best path through [token, frame] that goes only forward."""
    cumulative = np.cumsum(affinity, axis=1, dtype=float)
    best = cumulative[0]
    entry_scores = []  # for each token after the first: the worth of starting it at each frame
    for sums in cumulative[1:]:
        # best[t] = max over s ≤ t of (the last token's best[s] + this one's affinities from s + 1 to t)
        entry_scores.append(best - sums)
        best = np.maximum.accumulate(entry_scores[-1]) + sums

    starts_backwards = []
    frame = len(best) - 1
    for scores in reversed(entry_scores):
        frame = int(np.argmax(scores[: frame + 1]))
        starts_backwards.append(frame)
    return np.array([0, *reversed(starts_backwards)])


def _starts_new_word(text: str, has_letters: bool, last_word: Word) -> bool:
    """Return whether a piece's text is apart from the word just before it."""
    if text[0].isspace() or UNSPACED.match(text):
        return True
    return has_letters and UNSPACED.search(last_word.text) is not None


def timed_words(pieces: Sequence[bytes], starts: np.ndarray) -> tuple[Word, ...]:
    """Join pieces into words. `starts` has each piece's time in seconds, and then the end token's.

    Punctuation joins the word before it, but the pause at it does not.
    """
    utf8_decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    words: list[Word] = []
    start = 0.0
    is_after_pause = True
    is_word_open = False
    for piece, end in zip(pieces, starts[1:].tolist(), strict=True):
        text = utf8_decoder.decode(piece)
        if not text:  # the first bytes of a character
            continue
        visible = text.strip()
        has_letters = any(map(str.isalnum, text))
        if visible and (not is_word_open or _starts_new_word(text, has_letters, words[-1])):
            if is_after_pause:
                start = max(start, end - _WORD_SECONDS - _BYTE_SECONDS * len(visible.encode()))
            words.append(Word(visible, start, end))
        elif visible:
            last_word = words[-1]
            words[-1] = Word(last_word.text + visible, last_word.start, end if has_letters else last_word.end)
        start = end
        is_after_pause = not has_letters
        is_word_open = bool(visible)
    return tuple(words)
