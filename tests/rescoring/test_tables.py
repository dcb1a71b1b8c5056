import csv
import io

import pytest

from manystream import InputError
from manystream.rescoring import read_nbest

ROWS = [("u-1", 1, -1.5, '"Well," he said; 7'), ("u-1", 2, -2.0, ""), ("u-2", 1, -3.0, "2 b")]
HEADER = "id", "rank", "score", "text"


def printed(rows, separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def by_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        printed(ROWS, "\t"),
        printed(ROWS, " "),
        printed([ROWS[1], ROWS[0], ROWS[2]], "\t"),
        printed([(key, score, text) for key, _, score, text in ROWS], "\t"),
        "\ufeffLists of Monday\r\n\r\n" + printed([HEADER, *ROWS], "\t").replace("\n", "\r\n\r\n"),
        "Lists of Monday\n" + printed(ROWS, "\t"),
        printed([(key, float(rank), str(score).replace("-", "−"), text) for key, rank, score, text in ROWS], "\t"),
        printed([("utt", "n", "Total log prob", "hyp"), *ROWS], "\t"),
        by_csv(ROWS),
        by_csv([HEADER, *ROWS], delimiter="\t"),
        by_csv([HEADER, *ROWS], delimiter=" ", quoting=csv.QUOTE_NONNUMERIC),
        by_csv(
            [("Text", "", "Score", "Utt ID"), *((t, 0, str(s).replace(".", ","), k) for k, _, s, t in ROWS)],
            delimiter=";",
        ),
    ],
)
def test_every_table_gives_the_same_lists(tmp_path, text):
    (tmp_path / "lists").write_bytes(text.encode())
    lists = read_nbest(tmp_path / "lists")
    assert dict(lists) == {"u-1": [ROWS[0][3], ""], "u-2": ["2 b"]}
    assert [lists.scores(key) for key in lists] == [[-1.5, -2], [-3]]


@pytest.mark.parametrize(
    "text", ["u 1 2 go\nu 2 2 go\n", "u\t3 little pigs\nu\t3 little figs\n", "u 3.5 percent\nu 3.9 percent\n"]
)
def test_spoken_numbers_are_not_ranks_or_scores(tmp_path, text):
    (tmp_path / "lists").write_text(text)
    assert read_nbest(tmp_path / "lists")["u"] == [line[2:] for line in text.splitlines()]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("u-2", 1, -4, "c"), "line 4: line 3 has the same id and rank"),
        (("u-2", "x", -4, "c"), "line 4: the rank 'x' is not a whole number"),
        (("u-2", 2, "nan", "c"), "line 4: the score 'nan'"),
        (("u-2", 2, "(4.5)", "c"), "line 4: the score '.4.5.'"),
        (("Total", 4, -6.5, ""), "line 4: a total is not a hypothesis"),
        (("u-3", 4, -6.5, ""), "line 4: u-3 has no first choice"),
        (("u-2", 2), "line 4: the score ''"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (tmp_path / "lists").write_text(printed([*ROWS, row], "\t"))
    with pytest.raises(InputError, match=message):
        read_nbest(tmp_path / "lists")


def test_a_bad_first_row_is_not_taken_for_a_title(tmp_path):
    (tmp_path / "lists").write_text(printed([("u-1", 0, "lost", "a"), *ROWS], "\t"))
    with pytest.raises(InputError, match="line 1: the score 'lost'"):
        read_nbest(tmp_path / "lists")
