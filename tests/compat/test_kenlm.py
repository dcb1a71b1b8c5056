"""The stand-ins for KenLM, and its binary files, against what KenLM itself wrote and computed.

In `kenlm/`, `lmplz` made each ARPA file from `text.txt` with the flags in `results.json`. `build_binary` made the other
files from `plain.arpa.xz`, and the scores in `results.json` are the `kenlm` package's `full_scores`.
"""

import copy
import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest

from manystream import InputError, ManystreamError, lm
from manystream.compat import kenlm, lmplz
from manystream.compat.pyctcdecode import LanguageModel

FOLDER = Path(__file__).parent / "kenlm"
RESULTS = json.loads((FOLDER / "results.json").read_text("utf-8"))
SENTENCES = RESULTS["sentences"]
BINARIES = [name for name in RESULTS["scores"] if ".arpa" not in name]


def unpacked(name, folder):
    path = folder / name.removesuffix(".xz")
    path.write_bytes(lzma.decompress((FOLDER / name).read_bytes()))
    return path


@pytest.mark.parametrize("name", RESULTS["scores"])
def test_scores_are_kenlms(name, tmp_path):
    model = kenlm.Model(unpacked(name, tmp_path))
    assert model.order == 4
    for sentence, wanted in zip(SENTENCES, RESULTS["scores"][name], strict=True):
        np.testing.assert_allclose(list(model.full_scores(sentence)), wanted, atol=1e-4)
        total = sum(score for score, _, _ in wanted)
        assert model.score(sentence) == pytest.approx(total, abs=1e-4)
        assert model.perplexity(sentence) == pytest.approx(10 ** (-total / len(wanted)), rel=1e-4)
        for bos, eos in ((False, False), (True, False), (False, True)):
            parts = [score for score, _, _ in model.full_scores(sentence, bos, eos)]
            assert model.score(sentence.encode(), bos, eos) == pytest.approx(sum(parts))


@pytest.mark.parametrize("name", BINARIES)
def test_a_binary_is_a_model_like_any_other(name):
    model = lm.load(FOLDER / name)
    wanted = [sum(score for score, _, _ in scores) for scores in RESULTS["scores"][name]]
    known = [index for index, scores in enumerate(RESULTS["scores"][name]) if not any(oov for _, _, oov in scores)]
    for copied in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copied.score(SENTENCES * 30)[known], np.array(wanted)[known], atol=1e-4)
    assert ("<unk>" in model.words) == ("closed" not in name)
    favoured = LanguageModel(model, unigrams=set(model.words) - {"w1"}, unk_score_offset=-3.0).with_unigrams_favoured()
    assert favoured.score(["w1 w2 w1"])[0] == pytest.approx(model.score(["w1 w2 w1"])[0] - 6, abs=1e-4)


def test_states():
    model = pickle.loads(pickle.dumps(kenlm.Model(FOLDER / "plain.arpa.xz")))
    state = kenlm.State()
    model.NullContextWrite(state)
    assert state == kenlm.State()
    model.BeginSentenceWrite(state)
    start = copy.copy(state)
    for word, wanted in zip([*SENTENCES[0].split(), "</s>"], model.full_scores(SENTENCES[0]), strict=True):
        assert model.BaseFullScore(state, word, kenlm.State()) == wanted
        assert model.BaseScore(state, word, state) == wanted[0]
    assert len({start, state, copy.deepcopy(state)}) == 2
    assert [word in model for word in ("w1", "<s>", "<unk>", "never")] == [True, True, False, False]
    with pytest.raises(ValueError, match="another model"):
        kenlm.Model(FOLDER / "pruned.arpa.xz").BaseScore(state, "w1", state)
    with pytest.raises(OSError, match="no such file"):
        kenlm.Model("missing.arpa")


@pytest.mark.parametrize("name", BINARIES)
def test_damage_is_refused_or_read_within_bounds(name, tmp_path):
    whole = np.fromfile(unpacked(name, tmp_path), np.uint8)
    random = np.random.default_rng(0)
    for size in [9, 100, len(whole) - 1, *random.integers(9, len(whole), 5)]:
        whole[:size].tofile(tmp_path / "cut")
        with pytest.raises(InputError, match="cut short"):
            lm.load(tmp_path / "cut")
    answered = 0
    for number in range(30):
        altered = whole.copy()
        altered[random.integers(88, 160 if number % 3 == 0 else len(whole), 2)] = random.integers(256, size=2)
        altered.tofile(tmp_path / str(number))
        try:
            answered += len(lm.load(tmp_path / str(number)).score(SENTENCES)) > 0
        except InputError:
            continue
    assert answered


def test_probing_tables_cannot_be_converted(tmp_path):
    with pytest.raises(InputError, match="give the ARPA file"):
        lm.load(FOLDER / "probing.xz").save(tmp_path / "out.arpa")
    assert not (tmp_path / "out.arpa").exists()


def entries_of(text):
    rows = [line.split("\t") for line in text.splitlines() if "\t" in line]
    return {row[1]: (0 if row[1] == "<s>" else float(row[0]), float([*row, 0][2])) for row in rows}


@pytest.mark.parametrize("name", RESULTS["lmplz"])
def test_lmplz_writes_the_same_model(name, tmp_path, monkeypatch):
    monkeypatch.chdir(FOLDER)
    lmplz.main([*RESULTS["lmplz"][name].split(), "--text", "text.txt", "--arpa", str(tmp_path / "ours.arpa")])
    found = entries_of((tmp_path / "ours.arpa").read_text("utf-8"))
    wanted = entries_of(unpacked(name, tmp_path).read_text("utf-8"))
    assert found.keys() == wanted.keys()
    np.testing.assert_allclose([found[ngram] for ngram in wanted], list(wanted.values()), atol=1e-5)


@pytest.mark.parametrize("flags", ["", "-o 3 --prune 1", "-o 3 -S lots", "-o 3 --discount_fallback 2", "-o 2"])
def test_lmplz_refuses(flags, tmp_path):
    (tmp_path / "text").write_text("<s> a b\n")
    with pytest.raises(ManystreamError, match="--"):
        lmplz.main([*flags.split(), "--text", str(tmp_path / "text"), "--arpa", str(tmp_path / "out")])
