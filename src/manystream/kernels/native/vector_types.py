"""Numba's types for 16 floats or 8 doubles in registers. LLVM maps each to one AVX-512, two AVX2 or four NEON vectors.

This module imports Numba, so others reach it through `compiler.vector_types`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from manystream.kernels import DOUBLE_LANES, LANES


class VectorType(types.Type):
    """The Numba type of a vector. `element` is the Numba type of one lane."""

    def __init__(self, element: types.Float, llvm_type: ir.VectorType) -> None:
        super().__init__(name=f"{element}x{llvm_type.count}")
        self.element = element
        self.llvm_type = llvm_type
        self.lane_count = llvm_type.count


FLOATS = VectorType(types.float32, ir.VectorType(ir.FloatType(), LANES))
DOUBLES = VectorType(types.float64, ir.VectorType(ir.DoubleType(), DOUBLE_LANES))


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba to keep a vector as one LLVM value."""

    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


def loaded_by(pointer: types.CPointer) -> VectorType:
    """Return the type of the vectors that a pointer loads."""
    return DOUBLES if pointer.dtype == types.float64 else FLOATS


def common_to(*operand_types: types.Type) -> VectorType:
    """Return the type of the vectors in an operation on vectors and numbers of these types."""
    return DOUBLES if DOUBLES in operand_types else FLOATS
