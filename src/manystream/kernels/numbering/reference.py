import numpy as np


def number(text: bytes) -> tuple[list[bytes], np.ndarray]:
    """The distinct words in order of first use, and each token's place among them plus 1. A line's end is 0."""
    places: dict[bytes, int] = {}
    numbers = []
    for line in text.split(b"\n")[:-1]:
        numbers += [places.setdefault(word, len(places) + 1) for word in line.split()] + [0]
    return list(places), np.array(numbers, np.int32)
