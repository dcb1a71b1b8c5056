"""Users' arrays as the kernels want them, or an error that says what is wrong."""

import numbers
from typing import Any

import numpy as np

from manystream.runtime.errors import DataError, OptionError, require_range

_LARGEST = 1e100  # sums of squares must not overflow
_SUM_TOLERANCE = 1.001e-5  # that of hmmlearn


class RowError(DataError):
    """A file's reader can put a line in place of the row."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause

    def __str__(self) -> str:
        return f"X, row {self.row}: {self.cause}"


def require_rows(x: np.ndarray, good: np.ndarray, cause: str) -> None:
    if not good.all():
        row, column = np.argwhere(~good)[0]
        raise RowError(int(row), f"{float(x[row, column]):g} {cause}")


def _real(value: Any) -> np.ndarray:
    """Return an array of real numbers, in their own type if they have one."""
    array = np.asarray(value)
    if array.dtype.kind == "c":
        raise TypeError("complex numbers are not supported")
    return array if array.dtype.kind in "biuf" else array.astype(np.float64)


def _rows(data: Any, lengths: Any) -> tuple[np.ndarray, Any]:
    try:
        if lengths is None and isinstance(data, list | tuple) and data and np.ndim(data[0]) == 2:
            return _real(np.concatenate(data)), [len(sequence) for sequence in data]
        x = _real(data)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"X is not a table of numbers ({error}); give an array with a row for each step") from None
    if x.ndim == 3 and lengths is None:
        return x.reshape(len(x) * x.shape[1], x.shape[2]), np.full(len(x), x.shape[1])
    return x[:, None] if x.ndim == 1 else x, lengths


def _lengths(lengths: Any, rows: int) -> np.ndarray:
    given = floats("lengths", [rows] if lengths is None else lengths).ravel()  # a sum of integers could wrap around
    if (given < 1).any() or (given % 1).any():
        raise DataError("lengths must be whole numbers from 1 up; drop empty sequences")
    if given.sum() != rows:
        raise DataError(f"lengths add up to {given.sum():,.0f} but X has {rows:,} rows; give one for each sequence")
    return given.astype(np.int64)


def observations(data: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows, in their own type, and the lengths. `data` may also be a list or array of sequences."""
    x, lengths = _rows(data, lengths)
    if x.ndim != 2 or not x.size:
        raise DataError(f"X has shape {x.shape}; give a row for each step and a column for each feature")
    if x.dtype.kind == "f" and not -_LARGEST < float(x.min()) <= float(x.max()) < _LARGEST:
        require_rows(x, np.abs(x) < np.float64(_LARGEST), "is not a usable number; fill it in, or drop the row")
    return x, _lengths(lengths, len(x))


def require_counts(x: np.ndarray, what: str) -> None:
    is_count = (x >= 0) & (x == np.floor(x)) if x.dtype.kind == "f" else x >= 0
    require_rows(x, is_count, f"is not {what}; give whole numbers from 0 up")


def require_whole(name: str, value: Any, low: int, high: int) -> None:
    if not isinstance(value, numbers.Integral):
        raise OptionError(f"{name} cannot be {value!r}; give a whole number")
    require_range(name, int(value), low, high)


def require_number(name: str, value: Any, low: float, high: float) -> None:
    if not isinstance(value, numbers.Real):
        raise OptionError(f"{name} cannot be {value!r}; give a number")
    require_range(name, float(value), low, high)


def random_source(seed: Any) -> np.random.RandomState:
    from sklearn.utils import check_random_state

    try:
        return check_random_state(seed)
    except ValueError:
        raise OptionError(f"random_state cannot be {seed!r}; give a RandomState, or a seed from 0 to 2³² − 1") from None


def floats(name: str, value: Any) -> np.ndarray:
    """Return finite numbers in float64. An array that is so already is not copied."""
    try:
        array = _real(value).astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{name} is not an array of numbers ({error}); give one") from None
    if not np.isfinite(array).all():
        raise DataError(f"{name} holds NaN or infinity; give finite numbers")
    return array


def width(name: str, value: Any) -> int:
    """Return the length of a parameter's last axis, which counts the features or symbols."""
    array = floats(name, value)
    if not array.ndim or not array.size:
        raise DataError(f"{name} has shape {array.shape}; give a row for each state")
    return array.shape[-1]


def shaped(name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    array = floats(name, value)
    if array.shape not in shapes:
        raise DataError(f"{name} has shape {array.shape}; this model and data need {shapes[0]}")
    return array


def broadcast(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Check an argument that is one number or an array, such as a prior."""
    array = floats(name, 0 if value is None else value)
    if np.asarray(value).dtype.kind not in "biuf":
        raise DataError(f"{name} cannot be {value!r}; give a float, or an array of them")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise DataError(f"{name} has shape {array.shape}; give one number, or an array of shape {shape}") from None


def nonnegative(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = shaped(name, value, shape)
    if not 0 <= array.min() <= array.max() < _LARGEST:
        raise DataError(f"{name} holds a negative or huge number; give numbers from 0 to {_LARGEST:g}")
    return array


def require_sums_of_1(name: str, array: np.ndarray) -> None:
    if array.min() < 0 or not np.abs(array.sum(axis=-1) - 1).max() <= _SUM_TOLERANCE:
        raise DataError(f"{name} must sum to 1{' in each row' * (array.ndim > 1)}, with no entry below 0; normalise it")


def distributions(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = shaped(name, value, shape)
    require_sums_of_1(name, array)
    return array
