"""Convert a user's arrays to what the kernels take, or raise an error that says what is wrong with them."""

import numbers
from typing import Any

import numpy as np

from manystream.runtime.errors import DataError, OptionError, require_range
from manystream.runtime.wording import counted

_LARGEST = 1e100  # sums of squares must not overflow
_SUM_TOLERANCE = 1.001e-5  # the same as hmmlearn's
_REAL_DTYPE_KINDS = "biuf"


class RowError(DataError):
    """An error in one row of the observations. Code that read them from a file reports the line instead."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause

    def __str__(self) -> str:
        return f"X, row {self.row}: {self.cause}"


def require_rows(x: np.ndarray, is_valid: np.ndarray, cause: str) -> None:
    """Raise a `RowError` for the first entry of `x` that is not valid. The message is its value and then `cause`."""
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        raise RowError(int(row), f"{float(x[row, column]):g} {cause}")


def is_real(array: np.ndarray) -> bool:
    """Return whether the array holds booleans, integers or floats."""
    return array.dtype.kind in _REAL_DTYPE_KINDS


def _real_array(value: Any) -> np.ndarray:
    """Return an array of real numbers. An array that already holds them keeps its dtype."""
    array = np.asarray(value)
    if array.dtype.kind == "c":
        raise TypeError("complex numbers are not supported")
    return array if is_real(array) else array.astype(np.float64)


def _join_sequences(data: Any, lengths: Any) -> tuple[np.ndarray, Any]:
    """Return the rows of all sequences as one array, and `lengths` or the lengths that the shape of `data` implies."""
    try:
        if lengths is None and isinstance(data, list | tuple) and data and np.ndim(data[0]) == 2:
            return _real_array(np.concatenate(data)), [len(sequence) for sequence in data]
        x = _real_array(data)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"X is not a table of numbers ({error}); give an array with a row for each step") from None
    if x.ndim == 3 and lengths is None:
        sequences, steps, features = x.shape
        return x.reshape(sequences * steps, features), np.full(sequences, steps)
    if x.ndim == 1:
        x = x[:, None]
    return x, lengths


def _checked_lengths(lengths: Any, rows: int) -> np.ndarray:
    if lengths is None:
        lengths = [rows]
    values = floats("lengths", lengths).ravel()  # a sum of integers could wrap around
    if (values < 1).any() or (values % 1).any():
        raise DataError("lengths must be whole numbers from 1 up; drop empty sequences")
    if values.sum() != rows:
        row_count = counted(rows, "row")
        raise DataError(f"lengths add up to {values.sum():,.0f} but X has {row_count}; give one for each sequence")
    return values.astype(np.int64)


def observations(data: Any, lengths: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the observations [step, feature] in their original dtype, and the length of each sequence.

    `data` may also be a list of sequences, an array [sequence, step, feature], or a vector for a single feature.
    """
    x, lengths = _join_sequences(data, lengths)
    if x.ndim != 2 or not x.size:
        raise DataError(f"X has shape {x.shape}; give a row for each step and a column for each feature")
    if x.dtype.kind == "f" and not -_LARGEST < float(x.min()) <= float(x.max()) < _LARGEST:
        require_rows(x, np.abs(x) < np.float64(_LARGEST), "is not a usable number; fill it in, or drop the row")
    return x, _checked_lengths(lengths, len(x))


def require_counts(x: np.ndarray, noun: str) -> None:
    """Require whole numbers from 0 up. `noun` says what each should be, such as "a symbol"."""
    is_count = x >= 0
    if x.dtype.kind == "f":
        is_count &= x == np.floor(x)
    require_rows(x, is_count, f"is not {noun}; give whole numbers from 0 up")


def require_whole(name: str, value: Any, low: int, high: int) -> None:
    """Require an argument to be an integer from `low` to `high`."""
    if not isinstance(value, numbers.Integral):
        raise OptionError(f"{name} cannot be {value!r}; give a whole number")
    require_range(name, int(value), low, high)


def require_number(name: str, value: Any, low: float, high: float) -> None:
    """Require an argument to be a real number from `low` to `high`."""
    if not isinstance(value, numbers.Real):
        raise OptionError(f"{name} cannot be {value!r}; give a number")
    require_range(name, float(value), low, high)


def random_source(seed: Any) -> np.random.RandomState:
    """Return the generator that a `random_state` argument stands for, by scikit-learn's rules."""
    from sklearn.utils import check_random_state

    try:
        return check_random_state(seed)
    except ValueError:
        raise OptionError(f"random_state cannot be {seed!r}; give a RandomState, or a seed from 0 to 2³² − 1") from None


def floats(name: str, value: Any) -> np.ndarray:
    """Return the value as an array of finite float64 numbers. A float64 array is not copied."""
    try:
        array = _real_array(value).astype(np.float64, copy=False)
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
    """Return the value as `floats` does. It must have one of the shapes, and an error names the first of them."""
    array = floats(name, value)
    if array.shape not in shapes:
        raise DataError(f"{name} has shape {array.shape}; this model and data need {shapes[0]}")
    return array


def broadcast(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return an argument that may be one number or an array, such as a prior, as a view with this shape."""
    array = floats(name, 0 if value is None else value)  # None gets the next error, and not the one about NaN
    if not is_real(np.asarray(value)):
        raise DataError(f"{name} cannot be {value!r}; give a float, or an array of them")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise DataError(f"{name} has shape {array.shape}; give one number, or an array of shape {shape}") from None


def nonnegative(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return the value as `shaped` does. No entry may be negative or huge."""
    array = shaped(name, value, shape)
    if not 0 <= array.min() <= array.max() < _LARGEST:
        raise DataError(f"{name} holds a negative or huge number; give numbers from 0 to {_LARGEST:g}")
    return array


def require_sums_of_1(name: str, array: np.ndarray) -> None:
    """Require a probability distribution along the last axis."""
    if array.min() < 0 or not np.abs(array.sum(axis=-1) - 1).max() <= _SUM_TOLERANCE:
        scope = " in each row" if array.ndim > 1 else ""
        raise DataError(f"{name} must sum to 1{scope}, with no entry below 0; normalise it")


def distributions(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return the value as `shaped` does. Each row must be a probability distribution."""
    array = shaped(name, value, shape)
    require_sums_of_1(name, array)
    return array
