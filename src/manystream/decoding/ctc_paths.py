"""Turn a path of the CTC search into text, and into words with their frames."""

from collections.abc import Sequence

import numpy as np

from manystream.decoding.results import Word
from manystream.lm.text.scripts import UNSPACED


def _join_bytes(text: str) -> str:
    """Join the characters that came as labels for single bytes, and drop bytes that make no character."""
    return text.encode(errors="surrogateescape").decode(errors="ignore")


def _group_into_words(pieces: Sequence[str], path: np.ndarray, is_ascii: bool) -> list[Word]:
    """Join the pieces of each word. A piece in a script without spaces is a word of its own."""
    next_starts = np.append(path["first_frame"][1:], np.iinfo(np.int32).max)
    stops = np.minimum(path["last_frame"] + 1, next_starts)
    word_texts: list[str] = []
    word_starts: list[int] = []
    word_stops: list[int] = []
    is_word_open = False
    for piece, start, stop in zip(pieces, path["first_frame"].tolist(), stops.tolist(), strict=True):
        if not piece:
            continue
        stands_alone = not is_ascii and UNSPACED.search(piece) is not None
        letters = piece.strip()
        if letters and is_word_open and piece[0] != " " and not stands_alone:
            word_texts[-1] += letters
            word_stops[-1] = stop
        elif letters:
            word_texts.append(letters)
            word_starts.append(start)
            word_stops.append(stop)
        is_word_open = piece[-1] != " " and not stands_alone
    return list(map(Word, word_texts, word_starts, word_stops))


def text_and_words(spellings: Sequence[str], path: np.ndarray) -> tuple[str, tuple[Word, ...]]:
    """Return the text of a path of TRACE records, and its words. A word's frames run from `start` up to `end`."""
    pieces = list(map(spellings.__getitem__, path["label"].tolist()))
    is_ascii = all(map(str.isascii, pieces))
    text = " ".join("".join(pieces).split())
    words = _group_into_words(pieces, path, is_ascii)
    if is_ascii:
        return text, tuple(words)
    words = [Word(_join_bytes(word.text), word.start, word.end) for word in words]
    return _join_bytes(text), tuple(word for word in words if word.text)
