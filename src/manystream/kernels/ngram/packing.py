"""Make and read a `PackedArray`."""

import numpy as np

from manystream.kernels import Int64s, Ints
from manystream.kernels.native.bits import shift_right
from manystream.kernels.native.launch import Kernel
from manystream.kernels.ngram import BLOCK, PackedArray
from manystream.kernels.ngram.records import unpack


@Kernel
def _pack(part: int, parts: int, numbers: Ints, count: int, blocks: Int64s, bits: Int64s) -> None:
    """`bits` starts as zeros. The last entry of `blocks` gets the number of words used."""
    offset = 0
    for top in range(0, count, BLOCK):
        size = min(BLOCK, count - top)
        least = numbers[top]
        greatest = numbers[top]
        for index in range(size):
            least = min(least, numbers[top + index])
            greatest = max(greatest, numbers[top + index])
        width = 0
        while (greatest - least) >> width:
            width += 1
        blocks[top // BLOCK] = np.int64(least) << 32 | offset
        for index in range(size):
            difference = np.int64(numbers[top + index] - least)
            bit = index * width
            bits[offset + (bit >> 6)] |= difference << (bit & 63)
            bits[offset + (bit >> 6) + 1] |= shift_right(difference >> 1, 63 - (bit & 63))
        offset += width
    blocks[(count + BLOCK - 1) // BLOCK] = offset


@Kernel
def _unpack(part: int, parts: int, blocks: int, bits: int, last_byte: int, start: int, count: int, out: Ints) -> None:
    for index in range(count):
        out[index] = unpack(blocks, bits, last_byte, start + index)


def pack(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `blocks` and `bits` of non-negative int32 numbers, without the closing entry of either."""
    count = -(-len(numbers) // BLOCK)
    blocks = np.empty(count + 1, np.int64)
    bits = np.zeros(31 * count + 2, np.int64)
    _pack(np.ascontiguousarray(numbers, np.int32), len(numbers), blocks, bits)
    return blocks[:-1], bits[: blocks[-1]]


def unpacked(array: PackedArray, start: int, stop: int) -> np.ndarray:
    """Return the numbers from index `start` up to `stop`."""
    if not 0 <= start <= stop <= array.length:
        raise ValueError("its arrays do not fit together")
    out = np.empty(stop - start, np.int32)
    _unpack(array.blocks.ctypes.data, array.bits.ctypes.data, array.bits.nbytes - 8, start, len(out), out)
    return out
