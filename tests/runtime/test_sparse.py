import numpy as np
import pytest
from scipy import sparse

from manystream.runtime.errors import DataError
from manystream.runtime.sparse import checked_csr

DENSE = np.array([[0, 1, 0, 2], [3, 0, 0, 4]])


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_a_sound_matrix_keeps_its_values(sparse_format):
    rows = checked_csr(sparse.csr_array(DENSE).asformat(sparse_format))
    assert (rows.format, rows.toarray().tolist()) == ("csr", DENSE.tolist())


@pytest.mark.parametrize(
    ("sparse_format", "attribute", "index", "value"),
    [
        ("csr", "indices", 1, 4),
        ("csr", "indices", 0, -1),
        ("csr", "indptr", 1, 9),
        ("csr", "indptr", 2, 0),
        ("csc", "indices", 0, 2),
        ("bsr", "indices", 0, 7),
        ("coo", "row", 0, 2),
        ("lil", "rows", 0, [1, 9]),
        ("lil", "rows", 0, [1]),
    ],
)
def test_a_wrong_index_is_refused(sparse_format, attribute, index, value):
    matrix = sparse.csr_array(DENSE).asformat(sparse_format)
    getattr(matrix, attribute)[index] = value
    with pytest.raises(DataError, match="indexes do not fit"):
        checked_csr(matrix)
