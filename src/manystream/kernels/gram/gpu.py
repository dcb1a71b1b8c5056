"""The kernel matrix on a GPU.

cuBLAS multiplies the dense parts. A program for each row then adds the products of the sparse parts, which it finds in
an inverted index: for each feature, the list of the points that have it.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from manystream.kernels import Array
from manystream.kernels.gram import POLYNOMIAL, RBF, SIGMOID, Function, Points, Sums, float_points

_BLOCK = 128
_TERMS = 32  # of a sum of rows, which are loaded together


class _InvertedIndex(NamedTuple):
    """The sparse entries of all points, sorted by feature."""

    features: Array
    points: Array
    entry_values: Array


class _Matches(NamedTuple):
    """The left points' sparse entries. For each, the right points' index has the same feature from `firsts` on."""

    starts: Array  # [left point + 1]: where each point's entries start
    entry_values: Array
    firsts: Array
    ends: Array


@triton.jit
def _add_sparse(
    rows: tl.tensor,
    matches: _Matches,
    index: _InvertedIndex,
    column_of_point: tl.tensor,
    dots: tl.tensor,
    height: tl.tensor,
    point_count: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    batch_columns = column_of_point + row // height * point_count
    point = tl.load(rows + row)
    entry = tl.load(matches.starts + point)
    entries_end = tl.load(matches.starts + point + 1)
    while entry < entries_end:
        first = tl.load(matches.firsts + entry)
        end = tl.load(matches.ends + entry)
        value = tl.load(matches.entry_values + entry)
        while first < end:
            positions = first + tl.arange(0, BLOCK)
            is_inside = positions < end
            right_points = tl.load(index.points + positions, mask=is_inside, other=0)
            right_values = tl.load(index.entry_values + positions, mask=is_inside, other=0)
            columns = tl.load(batch_columns + right_points, mask=is_inside, other=-1)
            products = (value * right_values).to(dots.dtype.element_ty)
            tl.atomic_add(dots + row * width + columns, products, mask=columns >= 0, sem="relaxed")
            first += BLOCK
        entry += 1


@triton.jit
def _add_rows(
    rows: tl.tensor, sums: Sums, target: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr, TERMS: tl.constexpr
) -> None:
    blocks = (width + BLOCK - 1) // BLOCK
    sum_index = tl.program_id(0) // blocks
    columns = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    is_column = columns < width
    first = tl.load(sums.starts + sum_index)
    end = tl.load(sums.starts + sum_index + 1)
    total = tl.zeros((TERMS, BLOCK), tl.float64)
    while first < end:
        terms = first + tl.arange(0, TERMS)
        is_term = terms < end
        slots = tl.load(sums.slots + terms, mask=is_term, other=0).to(tl.int64)
        weights = tl.load(sums.weights + terms, mask=is_term, other=0)
        tile = tl.load(
            rows + slots[:, None] * width + columns[None, :], mask=is_term[:, None] & is_column[None, :], other=0
        )
        total += weights[:, None] * tile.to(tl.float64)
        first += TERMS
    out = target + tl.load(sums.offsets + sum_index) + columns
    tl.store(out, tl.load(out, mask=is_column) + tl.sum(total, 0), mask=is_column)


def prepare(dense: np.ndarray, sparse: Any, precision: str) -> Points:
    """Return points whose `extra` is their inverted index."""
    points = float_points(dense, sparse, float if precision == "fp64" else np.float32)
    order = points.ids.argsort(kind="stable")
    point_of_entry = np.arange(len(dense) + 1).repeat(np.diff(points.starts))
    return points._replace(extra=_InvertedIndex(points.ids[order], point_of_entry[order], points.values[order]))


def _add_sparse_dots(left: Points, rows: Array, right: Points, columns: Array, dots: Array) -> None:
    index = right.extra
    batches, height, width = dots.shape
    point_count = len(right.norms)
    column_of_point = columns.new_full((batches, point_count), -1)
    column_of_point.scatter_(1, columns.long(), torch.arange(width).to(columns).expand_as(columns))
    firsts = torch.searchsorted(index.features, left.ids)
    ends = torch.searchsorted(index.features, left.ids, right=True)
    matches = _Matches(left.starts, left.values, firsts, ends)
    _add_sparse[(rows.numel(),)](rows, matches, index, column_of_point, dots, height, point_count, width, BLOCK=_BLOCK)


def fill(
    left: Points, rows: Array, right: Points, columns: Array, function: Function, out: Array, slots: Array
) -> None:
    dots = torch.bmm(left.dense[rows], right.dense[columns].mT)
    if len(left.ids) and len(right.ids):
        _add_sparse_dots(left, rows, right, columns, dots)
    if function.kind == RBF:
        dots.mul_(2).sub_(left.norms[rows][..., None].to(dots)).sub_(right.norms[columns][:, None].to(dots))
        dots.clamp_(max=0).mul_(function.gamma).exp_()
    elif function.kind == POLYNOMIAL:
        dots.mul_(function.gamma).add_(function.coef0).pow_(function.degree)
    elif function.kind == SIGMOID:
        dots.mul_(function.gamma).add_(function.coef0).tanh_()
    out[slice(rows.numel()) if slots is None else slots] = dots.flatten(0, 1)


def add_rows(rows: Array, sums: Sums, target: Array) -> None:
    width = rows.shape[1]
    programs = len(sums.offsets) * triton.cdiv(width, _BLOCK)
    _add_rows[(programs,)](rows, sums, target, width, BLOCK=_BLOCK, TERMS=_TERMS)
