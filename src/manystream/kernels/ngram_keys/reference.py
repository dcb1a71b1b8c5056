"""The keys of n-grams, in NumPy."""

import numpy as np

from manystream.kernels.ngram_keys import MODULUS, MULTIPLIER, ORDERS, SLICES, Index


def keys_of(histories: np.ndarray) -> np.ndarray:
    words = np.where(np.logical_or.accumulate(histories == 0, axis=1), 0, histories).astype(np.int64)
    hashes = [np.zeros(len(words), np.int64)]
    for word in words.T:
        hashes.append((hashes[-1] + word + 1) * MULTIPLIER % MODULUS)
    return np.stack([hashes[order] * SLICES + position for position, order in enumerate(ORDERS)], axis=1)


def rows_of(histories: np.ndarray, index: Index) -> np.ndarray:
    keys = keys_of(histories)
    return np.where(np.isin(keys, index.keys), np.searchsorted(index.keys, keys), -1)
