"""Operations on arrays, with one package for each operation.

A package declares its interface in `__init__.py`. Its `reference`, `cpu` and `gpu` modules implement that interface.
Matrices are row-major and contiguous, and their widths are multiples of `LANES`.
"""

from typing import Annotated, Any, TypeAlias

LANES = 16  # float32 numbers in a vector
DOUBLE_LANES = 8  # float64 numbers in a vector

# A NumPy array on the reference device and the CPU, and a PyTorch tensor on a GPU.
Array: TypeAlias = Any

# Contiguous arrays of one dtype. A CPU kernel receives each of them as a pointer to its first element.
Floats: TypeAlias = Annotated[Any, "float32"]
Doubles: TypeAlias = Annotated[Any, "float64"]
Ints: TypeAlias = Annotated[Any, "int32"]
Int64s: TypeAlias = Annotated[Any, "int64"]
Bytes: TypeAlias = Annotated[Any, "uint8"]
Halves: TypeAlias = Annotated[Any, "int16"]  # bfloat16, which is the upper half of a float32


def padded(size: int, lanes: int = LANES) -> int:
    """Return the smallest multiple of `lanes` that is at least `size`."""
    return -(-size // lanes) * lanes
