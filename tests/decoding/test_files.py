import gzip
import json

import numpy as np
import pytest
from support import assert_one_error, results, run

from manystream import InputError, lm, rescoring
from manystream.decoding.alphabet import Alphabet, read_labels
from manystream.decoding.hotwords import read_phrases
from manystream.decoding.posteriors import Archive

LABELS = ["<pad>", "|", "a", "b", "1"]
LISTED = "\n".join(LABELS) + "\n"
NUMBERED = "".join(f"{label} {number}\n" for number, label in enumerate(LABELS))


@pytest.mark.parametrize(
    "text",
    [
        LISTED,
        "\ufeff" + LISTED.replace("\n", "\r\n") + "\r\n\r\n",
        LISTED.replace("\n", "  \n"),
        NUMBERED,
        "\n".join(NUMBERED.replace(" ", "\t").splitlines()[::-1]),
        json.dumps(LABELS, indent=1),
        json.dumps({label: LABELS.index(label) for label in sorted(LABELS)}),
        json.dumps({"labels": LABELS, "is_bpe": False}),
    ],
)
def test_labels_as_toolkits_write_them(text, tmp_path):
    (path := tmp_path / "labels.gz").write_bytes(gzip.compress(text.encode()))
    assert read_labels(path) == LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [("a 0\nb 2\n", "ids are not"), ("My labels\na\n", "is no label"), ('["a", 1]', "holds no labels")],
)
def test_unclear_labels_are_refused(text, message, tmp_path):
    (path := tmp_path / "labels").write_text(text)
    with pytest.raises(InputError, match=message):
        read_labels(path)


@pytest.mark.parametrize(
    ("labels", "blank"),
    [(["a", "<PAD>"], 1), (["_", "a"], 0), (["a", "-", "b"], 3), (["<pad>", "<blk>", "a"], 1), ([" ", "a"], 2)],
)
def test_the_blank_is_found_by_name_or_comes_last(labels, blank):
    assert Alphabet(labels).blank == blank


def test_hot_words_as_people_list_them(tmp_path):
    (path := tmp_path / "words").write_bytes(
        '\ufeffPyTorch, "New  York";北京，上海\r\n\r\nKenLM :2.5\nZoë\t3\n'.encode()
    )
    assert read_phrases(path) == ["PyTorch", "New York", "北京", "上海", "KenLM", "Zoë"]
    with pytest.raises(InputError, match="--text"):
        read_phrases(["word " * 100])


def heard(text):
    """The recogniser leans to "a" wherever "b" is said."""
    rows = np.eye(5)[[index for letter in text for index in (" ab".index(letter) + 1, 0)]]
    return rows + rows[:, [3]] * [0, 0, 0.6, -0.6, 0]


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = {"One": "ab ba", "two": "ba"}
    np.savez_compressed("heard.npz", **{key: heard(text) for key, text in said.items()})
    (tmp_path / "labels").write_text(LISTED)
    rescoring.write_transcripts("said", said)
    lm.estimate_ngram(["ab ba", "ba", "ab"] * 5, "model", binary=True)
    common = "decode", "heard.npz", "--labels", "labels", "--ngram", "model"
    found = results(*common, "--ref", "said", "--nbest", 2, "--lm-scale", 0.5, "-o", "lists.jsonl")
    assert (found["error_rate_without_model"], found["error_rate"], found["weights"]["lm_scale"]) == (1, 0, 0.5)
    assert rescoring.read_nbest("lists.jsonl").best() == said
    assert_one_error(run(*common, "-o", "labels"), "labels")
    np.savez("heard.npz", fine=heard("a"), bad=heard("a") * np.nan)
    assert_one_error(run(*common, "-o", "out"), "heard.npz: bad: frame 0 holds NaN")
    assert not (tmp_path / "out").exists()


def test_archives_hold_only_numbers(tmp_path):
    np.save(tmp_path / "one.npy", heard("ab"))
    assert list(Archive(tmp_path)) == list(Archive(tmp_path / "one.npy")) == ["one"]
    np.savez(path := tmp_path / "all.npz", one=np.array([print], object))
    with pytest.raises(InputError, match="pickled"):
        Archive(path)["one"]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="not a whole"):
        Archive(path)
