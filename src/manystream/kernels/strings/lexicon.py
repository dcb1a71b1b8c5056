"""Byte strings, numbered in order of arrival. None of them holds a NUL."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import bytes_at, inlined, int64s_at, ints_at, pointer_to
from manystream.kernels.native.word_table import find_slot
from manystream.kernels.sparse import runs, starts_of

_LETTERS, _BOUNDS, _SLOTS, _MASK, _COUNT, _ROOM, _OVERFLOWED = range(7)


@inlined
def find(lexicon: Int64s, word: Bytes, length: int, add: bool) -> int:
    """The word's id, or −1. `lexicon` is a Lexicon's `header`."""
    letters, bounds, slots = bytes_at(lexicon[_LETTERS]), int64s_at(lexicon[_BOUNDS]), ints_at(lexicon[_SLOTS])
    slot = find_slot(word, length, letters, bounds, slots, lexicon[_MASK])
    if add and slots[slot] < 0:
        count = lexicon[_COUNT]
        if 2 * count >= lexicon[_MASK] or bounds[count] + length > lexicon[_ROOM]:
            lexicon[_OVERFLOWED] = max(lexicon[_OVERFLOWED], length + 1)
            return -1
        for i in range(length):
            letters[bounds[count] + i] = word[i]
        slots[slot], bounds[count + 1], lexicon[_COUNT] = count, bounds[count] + length, count + 1
    return slots[slot]


@inlined
def find_next(lexicon: Int64s, text: Bytes, at: int, add: bool) -> tuple[int, int]:
    """The id of the string from `at` up to a NUL, and where the next one starts."""
    end = at
    while text[end]:
        end += 1
    return find(lexicon, pointer_to(text, at), end - at, add), end + 1


@inlined
def spelling(lexicon: Int64s, word: int) -> tuple[Bytes, int]:
    bounds = int64s_at(lexicon[_BOUNDS])
    return pointer_to(bytes_at(lexicon[_LETTERS]), bounds[word]), bounds[word + 1] - bounds[word]


@Kernel
def _find_all(part: int, parts: int, lexicon: Int64s, add: int, count: int, text: Bytes, ids: Ints) -> None:
    at = 0
    for k in range(count):
        ids[k], at = find_next(lexicon, text, at, add != 0)


@Kernel
def _place_all(part: int, parts: int, count: int, letters: Bytes, bounds: Int64s, slots: Ints, mask: int) -> None:
    for k in range(count):
        slots[find_slot(pointer_to(letters, bounds[k]), bounds[k + 1] - bounds[k], letters, bounds, slots, mask)] = k


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def as_text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


class Lexicon:
    """String k is letters[bounds[k] : bounds[k + 1]]."""

    def __init__(self, letters: np.ndarray | None = None, bounds: np.ndarray | None = None) -> None:
        self._letters = np.zeros(0, np.uint8) if letters is None else np.ascontiguousarray(letters, np.uint8)
        self._bounds = np.zeros(1, np.int64) if bounds is None else np.ascontiguousarray(bounds, np.int64)
        self._header, self._slots = np.zeros(7, np.int64), np.zeros(0, np.int32)
        self._header[_COUNT] = len(self._bounds) - 1

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> "Lexicon":
        """The strings must differ."""
        return cls(np.frombuffer(b"".join(strings), np.uint8), starts_of(list(map(len, strings))))

    def __len__(self) -> int:
        return int(self._header[_COUNT])

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, np.ndarray]]:
        return Lexicon, (self.letters, self.bounds)

    @property
    def bounds(self) -> np.ndarray:
        return self._bounds[: len(self) + 1]

    @property
    def letters(self) -> np.ndarray:
        return self._letters[: self.bounds[-1]]

    @property
    def header(self) -> np.ndarray:
        """What `find` takes. The hash table is made on first use."""
        if not self._header[_MASK]:
            self._reserve(len(self), len(self.letters))
        return self._header

    def _reserve(self, count: int, letters: int) -> None:
        slots = np.full(1 << (2 * count + 2).bit_length(), -1, np.int32)
        new_letters, new_bounds = np.empty(letters, np.uint8), np.empty(len(slots) // 2 + 1, np.int64)
        new_letters[: len(self.letters)], new_bounds[: len(self) + 1] = self.letters, self.bounds
        _place_all.run(0, 1, len(self), new_letters, new_bounds, slots, len(slots) - 1)
        self._letters, self._bounds, self._slots = new_letters, new_bounds, slots
        addresses = [array.ctypes.data for array in (new_letters, new_bounds, slots)]
        self._header[:] = *addresses, len(slots) - 1, len(self), letters, 0

    def filling(self, work: Callable[[], None], expected: int = 0) -> None:
        """Run a kernel that adds about `expected` strings, again with more room for as long as it runs out."""
        count, letters = len(self) + expected, len(self.letters) + 16 * expected
        while True:
            if 2 * count >= self._header[_MASK] or letters > self._header[_ROOM]:
                self._reserve(count + len(self) + 64, 2 * letters + 1024)
            work()
            if not self._header[_OVERFLOWED]:
                return
            count, letters = 2 * len(self), max(2 * len(self.letters), self._header[_ROOM]) + self._header[_OVERFLOWED]

    def ids_in(self, text: bytes, add: bool = False) -> np.ndarray:
        """Of strings that each end in a NUL."""
        ids, letters = np.empty(text.count(0), np.int32), np.frombuffer(text, np.uint8)

        def work() -> None:
            _find_all.run(0, 1, self.header, add, len(ids), letters, ids)

        if add:
            self.filling(work, min(len(ids), 1 << 14))
        else:
            work()
        return ids

    def ids(self, strings: Iterable[str], add: bool = False) -> np.ndarray:
        """−1 for a string that is not here."""
        return self.ids_in(as_bytes("\0".join([*strings, ""])), add)

    def take(self, ids: np.ndarray) -> "Lexicon":
        firsts = self._bounds[ids]
        lengths = self._bounds[ids + 1] - firsts
        return Lexicon(self._letters[runs(firsts, lengths)], starts_of(lengths))

    def raw(self) -> list[bytes]:
        return np.insert(self.letters, self.bounds[1:], 0).tobytes().split(b"\0")[:-1]

    def strings(self) -> list[str]:
        return as_text(np.insert(self.letters, self.bounds[1:], 0).tobytes()).split("\0")[:-1]
