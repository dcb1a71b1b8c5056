"""A step of training on the device. It is recorded once, and while it works on one batch, the next is prepared."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from manystream.dbn.layers import pad_to_lanes
from manystream.kernels import Array, adam, glyphs
from manystream.kernels.devices import Device
from manystream.kernels.devices.base import Loop
from manystream.kernels.feed import Feed
from manystream.runtime.references import weakly

NO_TARGET = -1

# The distortion at strength 1, as fractions of an image's side.
_SHIFT = 0.04
_LINEAR = 0.17
_ELASTIC = 0.03

_SEED_STREAM = 2**40  # takes the place of an epoch's number in a random key, and is larger than any


class Examples(NamedTuple):
    """Examples on the device, and what is done to them on the way to the network."""

    rows: Array  # [examples, padded inputs]
    targets: np.ndarray  # each example's class, or NO_TARGET
    shape: glyphs.Shape | None = None  # of an image. Gradient features and distortion need it
    directions: bool = False  # whether the network sees gradient features in place of pixels
    distortion: float = 0.0  # its strength
    weights: np.ndarray | None = None  # how often each example occurs in an epoch, on average; None for once

    @property
    def epoch_size(self) -> int:
        """The number of examples in an epoch."""
        return len(self.targets) if self.weights is None else max(1, round(self.weights.sum()))

    @classmethod
    def of(
        cls, device: Device, rows: np.ndarray, targets: np.ndarray | None = None, shape: glyphs.Shape | None = None,
        directions: bool = False, distortion: float = 0.0,
    ) -> "Examples":  # fmt: skip
        """Put rows or images on the device. Bytes are pixels, which the network sees divided by 255."""
        dtype = np.uint8 if rows.dtype == np.uint8 else np.float32
        flat = pad_to_lanes(rows.reshape(len(rows), -1).astype(dtype, copy=False))
        if targets is None:
            targets = np.full(len(rows), NO_TARGET)
        return cls(device.put_or_pin(flat), targets, shape, directions, distortion)

    def with_unlabelled(self, device: Device, rows: np.ndarray) -> "Examples":
        """Return other rows as examples with no targets, which are prepared in the same way as these."""
        return Examples.of(device, rows, None, self.shape, self.directions, self.distortion)


class Order:
    """The shuffles of all epochs, end to end. They follow from the key, so a run can resume at any step.

    With `weights`, which add up to about `size`, an example occurs its weight's number of times, rounded at random.
    """

    def __init__(self, size: int, *key: int, weights: np.ndarray | None = None) -> None:
        self._size = size
        self._weights = weights
        self._key = key
        self._cached_epoch = -1
        self._cached_shuffle = np.zeros(0, int)

    def _shuffle(self, epoch: int) -> np.ndarray:
        if epoch != self._cached_epoch:
            self._cached_epoch = epoch
            random = np.random.default_rng([*self._key, epoch])
            self._cached_shuffle = random.permutation(self._size)
            if self._weights is not None:  # systematic sampling: evenly spaced points on the weights, end to end
                order = random.permutation(len(self._weights))
                ends = self._weights[order].cumsum()
                points = (self._cached_shuffle + random.random()) * (ends[-1] / self._size)
                self._cached_shuffle = order[np.searchsorted(ends[:-1], points, "right")]
        return self._cached_shuffle

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Return the indices of the examples at these positions, which count from the start of the first epoch."""
        pieces = []
        for epoch in range(start // self._size, -(-stop // self._size)):
            epoch_start = epoch * self._size
            pieces.append(self._shuffle(epoch)[max(0, start - epoch_start) : stop - epoch_start])
        return np.concatenate(pieces)

    def seeds(self, first: int, count: int) -> np.ndarray:
        """Return a 31-bit seed for each of `count` steps, from step `first` on."""
        bits = np.random.PCG64([*self._key, _SEED_STREAM]).advance(first)
        # A draw of 62 bits takes exactly one of the generator's outputs, so `advance` skips whole steps.
        return np.random.Generator(bits).integers(2**62, size=count) >> 31


class Steps:
    """Runs `work` on one batch after another.

    `work` is given this object. It reads `inputs`, which it may change, and the "targets", "seed" and "controls" of
    `feed`. It writes `result_size` numbers to `result`. If it is a method, its object must outlive this one.
    """

    def __init__(
        self, device: Device, examples: Examples, batch: int, work: Callable[["Steps"], None], result_size: int
    ) -> None:
        self.batch = batch
        self._device = device
        self._examples = examples
        self._work = weakly(work)
        integers = {"next rows": batch, "next seed": 1, "targets": batch, "seed": 1}
        self.feed = Feed(device, integers, {"controls": adam.CONTROLS})
        self.result = device.full(result_size, value=0)

        # The next batch passes through these three. Where a pass is left out, its input and output are one array.
        width = examples.rows.shape[1]
        self._fetched = device.empty(batch, width)
        self._distorted = self._fetched
        if examples.shape and examples.distortion:
            strength = examples.distortion
            sizes = glyphs.displacement_sizes(
                examples.shape, strength * _SHIFT, strength * _LINEAR, strength * _ELASTIC
            )
            self._distorted = device.empty(batch, width)
            self._bases = device.array(glyphs.displacement_bases(examples.shape))
            self._sizes = device.array(sizes)
        self._prepared = self._distorted
        if examples.shape and examples.directions:
            self._prepared = device.empty(batch, glyphs.FEATURES)
            self._windows = device.array(glyphs.blur_windows(examples.shape))
        self.inputs = device.empty(*self._prepared.shape)

    def _prepare_next_batch(self) -> None:
        kernels = self._device.glyphs
        shape = self._examples.shape
        kernels.fetch(self._examples.rows, self.feed["next rows"], self._fetched)
        if shape and self._examples.distortion:
            kernels.distort(self._fetched, shape, self._bases, self._sizes, self.feed["next seed"], self._distorted)
        if shape and self._examples.directions:
            kernels.directions(self._distorted, shape, self._windows, self._prepared)

    def _step(self) -> None:
        self._device.copy(self._prepared, self.inputs)
        self._device.defer(self._prepare_next_batch)
        self._work(self)
        self._device.join()

    @cached_property
    def _loop(self) -> Loop:
        return self._device.record_loop(self._step, self.feed.buffer, self.result)

    def run(self, rows: np.ndarray, seeds: np.ndarray, controls: np.ndarray | float = 0) -> np.ndarray:
        """Take a step for each batch of the examples `rows`, and return the results as [batches, result_size].

        `seeds` and `controls` have an entry for each batch. The last batch is filled up with examples that have no
        target.
        """
        padding = (0, -len(rows) % self.batch)
        targets = np.pad(self._examples.targets[rows], padding, constant_values=NO_TARGET).reshape(-1, self.batch)
        # Row i of the table prepares batch i and works on batch i − 1, so row 0 only prepares.
        table = self.feed.blank(len(targets) + 1)
        table["next rows"][:-1] = np.pad(rows, padding).reshape(targets.shape)
        table["next seed"][:-1, 0] = seeds
        table["targets"][1:] = targets
        table["seed"][1:, 0] = seeds
        table["controls"][1:] = controls
        matrix = self.feed.as_matrix(table)
        self._device.copy(matrix[0], self.feed.buffer)
        self._prepare_next_batch()
        return self._loop(matrix[1:])

    def run_in_order(self) -> np.ndarray:
        """Run once through all the examples, without shuffling, and return each batch's result."""
        count = len(self._examples.targets)
        batches = -(-count // self.batch)
        return self.run(np.arange(count), seeds=np.zeros(batches, int))
