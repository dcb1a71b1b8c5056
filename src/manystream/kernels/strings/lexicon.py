"""A table of byte strings, numbered in the order in which they were added. None of them holds a NUL."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import bytes_at, int64s_at, ints_at, pointer_to
from manystream.kernels.native.word_table import find_slot
from manystream.kernels.sparse import runs, starts_of

# A kernel reaches a lexicon through its header, which is an int64 array with these fields.
_LETTERS = 0  # the address of the strings' bytes
_BOUNDS = 1  # the address of their offsets
_SLOTS = 2  # the address of the hash table
_MASK = 3  # the hash table's size minus 1, or 0 until it is built
_COUNT = 4  # of strings
_CAPACITY = 5  # in bytes
_OVERFLOW = 6  # 1 + the length of the longest string that did not fit, or 0
_HEADER_SIZE = 7

_TYPICAL_LENGTH = 16  # bytes
_MAX_EXPECTED = 1 << 14  # new strings that `ids_in` reserves space for at first; most strings are repeats


@inlined
def find(lexicon: Int64s, word: Bytes, length: int, add: bool) -> int:
    """Return a word's id, or −1 if it is absent. `lexicon` is a `Lexicon.header`.

    With `add`, a new word is added if it fits. If it does not, the header records that for `Lexicon.run_adding`.
    """
    letters = bytes_at(lexicon[_LETTERS])
    bounds = int64s_at(lexicon[_BOUNDS])
    slots = ints_at(lexicon[_SLOTS])
    slot = find_slot(word, length, letters, bounds, slots, lexicon[_MASK])
    if add and slots[slot] < 0:
        count = lexicon[_COUNT]
        if 2 * count >= lexicon[_MASK] or bounds[count] + length > lexicon[_CAPACITY]:
            lexicon[_OVERFLOW] = max(lexicon[_OVERFLOW], length + 1)
            return -1
        for i in range(length):
            letters[bounds[count] + i] = word[i]
        slots[slot] = count
        bounds[count + 1] = bounds[count] + length
        lexicon[_COUNT] = count + 1
    return slots[slot]


@inlined
def find_next(lexicon: Int64s, text: Bytes, start: int, add: bool) -> tuple[int, int]:
    """Return the id of the string from `start` up to the next NUL, and the start of the string after it."""
    end = start
    while text[end]:
        end += 1
    return find(lexicon, pointer_to(text, start), end - start, add), end + 1


@inlined
def copy_word(lexicon: Int64s, word: int, out: Bytes, position: int) -> int:
    """Copy the string with the id `word` to `out` at `position`, and return the position after it."""
    bounds = int64s_at(lexicon[_BOUNDS])
    letters = pointer_to(bytes_at(lexicon[_LETTERS]), bounds[word])
    length = bounds[word + 1] - bounds[word]
    for i in range(length):
        out[position + i] = letters[i]
    return position + length


@Kernel
def _find_all(part: int, parts: int, lexicon: Int64s, add: int, count: int, text: Bytes, ids: Ints) -> None:
    position = 0
    for k in range(count):
        ids[k], position = find_next(lexicon, text, position, add != 0)


@Kernel
def _hash_all(part: int, parts: int, count: int, letters: Bytes, bounds: Int64s, slots: Ints, mask: int) -> None:
    for k in range(count):
        slot = find_slot(pointer_to(letters, bounds[k]), bounds[k + 1] - bounds[k], letters, bounds, slots, mask)
        slots[slot] = k


def as_bytes(text: str) -> bytes:
    """Return text as UTF-8. This undoes `as_text`, also for bytes that were not UTF-8."""
    return text.encode(errors="surrogateescape")


def as_text(raw: bytes) -> str:
    """Return UTF-8 as text, in which a surrogate stands for each byte that is not valid."""
    return raw.decode(errors="surrogateescape")


class Lexicon:
    """Numbered strings. The string with the id k is letters[bounds[k] : bounds[k + 1]]."""

    def __init__(self, letters: np.ndarray | None = None, bounds: np.ndarray | None = None) -> None:
        self._letters = np.zeros(0, np.uint8) if letters is None else np.ascontiguousarray(letters, np.uint8)
        self._bounds = np.zeros(1, np.int64) if bounds is None else np.ascontiguousarray(bounds, np.int64)
        self._slots = np.zeros(0, np.int32)
        self._header = np.zeros(_HEADER_SIZE, np.int64)
        self._header[_COUNT] = len(self._bounds) - 1

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> "Lexicon":
        """Return a lexicon of these strings, which must all differ."""
        return cls(np.frombuffer(b"".join(strings), np.uint8), starts_of(list(map(len, strings))))

    def __len__(self) -> int:
        return int(self._header[_COUNT])

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, np.ndarray]]:
        return Lexicon, (self.letters, self.bounds)

    @property
    def bounds(self) -> np.ndarray:
        """The offset of each string in `letters`, and then the end of the last."""
        return self._bounds[: len(self) + 1]

    @property
    def letters(self) -> np.ndarray:
        """The bytes of all the strings, end to end."""
        return self._letters[: self.bounds[-1]]

    @property
    def header(self) -> np.ndarray:
        """The array that stands for the lexicon in a kernel."""
        self.build_index()
        return self._header

    def build_index(self) -> None:
        """Build the hash table, unless it exists. The first look-up does this too, but is not safe among threads."""
        if not self._header[_MASK]:
            self._reserve(len(self), len(self.letters))

    def _reserve(self, count: int, capacity: int) -> None:
        """Move to new arrays that can hold `count` strings and `capacity` bytes."""
        slots = np.full(1 << (2 * count + 2).bit_length(), -1, np.int32)
        mask = len(slots) - 1
        letters = np.empty(capacity, np.uint8)
        letters[: len(self.letters)] = self.letters
        bounds = np.empty(len(slots) // 2 + 1, np.int64)
        bounds[: len(self) + 1] = self.bounds
        _hash_all.run(0, 1, len(self), letters, bounds, slots, mask)
        self._letters = letters
        self._bounds = bounds
        self._slots = slots
        self._header[:] = letters.ctypes.data, bounds.ctypes.data, slots.ctypes.data, mask, len(self), capacity, 0

    def run_adding(self, kernel_call: Callable[[], None], expected: int = 0) -> None:
        """Run a kernel that adds about `expected` strings. Whenever they do not fit, grow and run it again."""
        count = len(self) + expected
        capacity = len(self.letters) + _TYPICAL_LENGTH * expected
        while True:
            if 2 * count >= self._header[_MASK] or capacity > self._header[_CAPACITY]:
                self._reserve(count + len(self) + 64, 2 * capacity + 1024)
            kernel_call()
            if not self._header[_OVERFLOW]:
                return
            count = 2 * len(self)
            capacity = max(2 * len(self.letters), self._header[_CAPACITY]) + self._header[_OVERFLOW]

    def ids_in(self, text: bytes, add: bool = False) -> np.ndarray:
        """Return the `ids` of the strings in `text`, each of which ends in a NUL."""
        ids = np.empty(text.count(0), np.int32)
        letters = np.frombuffer(text, np.uint8)

        def find_all() -> None:
            _find_all.run(0, 1, self.header, add, len(ids), letters, ids)

        if add:
            self.run_adding(find_all, min(len(ids), _MAX_EXPECTED))
        else:
            find_all()
        return ids

    def ids(self, strings: Iterable[str], add: bool = False) -> np.ndarray:
        """Return the id of each string. One that is absent is added with `add`, and otherwise gets −1."""
        return self.ids_in(as_bytes("\0".join([*strings, ""])), add)

    def take(self, ids: np.ndarray) -> "Lexicon":
        """Return a lexicon of the strings with these ids, in this order."""
        firsts = self._bounds[ids]
        lengths = self._bounds[ids + 1] - firsts
        return Lexicon(self._letters[runs(firsts, lengths)], starts_of(lengths))

    def _with_terminators(self) -> bytes:
        return np.insert(self.letters, self.bounds[1:], 0).tobytes()

    def raw(self) -> list[bytes]:
        """Return all the strings, as bytes."""
        return self._with_terminators().split(b"\0")[:-1]

    def terminated_text(self) -> str:
        """Return all the strings as one text, in which each ends in a NUL."""
        return as_text(self._with_terminators())

    def strings(self) -> list[str]:
        """Return all the strings, as text."""
        return self.terminated_text().split("\0")[:-1]
