"""Draw sentences from a model."""

import numpy as np

from manystream.lm.histories import Histories
from manystream.lm.text.vocabulary import END_ID


def draw_sentences(
    pool: Histories,
    histories: np.ndarray,
    temperature: float,
    max_length: int,
    banned: list[int],
    random: np.random.Generator,
) -> list[list[int]]:
    """Continue each history until it draws the end mark. Temperature 0 always takes the likeliest word."""
    sentences: list[list[int]] = [[] for _ in range(len(histories))]
    unfinished = np.arange(len(histories))
    for _ in range(max_length):
        scores = -pool.all_losses(histories)
        scores[:, banned] = -np.inf
        if temperature > 0:
            cumulative = np.exp((scores - scores.max(axis=1, keepdims=True)) / temperature).cumsum(axis=1)
            ids = (cumulative > random.random((len(histories), 1)) * cumulative[:, -1:]).argmax(axis=1)
        else:
            ids = scores.argmax(axis=1)
        going = np.flatnonzero(ids != END_ID)
        if len(going) == 0:
            break
        unfinished, ids = unfinished[going], ids[going]
        for sentence, word in zip(unfinished, ids.tolist(), strict=True):
            sentences[sentence].append(word)
        histories = pool.extend(histories[going], ids)
        if pool.is_crowded:
            pool.keep(histories)
    return sentences
