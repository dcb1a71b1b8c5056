"""A convolution along time on a CPU. A thread takes whole clips, a block of frames at a time.

A block's taps are put side by side in a buffer that stays in the cache, so they never travel to memory. Each clip has
its own gradient of the parameters, and those are added in order, so the result does not depend on the threads.
"""

from typing import NamedTuple

from manystream.kernels import LANES, Floats
from manystream.kernels.convolution import Gradients, Layer
from manystream.kernels.matmul import cpu as matmul
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.lanes import if_positive
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch, empty
from manystream.kernels.native.tiles import FP32, Destination, LeftOperand, RightOperand, multiply_rows
from manystream.kernels.native.vector import address_of, load, maximum, part_range, pointer_to, splat, store
from manystream.runtime.trace import Cost

_BLOCK_FRAMES = 48  # a multiple of every tile's height


class _Sizes(NamedTuple):
    clips: int
    inputs: int
    outputs: int


@not_inlined
def _multiply(left: LeftOperand, rows: int, panels: Floats, depth: int, out: Destination) -> None:
    multiply_rows(FP32, left, rows, RightOperand(panels, panels, depth), 0, out.row_stride, out)


@inlined
def _source_frame(layer: Layer, frame: int, tap: int) -> int:
    return min(max(frame - layer.frames_behind + tap * layer.dilation, 0), layer.frames - 1)


@inlined
def _unfold(layer: Layer, clip_x: Floats, inputs: int, top: int, rows: int, unfolded: Floats) -> None:
    """Put the taps of `rows` frames from `top` on side by side."""
    for row in range(rows):
        for tap in range(layer.taps):
            source = _source_frame(layer, top + row, tap) * inputs
            target = (row * layer.taps + tap) * inputs
            for j in range(0, inputs, LANES):
                store(unfolded, target + j, load(clip_x, source + j))


@inlined
def _fold(layer: Layer, unfolded: Floats, inputs: int, top: int, rows: int, clip_x: Floats) -> None:
    """Add each tap to the frame from which `_unfold` would read it."""
    for row in range(rows):
        for tap in range(layer.taps):
            source = (row * layer.taps + tap) * inputs
            target = _source_frame(layer, top + row, tap) * inputs
            for j in range(0, inputs, LANES):
                store(clip_x, target + j, load(clip_x, target + j) + load(unfolded, source + j))


@Kernel
def _forward(
    part: int, parts: int, layer: Layer, sizes: _Sizes, weights: Floats, bias: Floats, x: Floats, y: Floats,
    unfolded: Floats,
) -> None:  # fmt: skip
    """`weights` are in panels."""
    clips, inputs, outputs = sizes
    depth = layer.taps * inputs
    first_clip, stop_clip = part_range(clips, part, parts)
    for clip in range(first_clip, stop_clip):
        clip_x = pointer_to(x, clip * layer.frames * inputs)
        for top in range(0, layer.frames, _BLOCK_FRAMES):
            rows = min(_BLOCK_FRAMES, layer.frames - top)
            block_x = pointer_to(clip_x, top * inputs)
            block_y = pointer_to(y, (clip * layer.frames + top) * outputs)
            _unfold(layer, clip_x, inputs, top, rows, unfolded)
            _multiply(LeftOperand(unfolded, unfolded, depth, 1), rows, weights, depth, Destination(block_y, outputs, 0))
            for row in range(rows):
                for j in range(0, outputs, LANES):
                    index = row * outputs + j
                    value = load(block_y, index) + load(bias, j)
                    if layer.is_rectified:
                        value = maximum(0.0, value)
                    if layer.is_residual:
                        value += load(block_x, index)
                    store(block_y, index, value)


@Kernel
def _backward(
    part: int, parts: int, layer: Layer, sizes: _Sizes, turned_weights: Floats, x: Floats, y: Floats, d: Gradients,
    buffer: Floats,
) -> None:  # fmt: skip
    """`turned_weights` is the transpose in panels. d.parameters has a matrix for each clip."""
    clips, inputs, outputs = sizes
    depth = layer.taps * inputs
    # The gradient of a block's sums, before the rectifier, is kept both in rows and in panels.
    d_rows = buffer
    d_panels = pointer_to(d_rows, _BLOCK_FRAMES * outputs)
    unfolded = pointer_to(d_panels, _BLOCK_FRAMES * outputs)
    zero = splat(0.0)
    first_clip, stop_clip = part_range(clips, part, parts)
    for clip in range(first_clip, stop_clip):
        clip_start = clip * layer.frames * inputs
        d_weights = pointer_to(d.parameters, clip * (depth + 1) * outputs)
        d_bias = pointer_to(d_weights, depth * outputs)
        if address_of(d.x):
            for index in range(clip_start, clip_start + layer.frames * inputs, LANES):
                store(d.x, index, load(d.y, index) if layer.is_residual else zero)

        for top in range(0, layer.frames, _BLOCK_FRAMES):
            rows = min(_BLOCK_FRAMES, layer.frames - top)
            for j in range(0, outputs, LANES):
                total = load(d_bias, j) if top else zero
                for row in range(rows):
                    index = (clip * layer.frames + top + row) * outputs + j
                    d_sum = load(d.y, index)
                    if layer.is_rectified:
                        activation = load(y, index) - load(x, index) if layer.is_residual else load(y, index)
                        d_sum = if_positive(activation, d_sum, zero)
                    store(d_rows, row * outputs + j, d_sum)
                    store(d_panels, j * rows + row * LANES, d_sum)
                    total += d_sum
                store(d_bias, j, total)

            # d_weights += unfoldedᵀ · d_sums, and d_unfolded = d_sums · weightsᵀ
            _unfold(layer, pointer_to(x, clip_start), inputs, top, rows, unfolded)
            turned_taps = LeftOperand(unfolded, unfolded, 1, depth)
            _multiply(turned_taps, depth, d_panels, rows, Destination(d_weights, outputs, top))
            if address_of(d.x):
                d_sums = LeftOperand(d_rows, d_rows, outputs, 1)
                _multiply(d_sums, rows, turned_weights, outputs, Destination(unfolded, depth, 0))
                _fold(layer, unfolded, inputs, top, rows, pointer_to(d.x, clip_start))


def _sizes(layer: Layer, x: Floats, y: Floats) -> _Sizes:
    return _Sizes(len(x) // layer.frames, x.shape[1], y.shape[1])


def _cost(products: int, weights: Floats, x: Floats, y: Floats) -> Cost:
    return Cost(products * (x.nbytes + y.nbytes), products * 2 * len(x) * weights.size)


def forward(layer: Layer, parameters: Floats, x: Floats, y: Floats) -> None:
    sizes = _sizes(layer, x, y)
    weights = matmul.pack(parameters[:-1], "fp32").panels
    kernel = _forward.configured(pieces=sizes.clips, cost=lambda: _cost(1, weights, x, y))
    kernel(layer, sizes, weights, parameters[-1], x, y, Scratch(_BLOCK_FRAMES * len(parameters)))


def backward(layer: Layer, parameters: Floats, x: Floats, y: Floats, d: Gradients) -> None:
    sizes = _sizes(layer, x, y)
    turned_weights = matmul.pack(parameters[:-1], "fp32", transpose=True).panels
    clip_gradients = empty((sizes.clips, parameters.size))
    buffer = Scratch(_BLOCK_FRAMES * (len(parameters) + 2 * sizes.outputs))
    products = 1 if d.x is None else 2
    kernel = _backward.configured(pieces=sizes.clips, cost=lambda: _cost(products, turned_weights, x, y))
    kernel(layer, sizes, turned_weights, x, y, d._replace(parameters=clip_gradients), buffer)
    matmul.sum_columns(clip_gradients, d.parameters)
