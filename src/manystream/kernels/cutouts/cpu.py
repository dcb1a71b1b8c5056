"""For each line of a frame, sum the picture's lines that it covers, and then sum along that line."""

import math
from typing import NamedTuple

import numpy as np

from manystream.kernels import Bytes, Floats, Ints
from manystream.kernels.cutouts import Cutouts
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import part_range, pointer_to

_CUTOUTS_PER_PIECE = 64


class _Picture(NamedTuple):
    ink: Bytes
    seams: Ints
    height: int
    width: int


class _Frames(NamedTuple):
    pixels: Bytes
    rows: int
    height: int
    width: int


@inlined
def _sum_lines(picture: _Picture, span: Ints, box: Ints, start: float, stop: float, line: Floats) -> None:
    """Set line[x − left] to the cutout's ink in column x, between the heights `start` and `stop`."""
    for x in range(box[3] - box[1]):
        line[x] = 0
    for y in range(max(box[0], math.floor(start)), min(box[2], math.ceil(stop))):
        overlap = np.float32(min(stop, y + 1) - max(start, y))
        left = max(box[1], picture.seams[span[0] * picture.height + y])
        right = min(box[3], picture.seams[span[1] * picture.height + y])
        for x in range(left, right):
            line[x - box[1]] += overlap * np.float32(picture.ink[y * picture.width + x])


@Kernel
def _resample(part: int, parts: int, picture: _Picture, cutouts: Cutouts, frames: _Frames, scratch: Floats) -> None:
    size = frames.height * frames.width
    sums = scratch
    line = pointer_to(scratch, size)
    first, last = part_range(frames.rows, part, parts)
    for index in range(first, last):
        span = pointer_to(cutouts.spans, 2 * index)
        box = pointer_to(cutouts.boxes, 4 * index)
        placement = pointer_to(cutouts.placements, 3 * index)
        step = placement[2]
        peak = 1.0
        for y in range(frames.height):
            _sum_lines(picture, span, box, placement[0] + y * step, placement[0] + (y + 1) * step, line)
            for x in range(frames.width):
                start = placement[1] + x * step - box[1]
                total = 0.0
                for column in range(max(0, math.floor(start)), min(box[3] - box[1], math.ceil(start + step))):
                    total += (min(start + step, column + 1) - max(start, column)) * line[column]
                sums[y * frames.width + x] = total
                peak = max(peak, total)
        gain = np.float32(255 / peak)
        for pixel in range(size):
            frames.pixels[index * size + pixel] = np.uint8(sums[pixel] * gain + np.float32(0.5))


def resample(ink: np.ndarray, seams: np.ndarray, cutouts: Cutouts, out: np.ndarray) -> None:
    count, height, width = out.shape
    scratch = Scratch(height * width + ink.shape[1])
    launch = _resample.configured(pieces=max(1, count // _CUTOUTS_PER_PIECE))
    launch(_Picture(ink, seams, *ink.shape), cutouts, _Frames(out, count, height, width), scratch)
