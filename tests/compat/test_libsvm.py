"""svm-train and svm-predict on awkward files and flags, beside LIBSVM's library."""

from pathlib import Path

import numpy as np
import pytest

from manystream import OptionError, svm
from manystream.compat import libsvm

peer = pytest.importorskip("libsvm.svmutil")


def samples(*labels, first_index=1):
    points = np.random.default_rng(0).normal(size=(30, 3)) + np.arange(30)[:, None] % len(labels)
    pairs = (" ".join(f"{first_index + column}:{value:.3f}" for column, value in enumerate(point)) for point in points)
    return "".join(f"{labels[row % len(labels)]} {text}\n" for row, text in enumerate(pairs))


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(flags, text):
    Path("data").write_text(text)
    libsvm.train([*flags.split(), "data", "ours"])


def predict(model, text, *flags):
    Path("test").write_text(text)
    libsvm.predict([*flags, "test", model, "predicted"])
    return Path("predicted").read_text().splitlines()


def assert_same_model(peer_flags):
    labels, x = peer.svm_read_problem("data")
    theirs = peer.svm_train(labels, x, f"-q {peer_flags}")
    peer.svm_save_model("theirs", theirs)
    actual, expected = (peer.svm_predict(labels, x, model, "-q")[2] for model in (peer.svm_load_model("ours"), theirs))
    np.testing.assert_allclose(actual, expected, atol=5e-3)


@pytest.mark.parametrize(
    ("flags", "peer_flags"),
    [
        ("-w1 2 -w1 3", "-w1 6"),
        ("-w-1 0.5 -w+1.0 2", "-w-1 0.5 -w1 2"),
        ("-s 0.0 -t 1.0 -d 2.0 -b 0.0", "-t 1 -d 2"),
        ("-t 0 -g -1e-1 -d -1 -e 1e-13", "-t 0 -e 1e-8"),
    ],
)
def test_flags(flags, peer_flags):
    train(flags, samples(1, -1))
    assert_same_model(peer_flags)


def test_gamma_is_one_over_the_largest_index():
    train("", samples(1, 2, first_index=0))
    assert "gamma 0.5\n" in Path("ours").read_text()
    assert_same_model("-g 0.5")


def test_the_summary_has_libsvms_figures(capfd):
    train("-c 2 -e 1e-7", samples(1, 2, 3))
    ours = capfd.readouterr().out
    model = peer.svm_train(*peer.svm_read_problem("data"), "-q -c 2 -e 1e-7")
    first_pair = np.abs(model.get_sv_coef())[: model.nSV[0] + model.nSV[1], 0]
    assert float(ours.splitlines()[1].removeprefix("nu = ")) == pytest.approx(first_pair.sum() / (2 * 20), abs=1e-5)
    assert ours.endswith(f"Total nSV = {model.get_nr_sv()}\n")


def test_a_weight_for_an_absent_class():
    with pytest.warns(UserWarning, match="-w9 is ignored"):
        train("-w9 5 -w2 3", samples(1, 2))
    assert_same_model("-w2 3")


def test_one_class(capsys):
    with pytest.warns(UserWarning, match="all samples have one label"):
        train("", samples(7))
    assert_same_model("")
    assert Path("ours").read_text().split()[6:] == Path("theirs").read_text().split()[6:]
    svm.load("theirs").save("converted")
    for model in ("ours", "theirs", "converted"):
        assert predict(model, "7 1:1\n2 5:1\n") == ["7", "7"]
    assert capsys.readouterr().out.endswith("Accuracy = 50% (1/2) (classification)\n")
    with pytest.warns(UserWarning, match="one label"):
        train("-b 1", samples(7))
    assert predict("ours", "7 1:1\n", "-b", "1") == ["labels 7", "7 1"]


def test_rows_that_are_labels_alone():
    train("", samples(1, 2, 3))
    expected = peer.svm_predict([1], [{}], peer.svm_load_model("ours"), "-q")[0]
    assert predict("ours", "1\n2\n") == [f"{expected[0]:g}"] * 2


def test_more_folds_than_samples(capsys):
    with pytest.warns(UserWarning, match="only 30 samples for 5000 folds"):
        train("-v 5000", samples(1, 2))
    actual = capsys.readouterr().out
    assert actual == f"Cross Validation Accuracy = {peer.svm_train(*peer.svm_read_problem('data'), '-q -v 30'):g}%\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-d 2.5", "-d"),
        ("-w1 x", "no class weight"),
        ("-wcat 2", "no class weight"),
        ("-v 1", "-v"),
        ("-g -1", "gamma"),
    ],
)
def test_wrong_flags(flags, message):
    with pytest.raises(OptionError, match=message):
        train(flags, samples(1, 2))
