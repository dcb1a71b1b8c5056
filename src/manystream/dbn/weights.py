"""The parameters of a model as one vector on the device, which is how optimisers see them."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.devices import Device
from manystream.optim.base import vector_length


class Weights:
    """Arrays that lie end to end in the vector `flat`, each with all its axes padded to whole lanes.

    `arrays` are views of `flat`. `gradient` has the same layout, and `gradients` are its views.
    """

    def __init__(self, device: Device, arrays: Sequence[np.ndarray]) -> None:
        self._device = device
        self._shapes = [array.shape for array in arrays]
        self._padded_shapes = [tuple(map(padded, shape)) for shape in self._shapes]
        self._bounds = list(accumulate(map(math.prod, self._padded_shapes), initial=0))
        self.flat = device.array(self.flatten(arrays))
        self.gradient = self.zeros()
        self.arrays = self._views(self.flat)
        self.gradients = self._views(self.gradient)

    def zeros(self) -> Array:
        """Return a new vector of zeros on the device, as long as `flat`."""
        return self._device.full(len(self.flat), value=0)

    def flatten(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Return a vector on the host that holds these arrays in the layout of `flat`."""
        vector = np.zeros(vector_length(self._bounds[-1]), np.float32)
        for view, array in zip(self._unpadded_views(vector), arrays, strict=True):
            view[...] = array
        return vector

    def on_host(self, vector: Array = None) -> list[np.ndarray]:
        """Return copies of the arrays without their padding, from `flat` or from another vector of its layout."""
        if vector is None:
            vector = self.flat
        return self._unpadded_views(np.array(self._device.get(vector), np.float32))

    def _views(self, vector: Array) -> list[Array]:
        spans = zip(pairwise(self._bounds), self._padded_shapes, strict=True)
        return [vector[start:stop].reshape(shape) for (start, stop), shape in spans]

    def _unpadded_views(self, vector: np.ndarray) -> list[np.ndarray]:
        unpadded = []
        for view, shape in zip(self._views(vector), self._shapes, strict=True):
            unpadded.append(view[tuple(slice(length) for length in shape)])
        return unpadded
