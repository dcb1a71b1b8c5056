"""The device that runs each operation's plain NumPy version, against which the others are tested."""

import numpy as np

from manystream.kernels import Array
from manystream.kernels.devices.base import Device


class ReferenceDevice(Device):
    """Real numbers are float64 here. A new array holds NaN, so that a missed store shows."""

    kind = "reference"

    def empty(self, *shape: int, exact: bool = False) -> Array:
        return np.full(shape, np.nan)

    def array(self, values: np.ndarray) -> Array:
        return values.astype(np.float64 if values.dtype.kind == "f" else np.int32)
