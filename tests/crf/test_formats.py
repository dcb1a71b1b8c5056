"""Other programs' models. CRF++ 0.59 and Wapiti 1.5.0 made those in `stored`, and the labels beside them."""

import gzip
import lzma
import re
from pathlib import Path

import numpy as np
import pycrfsuite
import pytest
from support import DATA, needs_data
from tagging import EDGE_TEMPLATE, TEMPLATE, as_dicts, assert_same_output, corpus, expand, weights_of

from manystream import InputError, OptionError, crf
from manystream.crf.formats import cqdb
from manystream.kernels.strings.lexicon import Lexicon

STORED = Path(__file__).with_name("stored")
TRAIN, TEST = corpus(80), corpus(30, seed=1)


def rows_in(name):
    blocks = (STORED / name).read_text("utf-8").strip().split("\n\n")
    return [[line.split() for line in block.splitlines() if not line.startswith("# 0 ")] for block in blocks]


@pytest.fixture
def tagged(tmp_path):
    def output(model, data, **options):
        crf.load(model).tag_file(data, tmp_path / "tagged", **options)
        return (tmp_path / "tagged").read_text("utf-8")

    return output


@pytest.mark.parametrize("name", ["crfpp.model", "crfpp.model.txt"])
def test_crfpp_models_give_crf_tests_output(tagged, name):
    for wanted, options in (("crfpp.v2", {"all_marginals": True}), ("crfpp.n3", {"marginals": True, "nbest": 3})):
        assert_same_output(tagged(STORED / name, STORED / "test.txt", **options), (STORED / wanted).read_text("utf-8"))


@needs_data
@pytest.mark.parametrize("name", ["crfpp.model.xz", "crfpp.model.txt.xz"])
def test_a_crfpp_model_of_real_text(tagged, name):
    folder = DATA / "crf-models"
    for wanted, options in (("crfpp.v1", {"marginals": True}), ("crfpp.n3", {"nbest": 3})):
        assert_same_output(tagged(folder / name, folder / "test.txt", **options), (folder / wanted).read_text())


def test_a_crfpp_text_model_is_written_as_crfpp_lays_it_out(tmp_path):
    crf.load(STORED / "crfpp.model").save(tmp_path / "text", "crf++-text")
    ours, theirs = (path.read_text("utf-8").split("\n\n") for path in (tmp_path / "text", STORED / "crfpp.model.txt"))
    assert ours[:3] == theirs[:3]
    assert re.sub(r"(?m)^\d+ ", "", ours[3]) == re.sub(r"(?m)^\d+ ", "", theirs[3])
    np.testing.assert_allclose(*(np.sort(np.array(blocks[4].split(), float)) for blocks in (ours, theirs)), atol=1e-6)


@pytest.mark.parametrize("format", ["manystream", "crf++", "crf++-text"])
@pytest.mark.parametrize("options", [{}, {"layout": "seen"}, {"l1": 1}])
def test_every_weight_comes_back(tmp_path, format, options):
    model = crf.train(TRAIN[0], labels=TRAIN[1], template=EDGE_TEMPLATE, **options).model
    model.save(tmp_path / "model", format)
    assert weights_of(crf.load(tmp_path / "model")) == pytest.approx(weights_of(model))


@pytest.mark.parametrize("name", ["wapiti", "wapiti-observations"])
def test_wapiti_models_give_its_labels(name):
    rows = rows_in(f"{name}.labels")
    actual = crf.load(STORED / f"{name}.model").tag_many([[tuple(row[:-1]) for row in sentence] for sentence in rows])
    assert actual == [[row[-1] for row in sentence] for sentence in rows]


def test_a_wapiti_model_gives_its_marginals():
    model = crf.load(STORED / "wapiti.model")
    for rows in rows_in("wapiti.marginals"):
        marginals = model.marginals([tuple(row[:2]) for row in rows])
        assert [model.labels[best] for best in marginals.argmax(axis=1)] == [row[3] for row in rows]
        np.testing.assert_allclose(marginals.max(axis=1), [float(row[4].split("/")[1]) for row in rows], atol=1e-5)


def test_wapitis_patterns_make_its_observations():
    ours = crf.train(STORED / "train.txt", template=STORED / "patterns", max_iterations=3).model
    listed = (STORED / "wapiti.model").read_bytes().split(b"#qrk#")[2]
    theirs = {name.decode(errors="surrogateescape") for name in re.findall(rb"(?m)^\d+:(.*),$", listed)}
    assert {name for name, _, _ in weights_of(ours)} == theirs


def assert_as_in_python_crfsuite(model, sequences, path, items):
    peer = pycrfsuite.Tagger()
    with peer.open(str(path)):
        for sequence, attributes in zip(sequences, items, strict=True):
            assert model.tag(sequence) == peer.tag(attributes)
            marginals = [[peer.marginal(label, t) for label in model.labels] for t in range(len(attributes))]
            np.testing.assert_allclose(model.marginals(sequence), marginals, atol=1e-5)


@pytest.mark.parametrize("params", [{}, {"c1": 0.5}, {"c1": 1e6}, {"feature.possible_states": True}])
def test_python_crfsuites_models(tmp_path, params):
    peer = pycrfsuite.Trainer(params=params, verbose=False)
    for sequence, labels in zip(as_dicts(TRAIN[0]), TRAIN[1], strict=True):
        peer.append(sequence, labels)
    peer.train(str(tmp_path / "theirs"))
    model = crf.load(tmp_path / "theirs")
    assert_as_in_python_crfsuite(model, as_dicts(TEST[0]), tmp_path / "theirs", as_dicts(TEST[0]))


@pytest.mark.parametrize("options", [{}, {"layout": "all"}, {"l1": 0.5}])
@pytest.mark.parametrize("template", [None, TEMPLATE])
def test_exported_models_work_in_python_crfsuite(tmp_path, template, options):
    train, test = (part[0] if template else as_dicts(part[0]) for part in (TRAIN, TEST))
    model = crf.train(train, labels=TRAIN[1], template=template, **options).model
    model.save(tmp_path / "ours", "crfsuite")
    items = (
        [[[expand(line, s, t) for line in template[:-1]] for t in range(len(s))] for s in test] if template else test
    )
    assert_as_in_python_crfsuite(model, test, tmp_path / "ours", items)


def test_python_crfsuite_finds_each_of_many_attributes(tmp_path):
    data = [[["é" * (n % 20) + str(n)]] for n in range(3000)]
    labels = [["XY"[n % 2]] for n in range(3000)]
    crf.train(data, labels=labels).model.save(tmp_path / "model", "crfsuite")
    peer = pycrfsuite.Tagger()
    with peer.open(str(tmp_path / "model")):
        assert all(peer.tag(x) == y and peer.probability(y) > 0.55 for x, y in zip(data, labels, strict=True))
    assert cqdb.hashes(Lexicon.of([b"a", b"U05:_B-1/Confidence"])).tolist() == [0x42B17671, 0x2D500AEB]


@pytest.mark.parametrize(
    ("template", "format", "message"),
    [(EDGE_TEMPLATE, "crfsuite", "depend on the input"), (None, "crf++", "knows only U and B templates")],
)
def test_a_model_that_a_format_cannot_hold(tmp_path, template, format, message):
    with pytest.raises(OptionError, match=message):
        crf.train(TRAIN[0], labels=TRAIN[1], template=template, max_iterations=1).model.save(tmp_path / "model", format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "ending"), [("crfpp.model.txt", b" \r"), ("wapiti.model", b"\r\n")])
def test_text_models_as_users_save_them(tmp_path, name, ending):
    raw = (STORED / name).read_bytes()
    for file, content in {
        "windows": b"\xef\xbb\xbf" + raw.replace(b"\n", ending),
        "model.gz": gzip.compress(raw),
        "model.xz": lzma.compress(raw),
    }.items():
        (tmp_path / file).write_bytes(content)
        assert weights_of(crf.load(tmp_path / file)) == weights_of(crf.load(STORED / name))


def test_a_model_in_another_encoding(tmp_path):
    (tmp_path / "model").write_bytes((STORED / "crfpp.model.txt").read_text("utf-8").encode("shift_jis"))
    assert weights_of(crf.load(tmp_path / "model", encoding="shift_jis")) == weights_of(
        crf.load(STORED / "crfpp.model.txt")
    )
    with pytest.raises(InputError, match="--model-encoding gb18030"):
        crf.load(tmp_path / "model")


@pytest.mark.parametrize("name", ["crfpp.model", "crfpp.model.txt", "wapiti.model", "version-1.model", "crfsuite"])
def test_a_cut_model_is_refused(tmp_path, name):
    path = tmp_path / "model"
    crf.train(as_dicts(TRAIN[0]), labels=TRAIN[1], max_iterations=3).model.save(path, "crfsuite")
    raw = (path if name == "crfsuite" else STORED / name).read_bytes()
    for length in (0, 5, 40, len(raw) // 2, len(raw) - 30):
        path.write_bytes(raw[:length])
        with pytest.raises(InputError, match=re.escape(str(path))):
            crf.load(path)


def test_a_crfpp_text_model_that_is_cut_in_its_last_weight_is_refused(tmp_path):
    raw = (STORED / "crfpp.model.txt").read_bytes()
    (path := tmp_path / "model").write_bytes(raw.rstrip())
    assert weights_of(crf.load(path)) == weights_of(crf.load(STORED / "crfpp.model.txt"))
    path.write_bytes(raw[:-17])
    with pytest.raises(InputError, match="ends inside a line"):
        crf.load(path)


def test_files_of_version_1_open_whole(tmp_path, tagged):
    model = crf.load(STORED / "version-1.model")
    assert len(weights_of(model)) == 130
    actual = tagged(STORED / "version-1.model", STORED / "test.txt", marginals=True)
    assert_same_output(actual, (STORED / "version-1.tagged").read_text("utf-8"))
    (tmp_path / "model.checkpoint").write_bytes((STORED / "version-1.checkpoint").read_bytes())
    options = {"template": STORED / "template", "layout": "seen", "memories": 1, "tolerance": 1e-6}
    resumed = crf.train(STORED / "train.txt", tmp_path / "model", resume=True, **options)
    assert ["seconds" in row for row in resumed.history[:4]] == [False, False, False, True]
    assert weights_of(resumed.model) == pytest.approx(weights_of(model), abs=0.01)
