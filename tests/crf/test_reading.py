import gzip
import re
import warnings

import numpy as np
import pytest
from tagging import CONLLU, TEMPLATE, as_dicts, attribute_text, columns_text, corpus, weights_of

from manystream import InputError, crf
from manystream.crf import transforms
from manystream.crf.data import files
from manystream.crf.transforms import Transform, function_of

DATA = corpus(40)
TEXT = columns_text(*DATA)


@pytest.fixture
def train(tmp_path):
    def on(content, name="data.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return crf.train(tmp_path / name, **{"max_iterations": 5} | options)

    return on


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT, {}),
        ("\ufeff" + TEXT.replace("\n", "\r\n"), {}),
        (TEXT.replace("\n", "\r"), {}),
        ("\n\n" + TEXT.replace("\n\n", "\n \t\n\n").rstrip(), {}),
        (TEXT.replace(" ", " \t ").replace("\n", " \n "), {}),
        (TEXT.replace(" ", "\t"), {"format": "tsv"}),
        (gzip.compress(TEXT.encode()), {"name": "data.gz"}),
        (TEXT.encode("gb18030"), {"encoding": "gb18030"}),
    ],
    ids=range(8),
)
def test_a_file_as_users_save_it_gives_the_model_of_python_lists(train, content, options):
    wanted = crf.train(DATA[0], labels=DATA[1], template=TEMPLATE, max_iterations=5)
    assert weights_of(train(content, template=TEMPLATE, **options).model) == weights_of(wanted.model)


def test_an_attribute_file_gives_the_model_of_dicts(train):
    weights = [1 + index % 3 for index in range(40)]
    text = "\n".join(
        f"@weight:{weight}\n" * (weight > 1) + lines
        for weight, lines in zip(weights, attribute_text(*DATA), strict=True)
    )
    wanted = crf.train(as_dicts(DATA[0]), labels=DATA[1], weights=weights, max_iterations=5)
    assert weights_of(train(text).model) == weights_of(wanted.model)


def test_escapes_and_repeats_in_attributes(train):
    model = train("a\\:b\tx\\\\:2\ty\\z\t\tw w\tw w\tv:\n:\tother\n", format="crfsuite").model
    weights = {name: weight for (name, previous, label), weight in weights_of(model).items() if label == "a:b"}
    assert model.labels == ["a:b", ":"]
    assert weights == pytest.approx(
        {"x\\": 2 * weights["v"], "y\\z": weights["v"], "w w": 2 * weights["v"], "v": weights["v"]}, rel=0.03
    )


@pytest.mark.parametrize("attributes", [False, True])
def test_a_file_of_many_blocks(train, tmp_path, monkeypatch, attributes):
    text = ("\n".join(attribute_text(*DATA)) + "\n" if attributes else TEXT) * 300
    whole = train(text).model
    whole.tag_file(tmp_path / "data.txt", tmp_path / "whole")
    monkeypatch.setattr(files, "_BLOCK_CHARACTERS", 1)
    monkeypatch.setattr(files, "_MOST_WORDS_KEPT", 1)
    assert weights_of(train(text).model) == weights_of(whole)
    whole.tag_file(tmp_path / "data.txt", tmp_path / "blocks")
    assert (tmp_path / "blocks").read_text() == (tmp_path / "whole").read_text()
    with pytest.raises(InputError, match=f"line {text.count(chr(10)) + 1}:"):
        train(text + "O\tx:nan\n")


ATTRIBUTES = "\n".join(attribute_text(*DATA))
TINY = "a D X\nb N Y\n"


@pytest.mark.parametrize(
    ("heading", "text"),
    [
        ("Wort Art Phrase\n", TEXT),
        ("My own corpus\n\n", TEXT),
        ("Title\n", ATTRIBUTES),
        ("# made today\n# by a script\n\nCorpus\n", ATTRIBUTES),
        ("Word POS Label\n", TINY),
    ],
    ids=range(5),
)
def test_a_heading_that_looks_like_a_token_is_left_out(train, tmp_path, heading, text):
    with warnings.catch_warnings(action="error"):
        clean = train(text).model
        wanted = clean.evaluate(tmp_path / "data.txt")
    with pytest.warns(UserWarning, match="line 1: left out as a heading"):
        assert weights_of(train(heading + text).model) == weights_of(clean)
    with pytest.warns(UserWarning, match="line 1: left out as a heading"):
        assert clean.evaluate(tmp_path / "data.txt") == wanted


def test_a_first_token_with_a_rare_label_is_kept(train, tmp_path):
    model = train("Oh U RARE\n" + TEXT + "Ah U SCARCE\n").model
    assert "RARE" in model.labels
    (tmp_path / "test.txt").write_text("Oh U RARE\n" + TEXT, "utf-8")
    assert model.evaluate(tmp_path / "test.txt").tokens == 1 + sum(map(len, DATA[1]))


def morphology(separator="\t"):
    words = [[(word, f"Length={len(word) % 3}|Tag={tag in 'NV'}") for word, tag in sequence] for sequence in DATA[0]]
    return "\n".join("".join(f"{word}{separator}{label}\n" for word, label in sequence) for sequence in words)


def test_labels_that_look_like_attributes_are_labels(train):
    assert weights_of(train(morphology()).model) == weights_of(train(morphology(" ")).model)
    tiny = "cat\tNumber=Sing\nsleeps\tTense=Pres\n"
    with pytest.raises(InputError, match="give --format columns if the label is the last field"):
        train(tiny)
    assert train(tiny, format="columns").model.labels == ["Number=Sing", "Tense=Pres"]


def test_a_file_is_not_read_backwards(train):
    text = "".join(f"{'XY'[n % 2]}\tword{n}\n" for n in range(30))
    with pytest.raises(InputError, match="as if the label came first"):
        train(text)
    assert train(text, format="crfsuite").model.labels == ["X", "Y"]
    with pytest.raises(InputError, match="give --format columns if the label is the last"):
        train("".join(f"cap={n % 2}\tw={n}\tnext={n + 1}\t{'XY'[n % 2]}\n" for n in range(30)))


def test_words_with_spaces_between_tabs(train):
    text = TEXT.replace(" ", "\t").replace("well-fed", "well fed")
    assert weights_of(train(text).model) == weights_of(train(text, format="tsv").model)


@pytest.mark.parametrize("comment", ["", "# generator = a parser\n"])
def test_conllu_is_known_by_its_lines(train, comment):
    text = comment + re.sub("(?m)^# sent_id.*\n", "", CONLLU)
    assert weights_of(train(text).model) == weights_of(train(CONLLU).model)


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_a_model_of_attributes_does_not_tag_columns(train, tmp_path, separator):
    model = train(ATTRIBUTES).model
    (tmp_path / "columns").write_text(TEXT.replace(" ", separator), "utf-8")
    with pytest.raises(InputError, match="holds none of the model's attributes"):
        model.tag_file(tmp_path / "columns", tmp_path / "out")
    assert len(list(model.predict_file(tmp_path / "columns", format="crfsuite"))) == 40


def test_a_sequence_past_the_limit(train, monkeypatch):
    monkeypatch.setattr(files, "_LONGEST_SEQUENCE", 300_000)
    with pytest.raises(InputError, match="a sequence has more than 300,000 characters"):
        train("a O\n" * 200_000)


def test_an_expression_that_backtracks_finishes_or_is_refused(monkeypatch):
    def train(ending):
        return crf.train([["a" * 60, "b"]], labels=[["X", "Y"]], template=[f'U0:%t[0,0,"{"a*" * 10}{ending}"]'])

    monkeypatch.setattr(transforms, "_SECONDS_TO_MATCH", 0.1)
    assert train("b").model.tag(["a" * 60, "aab"]) == ["X", "Y"]
    with pytest.raises(InputError, match=r"a\*a\*.* takes over 0.1 s"):
        train(r"\d")


def test_conllu_keeps_its_form(train, tmp_path):
    model = train(CONLLU, label_column="xpos", max_iterations=50).model
    assert model.tag(["do", "n't", "New York"]) == ["VB", "RB", "NNP"]
    (tmp_path / "blank.conllu").write_text(CONLLU.replace("\tRB\t", "\t_\t").replace("\tNNP\t", "\t_\t"))
    model.tag_file(tmp_path / "blank.conllu", tmp_path / "out")
    assert (tmp_path / "out").read_text() == CONLLU
    assert train(CONLLU).model.labels == ["AUX", "PART", "PROPN", "SYM"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a D O\nb O\nc N O\n", {}, "data.txt, line 2: the number of columns is 2 here and 3 elsewhere"),
        ("My corpus, version 2\n" + TEXT, {}, "line 1: the number of columns is 4"),
        ("a,D,O\nb,N,O\n", {}, "line 1: only one column"),
        ("", {}, "data.txt, line 1: holds no tokens"),
        ("\n \n", {"format": "crfsuite"}, "holds no tokens"),
        ("a O\n", {"template": ["U:%x[0,0]", "U:%x[0,1]"]}, "template, line 2: column 1 is the label's in .*data.txt"),
        ("a O\n", {"template": ["# note", "B:%x[0,7]"]}, "template, line 2: column 7 is missing"),
        ("a O\n", {"template": ["U:%x[0]"]}, "line 1: a malformed macro"),
        ("a O\n", {"template": ["U:%f[0,0,stem]"]}, "no function 'stem'"),
        ("a O\n", {"template": ['u:%t[0,0,"*a"]']}, "follows nothing"),
        ("a O\n", {"template": ["U:%x[5000,0]"]}, "row 5000 is too far"),
        ("a O\n", {"template": ["X:%x[0,0]"]}, "starts with U, B or"),
        ("a O\n", {"template": ["# nothing"]}, "has 0 templates"),
        ("O\ta=1\nO\tb=1\tc:NaN\n", {}, "line 2: an attribute has the value 'NaN'"),
        ("O\tw=http://x\n", {"format": "crfsuite"}, r"line 1: .* write \\: for a colon"),
        ("O\ta=1\n\n@weight:-1\nO\ta=1\n", {}, "line 3: not a weight"),
        (CONLLU.replace("\tadvmod", ""), {}, "line 4: a CoNLL-U line has"),
        ("".join(f"O word{n}\n" for n in range(3000)), {"format": "columns"}, "line 2049: more than 2,048 labels"),
        (b"a O\n\xff O\n", {}, "line 2: not valid utf-8"),
    ],
    ids=range(19),
)
def test_bad_files_are_named_with_their_line(train, content, options, message):
    with pytest.raises(InputError, match=message):
        train(content, **options)


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        ([[{"a": 1}, {"b": float("nan")}]], [["X", "Y"]], r"data\[0\]\[1\]: 'b' has the value nan"),
        ([np.array([[1.0, np.inf]])], [["X"]], r"data\[0\]\[0\]: '1' has the value inf"),
        ([[{"a": None}]], [["X"]], "'a' has the value None"),
        ([[{1: 1}]], [["X"]], "an attribute is named 1"),
        ([[["a\0b"]]], [["X"]], "NUL"),
        ([["a", "b"]], [["X"]], r"labels\[0\]: 1 label for 2 tokens"),
        ([["a"]], [[1]], r"labels\[0\]\[0\]: a label is 1"),
        ([["a"]], [], "1 sequence but 0 lists"),
        ([["a"]], None, "need their labels"),
        ([{"a": 1}], [["X"]], "not a sequence of tokens"),
        ([[]], [[]], "holds no tokens"),
    ],
)
def test_bad_objects_are_named_with_their_location(data, labels, message):
    with pytest.raises(InputError, match=message):
        crf.train(data, labels=labels)


@pytest.mark.parametrize(
    ("command", "argument", "word", "result"),
    [
        ("f", "shape", "McDonald's", "AaAa'a"),
        ("f", "suffix3", "ÉCOLE", "ole"),
        ("f", "prefix2", "北京大学", "北京"),
        ("X", "", "ÉCOLE", "École"),
        ("m", r"\u\l*", "aBcd", "B"),
        ("M", r".?.?$", "WORD", "rd"),
        ("t", r"^\d*$", "12a", "false"),
        ("t", r"a+\$", "a+$", "true"),
    ],
)
def test_transforms(command, argument, word, result):
    assert function_of(Transform(command, argument))(word) == result


def test_the_built_in_template_suits_words_or_characters():
    words = crf.train([["walked"], ["walking"]], labels=[["past"], ["present"]]).model
    assert words.tag_many([["Jumped"], ["singing"]]) == [["past"], ["present"]]
    assert any(name.endswith(":我/们") for name, _, _ in weights_of(crf.train(["我们好"], labels=["BES"]).model))
