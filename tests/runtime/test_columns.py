import pytest

from manystream.runtime.errors import InputError
from manystream.runtime.tables import column_index


@pytest.mark.parametrize(
    ("column", "header", "index"),
    [("b", ["a", " B", "c"], 1), ("3", ["a", "b", "c"], 2), ("1", ["0", "1", "2"], 1), ("1", None, 0)],
)
def test_a_heading_comes_before_a_number(column, header, index):
    assert column_index(column, header, 3, "my.csv") == index


@pytest.mark.parametrize(
    ("column", "header", "remedy"),
    [("0", None, "give a number from 1 to 2"), ("3", ["a", "b"], "give one of a, b, or a number from 1 to 2")],
)
def test_an_unknown_column_lists_the_choices(column, header, remedy):
    with pytest.raises(InputError, match=f"my.csv: has no column '{column}'; {remedy}"):
        column_index(column, header, 2, "my.csv")
