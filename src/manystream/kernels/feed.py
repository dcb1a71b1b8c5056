"""The inputs of a recorded step: everything that changes from one step to the next, as one row of 32-bit numbers."""

import numpy as np

from manystream.kernels import Array, padded
from manystream.kernels.devices import Device


class Feed:
    """Named int32 and float32 fields, each given with its length.

    The host fills the fields of many steps at once, in a structured array from `blank`. A recorded step reads the
    fields of the current step as `feed[name]`, which are views of `buffer` on the device.
    """

    def __init__(self, device: Device, integers: dict[str, int], floats: dict[str, int]) -> None:
        sizes = integers | floats
        *starts, total = np.cumsum([0, *map(padded, sizes.values())]).tolist()
        layout = {
            "names": list(sizes),
            "formats": [(np.int32 if name in integers else np.float32, (size,)) for name, size in sizes.items()],
            "offsets": [4 * start for start in starts],
            "itemsize": 4 * total,
        }
        self._dtype = np.dtype(layout)  # type: ignore[call-overload]
        self.buffer = device.array(np.zeros(total, np.int32))
        self._fields = {}
        for (name, size), start in zip(sizes.items(), starts, strict=True):
            field = self.buffer[start : start + size]
            self._fields[name] = field if name in integers else device.as_floats(field)

    def __getitem__(self, name: str) -> Array:
        return self._fields[name]

    def blank(self, steps: int) -> np.ndarray:
        """Return a structured array of zeros, with a row for each step."""
        return np.zeros(steps, self._dtype)

    def from_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Return a view of a loop's int32 matrix as a structured array."""
        return matrix.view(self._dtype)[:, 0]

    @staticmethod
    def as_matrix(rows: np.ndarray) -> np.ndarray:
        """Return a view of a structured array as the int32 matrix that a loop takes."""
        return rows.view(np.int32).reshape(len(rows), -1)
