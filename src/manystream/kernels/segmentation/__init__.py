"""Cut raw text into words with a CRF over characters, in a single call. It runs only on a CPU.

`reference` and `cpu` each have a class `WordCutter(weights, facts)`. Its method `cut(text, separator, trie)` returns
the words of each line, joined by `separator`, or None if the text has a character whose `facts` are not filled in yet.
With a line break as the separator, lines without words are left out. Each line of the result ends in a line break.

White space is not part of the sequence that the CRF sees, but a word always ends there, unless it is in the `trie`.
The best cutting wins, among those that have most pairs of neighbours inside words of the trie.

An attribute of one or two characters has a single row for all the offsets at which the templates read it. So a
character costs two look-ups in a hash table, in place of one for each template.
"""

from typing import NamedTuple

from manystream.kernels import Floats, Int64s, Ints

BEGIN, MIDDLE, END, SINGLE = range(4)  # a character's place in its word
LABELS = 4

# The columns of `facts`, an int32 matrix with a row for each code point.
SYMBOL = 0  # its row in `Weights.characters`
KIND = 1  # its digit in the index of `Weights.kinds`
SPELLING = 2  # the code point under which a trie lists it
GLUE = 3  # one of the values below
FACTS = 4

UNSEEN = 0  # the row is not filled in yet
FREE = 1
LETTER = 2  # no word ends between two letters, or between two digits
DIGIT = 3
MARK = 4  # no word starts with a mark
JOINER = 5  # nor with a joiner, and none ends with one
SPACE = 6
LINE_END = 7

UNKNOWN, BEFORE_LINE, AFTER_LINE = range(3)  # the first symbols
KINDS = 8  # the kind 0 lies outside the line
REACH = 2  # characters on each side of the current one
CHARACTER_OFFSETS = 2 * REACH + 1
PAIR_OFFSETS = 2 * REACH  # of a pair's first character, from −REACH on
KEY_BITS = 21  # a key is first · 2^KEY_BITS + second, which holds any code point
MAX_TRIE_DEPTH = 100


class HashTable(NamedTuple):
    """Positive integers by key. A key that is absent gives 0."""

    slots: Int64s  # [slot, 2]: a key and its value, which is 0 in a free slot
    shift: int  # 64 − log₂ of the number of slots


class Weights(NamedTuple):
    """A CRF's weights. Row 0 of `characters`, `pairs` and `skips` is zeros, for what the model does not know."""

    characters: Floats  # [symbol, CHARACTER_OFFSETS, LABELS]
    pair_rows: HashTable  # by the symbols of two neighbours
    pairs: Floats  # [row, PAIR_OFFSETS, LABELS]
    skip_rows: HashTable  # by the symbols before and after the current character
    skips: Floats  # [row, LABELS]
    kinds: Floats  # [KINDS, KINDS, KINDS, LABELS], by the kinds of the current character and its neighbours
    transitions: Floats  # [previous label, label]


class Trie(NamedTuple):
    """Words that must stay whole. The root is node 0, and a run of white space is spelt as one space."""

    children: HashTable  # by a node and a character's spelling
    is_word: Ints  # for each node
