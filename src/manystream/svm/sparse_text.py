"""Parse lines that end in `index:value` pairs. LIBSVM writes both samples and support vectors in this way."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from manystream.kernels.sparse import starts_of
from manystream.kernels.strings.features import parse
from manystream.runtime.errors import InputError
from manystream.svm.features import LARGEST, Matrix, csr_from

_UNKNOWN_COLUMN = 2**62  # a column that no model has


class SparseLines(NamedTuple):
    """The lines of a file that are not blank."""

    prefixes: list[str]  # the text before each line's pairs: a label, or a support vector's coefficients
    x: Matrix  # a CSR array whose columns are the indexes as they were written
    line_numbers: np.ndarray


def require_finite(values: np.ndarray, line_of: Callable[[int], int], name: str) -> None:
    """Raise `InputError` for the first value that is NaN or too large. `line_of` maps a value's index to its line."""
    wrong = np.flatnonzero(~(np.abs(values) < LARGEST))
    if len(wrong):
        raise InputError(f"{name}, line {line_of(wrong[0])}: holds {values[wrong[0]]}; fill it in, or remove the line")


def parse_sparse_lines(blocks: Iterable[str], name: str, first_line: int = 1) -> SparseLines:
    """Parse blocks of whole lines from the file `name`. The first block starts at line number `first_line`."""
    prefixes: list[str] = []
    parts = []
    for block in blocks:
        text = block.encode()
        parsed = parse(text)
        if parsed.wrong >= 0:
            line = first_line + text.count(b"\n", 0, parsed.wrong)
            pair = text[parsed.wrong :].split(None, 1)[0].decode()
            raise InputError(f"{name}, line {line}: {pair[:40]!r} is not index:value, with a finite number; correct it")
        lengths = np.diff(parsed.starts)
        has_prefix = parsed.heads[:, 1] > parsed.heads[:, 0]
        rows = np.flatnonzero((lengths > 0) | has_prefix)
        prefixes += [text[start:end].decode().strip() for start, end in parsed.heads[rows].tolist()]
        parts.append((lengths[rows], parsed.ids, parsed.values, first_line + rows))
        first_line += len(lengths)
    lengths, ids, values, line_numbers = map(np.concatenate, zip(*parts, strict=True))
    x = csr_from(values, ids, starts_of(lengths), int(ids.max(initial=0)) + 1)

    def line_of(entry: int) -> int:
        return line_numbers[x.indptr.searchsorted(entry, "right") - 1]

    if not x.has_canonical_format:
        x.sort_indices()
        same_as_previous = np.flatnonzero(np.diff(x.indices) == 0) + 1
        repeats = np.setdiff1d(same_as_previous, x.indptr)  # a row's first entry repeats nothing
        if len(repeats):
            raise InputError(f"{name}, line {line_of(repeats[0])}: has index {x.indices[repeats[0]]} twice; keep one")
    require_finite(x.data, line_of, name)
    return SparseLines(prefixes, x, line_numbers)


def counting_from(x: Matrix, first_index: int) -> Matrix:
    """Return `x` with the index `first_index`, which is 0 or 1, as its column 0."""
    if first_index == 0 or x.indices.min(initial=1) > 0:
        return csr_from(x.data, x.indices - first_index, x.indptr, max(1, x.shape[1] - first_index))
    # The model counts from 1, so index 0 is a feature that it never saw. It still adds to distances.
    ids = np.where(x.indices > 0, x.indices.astype(np.int64) - 1, _UNKNOWN_COLUMN)
    return csr_from(x.data, ids, x.indptr.astype(np.int64), _UNKNOWN_COLUMN + 1).sorted_indices()
