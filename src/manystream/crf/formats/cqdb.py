"""CQDB, which is CRFsuite's table of strings.

After the header come a directory of 256 hash tables, the records, the hash tables, and the offset of each id's record.
A record is an id, a length, and a string that ends in a NUL. All numbers are little-endian uint32.
"""

import struct

import numpy as np

from manystream.kernels.sparse import runs, starts_of
from manystream.kernels.strings.lexicon import Lexicon

_HEADER = struct.Struct("<4sIIIII")  # tag, size, flags, byte-order mark, entries, offset of the id table
_TAG = b"CQDB"
_BYTE_ORDER_MARK = 0x62445371
_TABLES = 256
_FIRST_RECORD = _HEADER.size + 8 * _TABLES
_RECORD_HEAD = 8  # bytes for the id and the length
_BUCKET_BYTES = 8  # a hash and a record's offset
_BUCKETS_PER_STRING = 2

# The constants of Jenkins' lookup3 hash.
_HASH_BLOCK = 12  # bytes
_HASH_SEED = 0xDEADBEEF
_MIX_ROTATIONS = (4, 6, 8, 16, 19, 4)
_FINAL_ROTATIONS = (14, 11, 25, 16, 4, 14, 24)


def read(raw: bytes, start: int) -> Lexicon:
    """Return the strings of the table at the offset `start`, in the order of their ids."""
    tag, size, _, _, count, id_table = _HEADER.unpack_from(raw, start)
    if tag != _TAG:
        raise ValueError("no table of strings")
    chunk = np.frombuffer(raw, np.uint8, size, start)
    offsets = np.frombuffer(raw, "<u4", count, start + id_table).astype(np.int64)
    length_bytes = chunk[offsets[:, None] + np.arange(4, _RECORD_HEAD)]
    lengths = length_bytes.view("<u4").ravel().astype(np.int64) - 1
    if (lengths < 0).any() or lengths.sum() > size:
        raise ValueError("a string is too long")
    return Lexicon(chunk[runs(offsets + _RECORD_HEAD, lengths)], starts_of(lengths))


def _rotated(words: np.ndarray, bits: int) -> np.ndarray:
    return words << np.uint32(bits) | words >> np.uint32(32 - bits)


def _mixed(state: np.ndarray) -> np.ndarray:
    """Apply lookup3's `mix` to a state [3, strings], in place, and return the state."""
    for step, bits in enumerate(_MIX_ROTATIONS):
        a, b, c = step % 3, (step + 1) % 3, (step + 2) % 3
        state[a] = (state[a] - state[c]) ^ _rotated(state[c], bits)
        state[c] += state[b]
    return state


def hashes(strings: Lexicon) -> np.ndarray:
    """Return Jenkins' lookup3 hash of each string with its NUL. All the strings advance together, a block at a time."""
    lengths = np.diff(strings.bounds)
    block_counts = lengths // _HASH_BLOCK + 1
    first_blocks = starts_of(block_counts)
    padded = np.zeros(_HASH_BLOCK * first_blocks[-1], np.uint8)
    padded[runs(_HASH_BLOCK * first_blocks[:-1], lengths)] = strings.letters
    blocks = padded.view("<u4").reshape(-1, 3)

    state = np.tile((lengths + 1 + _HASH_SEED).astype(np.uint32), (3, 1))
    unfinished = np.arange(len(lengths))
    blocks_done = 0
    while len(unfinished):
        state[:, unfinished] += blocks[first_blocks[unfinished] + blocks_done].T
        blocks_done += 1
        unfinished = unfinished[block_counts[unfinished] > blocks_done]
        state[:, unfinished] = _mixed(state[:, unfinished])
    for step, bits in enumerate(_FINAL_ROTATIONS):
        b, c = (step + 1) % 3, (step + 2) % 3
        state[c] = (state[c] ^ state[b]) - _rotated(state[b], bits)
    return state[2]


def _hash_table(keys: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the buckets, [size, 2], of a table with linear probing for these hashes and offsets of records.

    When the keys are taken in order of their home bucket, each lands at its home or just after the key before it.
    """
    size = _BUCKETS_PER_STRING * len(keys)
    homes = (keys >> 8) % size
    order = np.argsort(homes)
    ranks = np.arange(len(keys))
    buckets = np.maximum.accumulate(homes[order] - ranks) + ranks
    is_past_the_end = buckets >= size
    if is_past_the_end.any():
        free_buckets = np.setdiff1d(np.arange(size), buckets)
        buckets[is_past_the_end] = free_buckets[: is_past_the_end.sum()]
    table = np.zeros((size, 2), "<u4")
    table[buckets] = np.stack([keys[order], offsets[order]], axis=1)
    return table


def _records(strings: Lexicon) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes of all the records, and the offset of each in the table of strings."""
    lengths = np.diff(strings.bounds)
    starts = starts_of(_RECORD_HEAD + lengths + 1)
    heads = np.stack([np.arange(len(strings)), lengths + 1], axis=1).astype("<u4")
    records = np.zeros(starts[-1], np.uint8)
    records[starts[:-1, None] + np.arange(_RECORD_HEAD)] = heads.view(np.uint8)
    records[runs(starts[:-1] + _RECORD_HEAD, lengths)] = strings.letters
    return records, starts[:-1] + _FIRST_RECORD


def write(strings: Lexicon) -> bytes:
    """Return the table of these strings."""
    records, offsets = _records(strings)
    keys = hashes(strings)
    counts = np.bincount(keys % _TABLES, minlength=_TABLES)  # a hash's low byte picks its table
    members = np.split(np.argsort(keys.astype(np.uint8), kind="stable"), np.cumsum(counts))
    tables = [_hash_table(keys[ids], offsets[ids]).tobytes() for ids in members if len(ids)]

    table_sizes = _BUCKETS_PER_STRING * counts
    table_offsets = starts_of(_BUCKET_BYTES * table_sizes) + _FIRST_RECORD + len(records)
    directory = np.stack([np.where(counts > 0, table_offsets[:-1], 0), table_sizes], axis=1).astype("<u4")
    id_table = table_offsets[-1]
    size = id_table + 4 * len(strings)
    header = _HEADER.pack(_TAG, size, 0, _BYTE_ORDER_MARK, len(strings), id_table if len(strings) else 0)
    return b"".join([header, directory.tobytes(), records.tobytes(), *tables, offsets.astype("<u4").tobytes()])
