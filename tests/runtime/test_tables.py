import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manystream.runtime.errors import InputError
from manystream.runtime.tables import Table

NUMBERS = [[1758.2, -3.5], [950, 4], [12, 0.25]]


def table_of(text, *headings):
    return Table(enumerate(text.split("\n"), 1), "my.csv", lambda cell: cell.lower() in headings)


def numbers_of(text):
    """Return the header, the numbers and what was said."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = table_of(text)
        numbers = table.read(table.without_text(table.data_columns())).numbers
    return table.header, numbers.tolist(), " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1758.2,-3.5\n950,4\n12,.25",
        'x,y\n"1,758.2",−3.5\n950,4\n１２,2.5E-1',
        "x;y\n1.758,2;-3,5\n950;4\n12;0,25",
        "x;y\n1 758,2;-3,5\n950;4\n12;0,25",
        "x\ty\n1\u202f758,2\t-3,5\n950\t4\n12\t0,25",
        "x|y\n1'758.2|-3.5\n950|4\n12|0.25",
        "x  y\n1758,2 -3,5\n 950   4\n\n12 0,25",
        'sep=;\n"x"; "y"\n"1758.2";-3.5\n;\n950;4;;\n12;0.25',
        "Readings; May\nRows,3,a,b\n\nx,y\n1758.2,-3.5\n950,4\nx,y\n12,0.25",
        "```csv\n# made by hand; twice\nx,y\n1758.2,-3.5\n950,4\n12,0.25\n```",
    ],
)
def test_tables_as_users_save_them(text):
    assert numbers_of(text) == (["x", "y"], NUMBERS, "")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("x,y\nkW,°C\n1758.2,-3.5\n950,4\n12,0.25", "line 2 is taken for a row of units"),
        ("Meter,Meter\nx,y\n1758.2,-3.5\n950,4\n12,0.25", "line 1 is taken for a title"),
        ("id,x,y\n1,1758.2,-3.5\n2,950,4\n3,12,0.25\nTotal,2720.2,0.75\n,,", "line 5 is left out as a row of totals"),
        (
            'x,note,y\n1758.2,"at the\ndoor, 2,3",-3.5\n950,,4\n12,a; b,0.25',
            "as text, not numbers: column note",
        ),
        ("id,x,y\n1,1758.2,-3.5\nSubtotal,1,1\n2,950,4\n3,12,0.25\nMean,9,1", "line 3 is left out as a row of totals"),
        ("id,x,y\na,1758.2,-3.5\nb,950,4\nc,12,0.25\nTotal (3 rows),9,1", "line 5 is left out as a row of totals"),
        ("0,1\n1758.2,-3.5\n950.0,4.0\n12.0,0.25", "line 1 is taken for a header"),
    ],
)
def test_what_is_left_out_is_said(text, said):
    _, numbers, warning = numbers_of(text)
    assert numbers == NUMBERS
    assert said in warning


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ('id,steps\n1,"8,200"\n2,950\n3,"10,400"', [8200, 950, 10400]),
        ('id,x\n1,"8,200"\n2,"1,5"', [8.2, 1.5]),
        ('id,x\n1,"8,200"\n2,"12,34,567"', [8200, 1234567]),
        ("id;x\n1;8,200\n2;1,234", [8.2, 1.234]),
        ("1, 0, 255\n2, 0, 7", [1, 2]),
        ("2,5,benign,malignant\n" + "1,2,3,4,5,6,7,8,9\n" * 2, [1, 1]),
        ("x;y\n2.000;1,5\n3;2", [2000, 3]),
        ("id,x\n1,2.000\n2,3", [2, 3]),
        ("x\n1.758,2\n3,5", [1758.2, 3.5]),
        ("1 758,2\n2 000,5", [1758.2, 2000.5]),
        ("Readings\nx\n1\n2", [1, 2]),
        ("x\ty\n" + "1\t2\n" * 2100 + "2,5\t3", [1] * 2100 + [2.5]),
        ("x,y\nTrue,1\nFALSE,2", [1, 0]),
        ('"x" "y"\n"1" 5 6\n"2" 7 8', [5, 7]),
        ("0,1,2\n3,4,5\n6,7,8", [0, 3, 6]),
        ("total,1\nnone,2\ntotal,3", [1, 2, 3]),
        ("1st,1\ntotal loss,2\n2nd,3", [1, 2, 3]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_first_column_of_numbers(text, column):
    assert [row[0] for row in numbers_of(text)[1]] == column


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('id,x\n1,"8,215"\n2,"1,234"', "line 2: '8,215' may be 8215 or a fraction"),
        ("id;x\n1;8.200\n2;950", "line 2: '8.200' may be 8200 or a fraction"),
        ("x;y\n1,5;2\n2.5;3", "line 3, column 1: '2.5' has another decimal mark"),
        ("x\n1,5\n2,5", "may be one number or two"),
        ("1.758,2\n2.000,5", "may be one number or two"),
        ("x,y\n1,5,2,5\n3,5,4,5", "line 2: has 4 values, not 2"),
        ("1,,,\n1,2,3,4\n2,3,4,5", "line 1, column 2: '' is a missing value"),
        (",2,\n1,2,3\n2,3,4", "line 1, column 1: '' is a missing value"),
        ("-inf\n3\n5", "line 1, column 1: '-inf'"),
        ("NaN,,\n1,2,3\n2,3,4", "line 1, column 1: 'NaN' is a missing value"),
        ("x,y\nn/a,NaN\n1,2\n3,4", "line 2, column 1: 'n/a' is a missing value"),
        ("x,y\nsome,more\n1,2\n3,4", "line 2, column 1: 'some' is not a number"),
        ("x,y\n1,$5\n2,$6", "line 2, column 2: '.5' is not a number"),
        ("x,y\n1,2\n3,1e999", "line 3, column 2: '1e999' is too large"),
        ('x,y\n1,"a\n2,b\n3,c', "line 2: a quoted cell never ends"),
        ('x,y\n1,"a\n2,b\n3,"c', "line 2: .*check the quotes"),
    ],
)
def test_doubt_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        numbers_of(text)


@pytest.mark.parametrize(
    ("text", "header", "rows"),
    [
        ("start,end,label\n0.5,2.25,speech; loud", "start end label", ["0.5/2.25/speech; loud"]),
        ("0.5,2.25,speech; loud", None, ["0.5/2.25/speech; loud"]),
        ("0.2 0.6 hi\n1.0 2.5 how are you, Al", None, ["0.2/0.6/hi", "1.0/2.5/how/are/you,/Al"]),
        ("0:02 0:06 hi\n0:10 0:25 how are you", None, ["0:02/0:06/hi", "0:10/0:25/how/are/you"]),
        ("start end label\n0 1 how are you doing today", "start end label", ["0/1/how/are/you/doing/today"]),
        ("labels\tstart\tstop\nnoEnergy\t0\t1\nmale\t1\t2", "labels start stop", ["noEnergy/0/1", "male/1/2"]),
        ("5 May 2020 10:00;Berlin;1,5", None, ["5 May 2020 10:00/Berlin/1,5"]),
        ("Weather\n\nword\nrain\nsun", "word", ["rain", "sun"]),
        ("word\nlight rain\nheavy rain", "word", ["light rain", "heavy rain"]),
        ("the\nword\nis", None, ["the", "word", "is"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*a title")
def test_rows_of_text(text, header, rows):
    table = table_of(text, "word")
    assert table.header == (header and header.split())
    assert ["/".join(cells) for _, cells in table.rows()] == rows


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"quoting": csv.QUOTE_ALL}])
def test_what_pandas_writes(index, options):
    values = np.random.default_rng(0).normal(size=(12, 5))
    assert numbers_of(pd.DataFrame(values).to_csv(index=index, **options))[1] == values.tolist()


@settings(max_examples=40, deadline=None)
@given(st.lists(st.text('ab ,;"\t\n|', max_size=8).map(str.strip), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_that_the_csv_module_writes_comes_back(notes, separator):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerows([["x", "note", "y"], *([row, note, 0.5] for row, note in enumerate(notes))])
    columns = table_of(file.getvalue()).read([0], [1])
    assert (columns.numbers[:, 0].tolist(), columns.texts) == (list(range(len(notes))), [notes])
