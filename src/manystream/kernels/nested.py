"""Functions on nested arrays: an array, or a tuple or named record that holds arrays at any depth."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from manystream.kernels import Array

Nested = TypeVar("Nested")


def map_arrays(function: Callable[[Array], Array], nested: Any) -> Any:
    """Return a copy of `nested` in which `function` has replaced each array. Other values stay as they are."""
    if isinstance(nested, tuple):
        fields = [map_arrays(function, field) for field in nested]
        is_named = hasattr(nested, "_fields")
        return type(nested)(*fields) if is_named else tuple(fields)
    is_array = hasattr(nested, "shape") and not isinstance(nested, np.generic)
    return function(nested) if is_array else nested


def total_bytes(nested: Any) -> int:
    """Return the size of all the arrays in `nested`, in bytes."""
    sizes: list[int] = []
    map_arrays(lambda array: sizes.append(array.nbytes), nested)
    return sum(sizes)
