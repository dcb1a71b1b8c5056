"""Named records for kernels. A record is a row of a structured NumPy array, which a kernel reaches by address."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from manystream.kernels.native.numba_internals import raw_memcpy

Record = Any


def layout(*first_fields: tuple[str, str], **names_by_type: str) -> np.dtype:
    """Return a record's type. Each keyword is a NumPy type, and its value lists the fields of that type."""
    fields = [(name, kind) for kind, names in names_by_type.items() for name in names.split()]
    return np.dtype([*first_fields, *fields], align=True)


def reader_of(dtype: np.dtype) -> Any:
    """Return a kernel function that takes an array's address and an index, and gives that record."""
    record = numba.from_dtype(dtype)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, index = values
        offset = builder.mul(index, index.type(dtype.itemsize))
        return builder.inttoptr(builder.add(address, offset), context.get_value_type(record))

    return intrinsic(lambda typing, address, index: (record(types.int64, types.int64), lower))


@intrinsic
def copy_record(typing: Any, target: Any, source: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        raw_memcpy(builder, *values, context.get_constant(types.intp, target.size), 1)

    return types.void(target, target), lower


@intrinsic
def bytes_of(typing: Any, record: Any) -> Any:
    """The address of a record's first field."""
    pointer = types.CPointer(types.uint8)
    return pointer(record), lambda c, builder, s, v: builder.bitcast(v[0], c.get_value_type(pointer))


def fill(record: np.ndarray, **fields: Any) -> np.ndarray:
    """Set some fields, and return the record. An array stands for its address, so the caller must keep it alive."""
    for name, value in fields.items():
        record[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
    return record
