"""Number words with a dict."""

import numpy as np


def number(text: bytes) -> tuple[list[bytes], np.ndarray]:
    """Return the distinct words in order of first use, and for each token 1 + its word's index, or 0 for a line end."""
    word_numbers: dict[bytes, int] = {}
    numbers = []
    for line in text.split(b"\n")[:-1]:
        for word in line.split():
            numbers.append(word_numbers.setdefault(word, len(word_numbers) + 1))
        numbers.append(0)
    return list(word_numbers), np.array(numbers, np.int32)
