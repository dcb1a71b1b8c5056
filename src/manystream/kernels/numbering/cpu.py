from itertools import pairwise

import numpy as np

from manystream.kernels import Bytes, Int64s, Ints
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.vector import pointer_to
from manystream.kernels.native.word_table import find_slot, next_field


@Kernel
def _number(
    part: int, parts: int, text: Bytes, size: int, letters: Bytes, bounds: Int64s, slots: Ints, mask: int,
    numbers: Ints, totals: Int64s,
) -> None:  # fmt: skip
    at = words = tokens = 0
    while at < size:
        start, at = next_field(text, at)
        if start == at:
            numbers[tokens], at = 0, at + 1
        else:
            slot = find_slot(pointer_to(text, start), at - start, letters, bounds, slots, mask)
            if slots[slot] < 0:
                for i in range(at - start):
                    letters[bounds[words] + i] = text[start + i]
                slots[slot], bounds[words + 1] = words, bounds[words] + at - start
                words += 1
            numbers[tokens] = slots[slot] + 1
        tokens += 1
    totals[0], totals[1] = words, tokens


def number(text: bytes) -> tuple[list[bytes], np.ndarray]:
    size = text.rfind(b"\n") + 1  # the kernel stops at line ends only
    letters, bounds, totals = np.empty(size, np.uint8), np.zeros(size // 2 + 1, np.int64), np.zeros(2, np.int64)
    slots, numbers = np.full(1 << size.bit_length(), -1, np.int32), np.empty(size, np.int32)
    _number(np.frombuffer(text, np.uint8), size, letters, bounds, slots, len(slots) - 1, numbers, totals)
    words, tokens = totals.tolist()
    spellings = letters[: bounds[words]].tobytes()
    return [spellings[start:end] for start, end in pairwise(bounds[: words + 1].tolist())], numbers[:tokens]
