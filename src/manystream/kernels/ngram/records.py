"""A model as a record that kernels reach by address, and how they read one entry of a trie.

Every index is checked against the arrays' sizes, so an altered file gives wrong scores at worst.
"""

import numpy as np

from manystream.kernels.native.bits import choose, load_int64, shift_right
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.records import Record, fill, layout, reader_of
from manystream.kernels.native.vector import bytes_at, floats_at, int64s_at, ints_at
from manystream.kernels.ngram import BLOCK, CODES, PackedTrie, Table, Trie

PLAIN, PACKED, PROBING = range(3)
_BLOCK_BITS = BLOCK.bit_length() - 1

_TABLE = layout(
    int64=" ".join([
        "format reach has_suffixes unigrams",
        "entries prefixes",  # how many n-grams a trie has in all, and below its highest order
        "words scores backoffs children",  # addresses, like the fields below
        "word_blocks child_blocks unigram_scores unigram_backoffs score_codebooks backoff_codebooks",
        "last_word_byte last_child_byte",  # in the packed bits, at which eight bytes can still be read
        "data tables file_ids word_offsets",
    ])
)  # fmt: skip
table_at = reader_of(_TABLE)


def as_record(table: Table) -> np.ndarray:
    """Return what `table_at` reads. It is valid while the table lives."""
    record = np.zeros(1, _TABLE)
    if isinstance(table, Trie):
        return fill(record, **table._asdict(), format=PLAIN, entries=len(table.words), prefixes=len(table.backoffs))
    if not isinstance(table, PackedTrie):
        fields = {name: value for name, value in table._asdict().items() if name != "counts"}
        return fill(record, **fields, format=PROBING, unigrams=len(table.file_ids))
    fill(record, **table._replace(words=table.words.bits, children=table.children.bits)._asdict())  # type: ignore[arg-type]
    return fill(
        record,
        format=PACKED,
        unigrams=len(table.unigram_scores),
        entries=table.words.length,
        prefixes=table.children.length - 1,
        word_blocks=table.words.blocks,
        child_blocks=table.children.blocks,
        last_word_byte=table.words.bits.nbytes - 8,
        last_child_byte=table.children.bits.nbytes - 8,
    )


@inlined
def unpack(blocks_address: int, bits_address: int, last_byte: int, index: int) -> int:
    """Return one number of a `PackedArray`."""
    blocks = int64s_at(blocks_address)
    block = blocks[index >> _BLOCK_BITS]
    width = (blocks[(index >> _BLOCK_BITS) + 1] - block) & 31
    bit = (block & 0xFFFFFFFF) * 64 + (index & (BLOCK - 1)) * width
    bits = load_int64(bytes_at(bits_address), min(bit >> 3, last_byte))
    return (block >> 32) + (shift_right(bits, bit & 7) & ((1 << width) - 1))


@inlined
def word_of(table: Record, is_packed: bool, entry: int) -> int:
    if is_packed:
        return unpack(table.word_blocks, table.words, table.last_word_byte, entry)
    return ints_at(table.words)[entry]


@inlined
def _first_child(table: Record, is_packed: bool, prefix: int) -> int:
    if is_packed:
        return unpack(table.child_blocks, table.children, table.last_child_byte, prefix)
    return ints_at(table.children)[prefix]


@inlined
def candidates(table: Record, is_packed: bool, prefix: int, word: int) -> tuple[int, int]:
    """Return the first of the entries among which `word` may extend `prefix`, and their number, which may be 0.

    Siblings have distinct ids in ascending order, so the word w is among the first w + 1. Frequent words have small
    ids, which makes most searches short.
    """
    first = np.int64(_first_child(table, is_packed, prefix))
    stop = np.int64(_first_child(table, is_packed, prefix + 1))
    if first < 0 or stop < first or stop > table.entries:
        return 0, 0
    count = choose(stop - first < word + 1, stop - first, choose(word < 0, 0, word + 1))
    return choose(count > 0, first, 0), count


@inlined
def unigram_score(table: Record, is_packed: bool, word: int) -> float:
    return floats_at(table.unigram_scores if is_packed else table.scores)[word]


@inlined
def score_of(table: Record, is_packed: bool, order: int, entry: int) -> float:
    """Return the score of an entry of order 2 or more."""
    if is_packed:
        code = bytes_at(table.scores)[max(entry - table.unigrams, 0)]
        return floats_at(table.score_codebooks)[(order - 2) * CODES + code]
    return floats_at(table.scores)[entry]


@inlined
def backoff_of(table: Record, is_packed: bool, order: int, entry: int) -> float:
    if not is_packed:
        return floats_at(table.backoffs)[entry]
    if entry < table.unigrams:
        return floats_at(table.unigram_backoffs)[entry]
    code = bytes_at(table.backoffs)[entry - table.unigrams]
    return floats_at(table.backoff_codebooks)[max(order - 2, 0) * CODES + code]
