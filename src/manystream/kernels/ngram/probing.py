"""Look-up in KenLM's probing hash tables. An n-gram's key is built from its last word backwards."""

import numpy as np

from manystream.kernels import Ints
from manystream.kernels.native.bits import load_int64, unsigned_remainder
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.records import Record
from manystream.kernels.native.vector import bytes_at, floats_at, int64s_at, ints_at
from manystream.kernels.ngram import UNSEEN_SCORE

# KenLM's two multipliers, as signed numbers.
_KEY_FACTOR = 8978948897894561157
_WORD_FACTOR = 17894857484156487943 - 2**64
_KEY_BYTES = 8


@inlined
def _extended(table: Record, key: int, word: int) -> int:
    """Return the key of an n-gram with one more word in front."""
    return (key * _KEY_FACTOR) ^ ((1 + ints_at(table.file_ids)[word]) * _WORD_FACTOR)


@inlined
def _find(table: Record, order: int, key: int) -> int:
    """Return the address of an n-gram's score, which its back-off follows, or 0. A 1-gram's key is its id."""
    tables = int64s_at(table.tables)
    start = table.data + tables[3 * order - 3]
    buckets = tables[3 * order - 2]
    bucket_bytes = tables[3 * order - 1]
    if order == 1:
        return start + key * bucket_bytes
    bucket = unsigned_remainder(key, buckets)
    for _ in range(buckets):  # an altered table may have no free bucket to stop at
        stored = load_int64(bytes_at(start), bucket * bucket_bytes)
        if stored == key:
            return start + bucket * bucket_bytes + _KEY_BYTES
        if stored == 0:
            break
        bucket = bucket + 1 if bucket + 1 < buckets else 0
    return 0


@not_inlined
def read_probing(table: Record, context: Ints, word: int, following: Ints) -> tuple[float, int]:
    """Do `cpu.read_ngram` for probing tables."""
    history = 0
    while history < table.reach and 0 <= context[history] < table.unigrams:
        history += 1
    score = UNSEEN_SCORE
    length = 0
    key = np.int64(ints_at(table.file_ids)[word]) if word >= 0 else 0
    while word >= 0 and length <= history:
        if length:
            key = _extended(table, key, context[length - 1])
        address = _find(table, length + 1, key)
        if address == 0:
            break
        score = -abs(np.float64(floats_at(address)[0]))  # KenLM keeps a flag in the sign
        length += 1
    if word >= 0:
        score += floats_at(table.word_offsets)[word]
    if max(length, 1) <= history:
        key = np.int64(ints_at(table.file_ids)[context[0]])
        for order in range(1, history + 1):
            if order > 1:
                key = _extended(table, key, context[order - 1])
            address = _find(table, order, key) if order >= length else 0
            if address:
                score += floats_at(address)[1]
    for index in range(table.reach - 1, -1, -1):
        if index >= length:
            following[index] = -1
        else:
            following[index] = context[index - 1] if index else word
    return score, max(length, 1)
