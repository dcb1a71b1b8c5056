"""Keys for the n-grams that end a history, and their places in a sorted list. This runs on the host only.

A history is a row of word ids, with the latest word first. Words before the start of its sentence count as 0, the end
mark. Its hash of order n is hₙ = (hₙ₋₁ + word n + 1) · MULTIPLIER mod MODULUS, with h₀ = 0. It has a key for each
entry s of `ORDERS`: the hash of that order, times `SLICES`, plus s.
"""

from typing import NamedTuple

import numpy as np

from manystream.kernels import Int64s, Ints

ORDERS = (2, 2, 3, 4)
SLICES = len(ORDERS)
HISTORY = max(ORDERS)

# Both are prime. The multiplier exceeds any word id, and their product fits int64, as an ONNX graph needs.
MULTIPLIER = 10_000_019
MODULUS = 2**39 - 7
KEY_LIMIT = MODULUS * SLICES

_KEYS_PER_BUCKET = 2  # on average, at most


class Index(NamedTuple):
    """Sorted keys. Those with key >> shift = b are keys[starts[b] : starts[b + 1]]."""

    keys: Int64s
    starts: Ints
    shift: int


def are_sorted_keys(keys: np.ndarray) -> bool:
    """Return whether an array, such as one from a file, is a list of distinct keys in order."""
    if keys.dtype != np.int64 or keys.ndim != 1:
        return False
    return bool(((keys >= 0) & (keys < KEY_LIMIT)).all() and (keys[1:] > keys[:-1]).all())


def index_of(keys: np.ndarray) -> Index:
    """Return an index of keys for which `are_sorted_keys` holds."""
    bucket_bits = (len(keys) // _KEYS_PER_BUCKET).bit_length()
    shift = KEY_LIMIT.bit_length() - bucket_bits
    starts = np.zeros((1 << bucket_bits) + 1, np.int32)
    np.cumsum(np.bincount(keys >> shift, minlength=1 << bucket_bits), out=starts[1:])
    return Index(np.ascontiguousarray(keys), starts, shift)
