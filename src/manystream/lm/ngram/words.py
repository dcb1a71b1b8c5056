"""Put the words of another toolkit's model into our order."""

from collections.abc import Sequence

import numpy as np

from manystream.lm.text.reading import END, SPELLINGS, START, UNKNOWN
from manystream.lm.text.vocabulary import Vocabulary


def arrange_words(words: Sequence[str]) -> tuple[list[str], Vocabulary]:
    """Return the file's spelling of each of our ids, and the vocabulary. Raises ValueError if there is no `</s>`.

    `</s>` comes first. `<s>` comes last, whether or not it is among `words`, and is not part of the vocabulary.
    """
    present = set(words)
    spellings = {mark: mark for mark in (END, START, UNKNOWN)}
    for spelling, mark in SPELLINGS.items():
        if spellings[mark] not in present and spelling in present:
            spellings[mark] = spelling
    if spellings[END] not in present:
        raise ValueError(f"the 1-grams have no {END}")
    ordinary = [word for word in words if word != spellings[END] and word != spellings[START]]
    ours = [END, *ordinary]
    closed = spellings[UNKNOWN] not in present
    if not closed:
        ours[ours.index(spellings[UNKNOWN])] = UNKNOWN
    return [spellings[END], *ordinary, spellings[START]], Vocabulary(ours, np.zeros(len(ours)), closed=closed)
