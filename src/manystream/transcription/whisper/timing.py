"""Word times from Whisper's attention to the frames, in the heads that follow the speech."""

import codecs
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, special

from manystream.decoding.results import Word
from manystream.lm.text.scripts import UNSPACED

FRAME_SECONDS = 0.02
_SMOOTHED_FRAMES = 7
_WORD_SECONDS, _SYMBOL_SECONDS = 0.25, 0.08  # a word after a pause lasts no longer than these add up to


def affinities(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return [token, frame], from queries of [head, token, width] and keys of [head, frame, width]."""
    attention = special.softmax(queries @ keys.transpose(0, 2, 1), axis=2)
    attention = (attention - attention.mean(axis=1, keepdims=True)) / (attention.std(axis=1, keepdims=True) + 1e-12)
    return ndimage.median_filter(attention.mean(axis=0), (1, _SMOOTHED_FRAMES))


def first_frames(affinity: np.ndarray) -> np.ndarray:
    """Return where each token starts on the best path that goes only forward, from corner to corner."""
    running = np.cumsum(affinity, axis=1, dtype=float)
    best, entries = running[0], []
    for sums in running[1:]:
        # best[t] = max over s ≤ t of (the last token's best[s] + this one's affinities from s + 1 to t)
        entries.append(best - sums)
        best = np.maximum.accumulate(entries[-1]) + sums
    frames = [len(best) - 1]
    for gains in reversed(entries):
        frames.append(int(np.argmax(gains[: frames[-1] + 1])))
    return np.array([0, *frames[:0:-1]])


def timed_words(pieces: Sequence[bytes], starts: np.ndarray) -> tuple[Word, ...]:
    """`starts` has the end mark's time too. Punctuation joins a word, but the pause at it does not."""
    decoder, words = codecs.getincrementaldecoder("utf-8")("ignore"), list[Word]()
    start, after_pause, is_open = 0.0, True, False
    for piece, end in zip(pieces, starts[1:].tolist(), strict=True):
        if not (text := decoder.decode(piece)):
            continue
        has_letters, letters = any(map(str.isalnum, text)), text.strip()
        is_new = (
            not is_open
            or text[0].isspace()
            or UNSPACED.match(text)
            or (has_letters and UNSPACED.search(words[-1].text))
        )
        if letters and is_new:
            if after_pause:
                start = max(start, end - _WORD_SECONDS - _SYMBOL_SECONDS * len(letters.encode()))
            words.append(Word(letters, start, end))
        elif letters:
            words[-1] = Word(words[-1].text + letters, words[-1].start, end if has_letters else words[-1].end)
        start, after_pause, is_open = end, not has_letters, bool(letters)
    return tuple(words)
