"""Number the words or characters of a long text in compiled code, so that Python sees few of them."""

import sys
from collections.abc import Iterator

import numpy as np

from manystream.kernels.vocabulary import Tokens
from manystream.lm.text.reading import CHARACTER, LINE_END, MARK, OTHER_SPACE, Source
from manystream.runtime.threads import map_in_order


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)


class UnitNumbers:
    """Gives each distinct word or character a number, in order of first use. Number 0 is LINE_END."""

    def __init__(self, unit: str) -> None:
        self.units = [LINE_END]  # by number. The list only grows
        self._unit = unit
        self._numbers = {b"\n": 0}  # by UTF-8 bytes
        self._has_other_spaces = False  # than ASCII's, which alone the kernel knows
        self._build_table()

    def _build_table(self) -> None:
        from manystream.kernels.vocabulary.cpu import WordTable  # commands that read no text start without Numba

        self._table = WordTable(list(self._numbers)[1:], np.arange(1, len(self.units)))
        self._misses = 0

    def read(self, source: Source, threads: int = 1) -> Iterator[np.ndarray]:
        """Yield the numbers of a text's units, in blocks. `units` is extended before each block."""
        blocks = source.unbroken_blocks(self._unit)
        if self._unit == "char":
            return self._number_characters(blocks)

        found = map_in_order(self._look_up, blocks, threads)
        return (self._add_new_words(text, tokens, source.ascii_spaces) for text, tokens in found)

    def _look_up(self, block: str) -> tuple[bytes, Tokens]:
        text = (OTHER_SPACE.sub(" ", block) if self._has_other_spaces else block).encode()
        return text, self._table.look_up(text, 0)

    def _number(self, spelling: bytes) -> int:
        number = self._numbers.setdefault(spelling, len(self.units))
        if number == len(self.units):
            self.units.append(spelling.decode())
        return number

    def _add_new_words(self, text: bytes, tokens: Tokens, ascii_spaces: bool) -> np.ndarray:
        indices, starts, stops = tokens.unknown.T.tolist()
        words = [text[start:stop] for start, stop in zip(starts, stops, strict=True)]
        if not ascii_spaces and OTHER_SPACE.search(b" ".join(words).decode()):
            self._has_other_spaces = True
            return self._add_new_words(*self._look_up(text.decode()), ascii_spaces)
        tokens.ids[indices] = list(map(self._number, words))
        self._misses += len(indices)
        if self._misses > len(self.units) // 2:  # so building the table never costs more than its misses did
            self._build_table()
        return tokens.ids

    def _number_characters(self, blocks: Iterator[str]) -> Iterator[np.ndarray]:
        by_code_point = np.zeros(sys.maxunicode + 1, np.int32)  # the number plus 1; 0 if it is new; −1 for a space
        for block in blocks:
            if "<" in block and MARK.search(block):
                units = CHARACTER.findall(block.replace("\n", LINE_END))
                yield np.array([unit != LINE_END and self._number(unit.encode()) for unit in units], np.int32)
                continue
            points = code_points(block)
            numbers = by_code_point.take(points)
            if not numbers.all():
                for point in dict.fromkeys(points[numbers == 0].tolist()):
                    is_space = chr(point).isspace() and chr(point) != "\n"
                    by_code_point[point] = -1 if is_space else self._number(chr(point).encode()) + 1
                numbers = by_code_point.take(points)
            yield numbers.compress(numbers > 0) - 1
