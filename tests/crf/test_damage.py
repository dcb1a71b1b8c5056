"""Every kind of file that the CRF parses, cut and altered."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from damage import assert_survives_damage
from tagging import CONLLU, as_dicts, attribute_text, corpus

from manystream import DeviceError, InputError, crf
from manystream.compat import crfpp
from manystream.kernels.strings import trie
from manystream.runtime.modelfile import ModelFile

STORED = Path(__file__).with_name("stored")
WORDS, LABELS = corpus(8)


def use_model(path):
    model = crf.load(path, threads=1)
    sequence = WORDS[1] if model._parameters.templates else as_dicts(WORDS)[1]
    assert set(model.tag(sequence)) <= set(model.labels)
    np.testing.assert_allclose(model.marginals(sequence).sum(axis=1), 1, atol=1e-3)
    model.strongest(3)
    model.save(path.with_name("again"))
    assert crf.load(path.with_name("again")).labels == model.labels


@pytest.mark.parametrize(
    "name", ["crfpp.model", "crfpp.model.txt", "wapiti.model", "wapiti-observations.model", "version-1.model"]
)
def test_damaged_models(tmp_path, name):
    assert_survives_damage(Path(shutil.copy(STORED / name, tmp_path)), use_model)


def test_damaged_crfsuite_models(tmp_path):
    crf.train(as_dicts(WORDS), labels=LABELS, max_iterations=2).model.save(tmp_path / "model.crfsuite", "crfsuite")
    assert_survives_damage(tmp_path / "model.crfsuite", use_model)


def change_contents(path, rng):
    """Change one array or header entry, and leave a file that is well formed."""
    file = ModelFile.load(path, {"crf": 99})
    name = rng.choice([*sorted(file.arrays), "labels", "templates", "label_column", "summary"])
    if name in file.arrays:
        array = file.arrays[name]
        altered = array.astype(float if rng.random() < 0.3 else array.dtype)
        if len(altered):
            altered[rng.randrange(len(altered))] = np.array(rng.choice([-1, 0, 1, 2**31, 2**62])).astype(altered.dtype)
        not_numbers = np.where(np.arange(len(array)) == 1, np.nan, array)
        file.arrays[name] = rng.choice([altered, altered, not_numbers, array[:-1], array[:0], array[None], array[::-1]])
    else:
        odd = [None, 3, "ab", [], [1], ["\ud800", *"bcde"], {"lines": [1], "dialect": "crf++"}]
        odd += [{"lines": [line], "dialect": dialect} for line in ("U\0", "", "B") for dialect in ("wapiti", "other")]
        file.header[name] = rng.choice(odd)
    file.save(path)


def test_our_models_with_wrong_contents(tmp_path):
    path = Path(shutil.copy(STORED / "version-1.model", tmp_path / "contents.model"))
    assert_survives_damage(path, use_model, change_contents)


DATA = {
    "columns.txt": (STORED / "test.txt").read_text("utf-8"),
    "treebank.txt": CONLLU,
    "attributes.txt": "@weight:2\n" + "\n".join(attribute_text(WORDS, LABELS)),
}


@pytest.mark.parametrize("name", DATA)
def test_damaged_data(tmp_path, name):
    def use(path):
        model = crf.train(path, max_iterations=1, threads=1).model
        for tagger in (model, whole):
            tagger.tag_file(path, tmp_path / "tagged")
            assert 0 <= tagger.evaluate(path).accuracy <= 1

    (tmp_path / name).write_text(DATA[name], "utf-8")
    whole = crf.train(tmp_path / name, max_iterations=1, threads=1).model
    assert_survives_damage(tmp_path / name, use)


def test_damaged_input_to_crf_test(tmp_path):
    def use(path):
        crfpp.test(["-m", str(STORED / "crfpp.model"), "-o", str(tmp_path / "tagged"), str(path)])
        words = path.read_bytes().replace("\ufeff".encode(), b"").split()
        tagged = [word for line in (tmp_path / "tagged").read_bytes().splitlines() for word in line.split()[:-1]]
        assert tagged == words

    assert_survives_damage(Path(shutil.copy(STORED / "test.txt", tmp_path)), use)


@pytest.mark.parametrize("name", ["template", "patterns"])
def test_damaged_templates(tmp_path, name):
    def use(path):
        model = crf.train(WORDS, labels=LABELS, template=path, max_iterations=1, threads=1).model
        assert model.tag(WORDS[0]) == model.tag_many(WORDS[:1])[0]

    assert_survives_damage(Path(shutil.copy(STORED / name, tmp_path)), use)


def test_damaged_weights(tmp_path):
    def use(path):
        assert np.isfinite(crf.train(WORDS, labels=LABELS, weights=path, max_iterations=1, threads=1).objective)

    (tmp_path / "weights.txt").write_text("1\n0.5\n" * 4)
    assert_survives_damage(tmp_path / "weights.txt", use)


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("crfpp.model.txt", rb"\n0 U", b"\n-5 U"),
        ("crfpp.model.txt", rb"\n0 U", b"\n5 U"),
        ("wapiti.model", rb"#mdl#2#\d+", b"#mdl#2#9"),
    ],
)
def test_a_model_whose_numbers_point_to_the_wrong_weights(tmp_path, name, pattern, replacement):
    (tmp_path / name).write_bytes(re.sub(pattern, replacement, (STORED / name).read_bytes(), count=1))
    with pytest.raises(InputError, match="weights"):
        crf.load(tmp_path / name)


def test_a_small_model_that_asks_for_terabytes(tmp_path):
    labels, edges = 2000, 100_000
    lines = [f"#mdl#2#{edges}", "#rdr#1/1/0", "1:b,", f"#qrk#{labels}", *(f"4:{n:04}," for n in range(labels))]
    lines += [f"#qrk#{edges}", *(f"7:b{n:06}," for n in range(edges))]
    lines += [f"{n * labels**2}=0x1p+0" for n in range(edges)]
    (tmp_path / "model").write_text("\n".join(lines) + "\n")
    with pytest.raises(DeviceError, match=r"need 1600\.0 GB"):
        crf.load(tmp_path / "model")


def test_a_trie_that_spells_out_the_square_of_its_size():
    """Each node has a leaf and one child, so there is a key of every length."""
    nodes = np.arange(1, 8000, 2)
    cells = np.zeros((8002, 2), np.int32)
    cells[0, 0] = 1
    cells[nodes + 1] = np.stack([nodes + 2, nodes], axis=1)
    cells[nodes[1:]] = np.stack([-nodes[1:], nodes[1:]], axis=1)
    assert len(trie.entries(cells[:101] * (np.arange(101) < 100)[:, None])[0]) == 49
    with pytest.raises(ValueError, match="damaged"):
        trie.entries(cells)
