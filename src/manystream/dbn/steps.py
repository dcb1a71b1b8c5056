"""A step of training on the device. It is recorded once, and while it works on one batch, the next is prepared."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from manystream.dbn.layers import widened
from manystream.kernels import Array, adam, glyphs
from manystream.kernels.devices import Device
from manystream.kernels.feed import Feed

_SHIFT, _LINEAR, _ELASTIC = 0.04, 0.17, 0.03  # at strength 1


class Examples(NamedTuple):
    """Rows on the device, and what is done to them on the way to the network."""

    rows: Array
    targets: np.ndarray  # −1 where there is no label
    shape: glyphs.Shape | None = None
    directions: bool = False
    distortion: float = 0.0

    @classmethod
    def of(cls, device: Device, rows: np.ndarray, targets: np.ndarray | None = None, *how: Any) -> "Examples":
        """Bytes are pixels, and stand for a 255th."""
        flat = widened(
            rows.reshape(len(rows), -1).astype(np.uint8 if rows.dtype == np.uint8 else np.float32, copy=False)
        )
        return cls(device.put_or_pin(flat), np.full(len(rows), -1) if targets is None else targets, *how)


class Order:
    """Each epoch's shuffle, end to end. It follows from the key, so a run can go on from any step."""

    def __init__(self, size: int, *key: int) -> None:
        self._size, self._key, self._last = size, key, (-1, np.zeros(0, int))

    def _epoch(self, epoch: int) -> np.ndarray:
        if self._last[0] != epoch:
            self._last = epoch, np.random.default_rng([*self._key, epoch]).permutation(self._size)
        return self._last[1]

    def rows(self, start: int, stop: int) -> np.ndarray:
        epochs = range(start // self._size, -(-stop // self._size))
        return np.concatenate([self._epoch(e)[max(0, start - e * self._size) : stop - e * self._size] for e in epochs])

    def seeds(self, first: int, count: int) -> np.ndarray:
        return (
            np.random.Generator(np.random.PCG64([*self._key, 2**40]).advance(first)).integers(2**62, size=count) >> 31
        )


class Steps:
    """`work` reads `inputs`, which it may change, and the feed's targets, seed and controls. It fills `result`."""

    def __init__(
        self, device: Device, examples: Examples, batch: int, work: Callable[["Steps"], None], results: int
    ) -> None:
        self.batch, self._device, self._examples, self._work = batch, device, examples, work
        width = examples.rows.shape[1]
        self._glyphs = device.glyphs
        integers = {"next rows": batch, "next seed": 1, "targets": batch, "seed": 1}
        self.feed, self.result = Feed(device, integers, {"controls": adam.CONTROLS}), device.full(results, value=0)
        self._stages = [device.empty(batch, width) for _ in range(1 + (examples.distortion > 0))]
        if examples.shape and examples.distortion:
            sizes = (examples.distortion * size for size in (_SHIFT, _LINEAR, _ELASTIC))
            self._bases = device.array(glyphs.displacement_bases(examples.shape))
            self._sizes = device.array(glyphs.displacement_sizes(examples.shape, *sizes))
        if examples.shape and examples.directions:
            self._stages.append(device.empty(batch, glyphs.FEATURES))
            self._windows = device.array(glyphs.blur_windows(examples.shape))
        self.inputs = device.empty(*self._stages[-1].shape)

    def _prepare(self) -> None:
        examples, stages = self._examples, self._stages
        self._glyphs.fetch(examples.rows, self.feed["next rows"], stages[0])
        if examples.distortion:
            self._glyphs.distort(stages[0], examples.shape, self._bases, self._sizes, self.feed["next seed"], stages[1])
        if examples.directions:
            self._glyphs.directions(stages[-2], examples.shape, self._windows, stages[-1])

    def _step(self) -> None:
        self._device.copy(self._stages[-1], self.inputs)
        self._device.overlap(lambda: self._work(self), self._prepare)

    @cached_property
    def _loop(self) -> Any:
        return self._device.record_loop(self._step, self.feed.buffer, self.result)

    def run(self, rows: np.ndarray, seeds: np.ndarray, controls: Any = 0) -> np.ndarray:
        """A result for each batch of `rows`. The last batch is filled up with examples that have no target."""
        padding = -len(rows) % self.batch
        targets = np.pad(self._examples.targets[rows], (0, padding), constant_values=-1).reshape(-1, self.batch)
        table = self.feed.blank(len(targets) + 1)
        table["next rows"][:-1], table["next seed"][:-1, 0] = np.pad(rows, (0, padding)).reshape(targets.shape), seeds
        table["targets"][1:], table["seed"][1:, 0], table["controls"][1:] = targets, seeds, controls
        words = self.feed.as_matrix(table)
        self._device.copy(words[0], self.feed.buffer)
        self._prepare()
        return self._loop(words[1:])

    def in_order(self) -> np.ndarray:
        count = len(self._examples.targets)
        return self.run(np.arange(count), np.zeros(-(-count // self.batch), int))
