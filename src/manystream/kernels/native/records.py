"""Records that live in memory, so that kernels can change their fields.

Such a record is a row of a structured NumPy array, and a kernel reaches it by the array's address. Arguments that a
kernel only reads are simpler to pass as a NamedTuple, which `signature` describes.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from manystream.kernels.native.compiler import NumbaType, internals, intrinsic, numba, types
from manystream.kernels.native.vector import Builder, Values

Record = Any


def layout(*first_fields: tuple[str, str], **names_by_dtype: str) -> np.dtype:
    """Return a record's dtype. Each keyword is a NumPy type, and its value names the fields of that type.

    For example, layout(int32="start stop", float32="score") has three fields. `first_fields` are pairs of a name and
    a type, which come before the others.
    """
    fields = list(first_fields)
    for dtype, names in names_by_dtype.items():
        fields += [(name, dtype) for name in names.split()]
    return np.dtype(fields, align=True)


def reader_of(dtype: np.dtype) -> Any:
    """Return a kernel function that takes an array's address and an index, and returns that record without copying."""

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        address, index = values
        offset = builder.mul(index, index.type(dtype.itemsize))
        return builder.inttoptr(builder.add(address, offset), context.get_value_type(signature.return_type))

    def read_record(typing: Any, address: NumbaType, index: NumbaType) -> Any:
        return numba.from_dtype(dtype)(types.int64, types.int64), lower

    return intrinsic(read_record)


@intrinsic
def copy_record(typing: Any, target: NumbaType, source: NumbaType) -> Any:
    """Copy every field of `source` to `target`, inside a kernel."""
    size = target.size

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> None:
        target, source = values
        internals.raw_memcpy(builder, target, source, context.get_constant(types.intp, size), 1)

    return types.void(target, target), lower


@intrinsic
def bytes_of(typing: Any, record: NumbaType) -> Any:
    """Return a pointer to the first byte of a record, inside a kernel."""
    pointer_type = types.CPointer(types.uint8)

    def lower(context: Any, builder: Builder, signature: Any, values: Values) -> ir.Value:
        return builder.bitcast(values[0], context.get_value_type(pointer_type))

    return pointer_type(record), lower


def fill(record: np.ndarray, **fields: Any) -> np.ndarray:
    """Set some fields, and return the record. An array stands for its address, so the caller must keep it alive."""
    for name, value in fields.items():
        record[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
    return record
