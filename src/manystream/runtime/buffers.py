"""Arrays that grow."""

import numpy as np


def with_capacity(array: np.ndarray, rows: int) -> np.ndarray:
    """Return the array if it has this many rows, or else a longer copy. Doubling keeps the total copying linear."""
    if len(array) >= rows:
        return array
    longer = np.empty((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer
