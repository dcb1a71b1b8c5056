"""Draw sentences from a model."""

import numpy as np

from manystream.lm.histories import Histories
from manystream.lm.text.vocabulary import END_ID


def _draw_words(log_probabilities: np.ndarray, temperature: float, random: np.random.Generator) -> np.ndarray:
    """Return a word id for each row of [histories, vocabulary]. Temperature 0 always takes the likeliest word."""
    if temperature == 0:
        return log_probabilities.argmax(axis=1)
    logits = (log_probabilities - log_probabilities.max(axis=1, keepdims=True)) / temperature
    cumulative = np.exp(logits).cumsum(axis=1)
    thresholds = random.random((len(cumulative), 1)) * cumulative[:, -1:]
    return (cumulative > thresholds).argmax(axis=1)


def draw_sentences(
    pool: Histories,
    histories: np.ndarray,
    temperature: float,
    max_length: int,
    banned: list[int],
    random: np.random.Generator,
) -> list[list[int]]:
    """Continue each history until it draws the end mark or has `max_length` more words, and return their ids.

    The ids in `banned` are never drawn.
    """
    sentences: list[list[int]] = [[] for _ in range(len(histories))]
    unfinished = np.arange(len(histories))
    for _ in range(max_length):
        log_probabilities = -pool.all_losses(histories)
        log_probabilities[:, banned] = -np.inf
        ids = _draw_words(log_probabilities, temperature, random)
        continuing = np.flatnonzero(ids != END_ID)
        if len(continuing) == 0:
            break
        unfinished = unfinished[continuing]
        ids = ids[continuing]
        for sentence, word_id in zip(unfinished, ids.tolist(), strict=True):
            sentences[sentence].append(word_id)
        histories = pool.extend(histories[continuing], ids)
        if pool.is_crowded:
            pool.keep(histories)
    return sentences
