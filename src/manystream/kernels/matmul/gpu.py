"""Matrix products by cuBLAS, in the precision of the activations."""

import torch

from manystream.kernels import Array

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def pack(matrix: Array, precision: str, transpose: bool = False, reuse: Array = None) -> Array:
    # Activations already have this type and are used in place; only weights are copied.
    matrix = matrix.to(DTYPES[precision])
    return matrix.T if transpose else matrix


def multiply(left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
    if out.dtype == left.dtype and not accumulate:
        torch.mm(left, right, out=out)
    elif accumulate:
        out.add_(left @ right)
    else:
        out.copy_(left @ right)


def multiply_transposed(left: Array, right: Array, out: Array, accumulate: bool = False) -> None:
    multiply(left.T, right, out, accumulate)


def sum_columns(matrix: Array, out: Array, accumulate: bool = False) -> None:
    sums = matrix.sum(dim=0, dtype=torch.float32)
    if accumulate:
        out.add_(sums)
    else:
        out.copy_(sums)
