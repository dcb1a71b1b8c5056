"""Our SVM files and LIBSVM's, cut and altered."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from damage import assert_survives_damage, change_bytes
from sklearn.datasets import load_wine

from manystream import InputError, svm
from manystream.runtime.modelfile import ModelFile
from manystream.svm.prediction import predict_file

STORED = Path(__file__).with_name("stored")
X, Y = (array[::12] for array in load_wine(return_X_y=True))


@pytest.fixture
def use(tmp_path):
    table = tmp_path / "samples.csv"
    np.savetxt(table, np.column_stack([X, Y]), "%g", ",")

    def predict(path):
        model = svm.load(path, threads=1)
        x = X @ X.T if model._parameters.kernel.name == "precomputed" else X
        assert set(model.predict(x).tolist()) <= set(model.classes.tolist())
        if model.has_probabilities:
            np.testing.assert_allclose(model.predict_proba(x).sum(axis=1), 1)
        model.save(tmp_path / "again")
        np.testing.assert_array_equal(svm.load(tmp_path / "again").predict(x), model.predict(x))
        if model._parameters.scaling:
            assert len(predict_file(model, table, False).labels) == len(X)
        else:
            model.save(tmp_path / "again", "libsvm")

    return predict


@pytest.fixture
def scaled(tmp_path):
    return Path(shutil.copy(STORED / "svm-1.model", tmp_path))


@pytest.mark.parametrize("flags", ["-t 1 -g 1e-5 -b 1", "-t 4"])
def test_damaged_libsvm_models(tmp_path, use, flags):
    peer = pytest.importorskip("libsvm.svmutil")
    if flags == "-t 4":  # a precomputed kernel, whose rows start with their serial numbers
        rows = [dict(enumerate([serial, *X @ row])) for serial, row in enumerate(X, 1)]
    else:
        rows = [dict(enumerate(row, 1)) for row in X]
    path = tmp_path / f"libsvm{flags[3]}.model"
    peer.svm_save_model(str(path), peer.svm_train(Y.tolist(), rows, f"-q {flags}"))
    assert_survives_damage(path, use)


def change_contents(path, rng):
    """Change one array or header entry, and leave a file that is well formed."""
    file = ModelFile.load(path, {"svm": 99})
    if rng.random() < 0.6:
        array = file.arrays.pop(name := rng.choice(sorted(file.arrays)))
        altered = array.astype(float if rng.random() < 0.3 else array.dtype)
        altered.flat[rng.randrange(array.size)] = np.array(rng.choice([-1, 0, 1, 2**31, 2**62])).astype(altered.dtype)
        variants = [altered, altered, array * np.nan, array[:-1], array[:0], array[None], array[::-1], array > 0]
        if rng.random() < 0.9:
            file.arrays[name] = rng.choice(variants)
    else:
        section = rng.choice([file.header, file.header, file.header["kernel"], file.header["source"]])
        odd = [None, -1, 0, 2.5, 2**40, 2**70, 1e300, "poly", "precomputed", [], [1], [1, 1, 2], [[1]], {}, True]
        section[rng.choice(sorted(section))] = rng.choice(odd)
    file.save(path)


@pytest.mark.parametrize("change", [change_bytes, change_contents])
def test_our_damaged_models(scaled, use, change):
    assert_survives_damage(scaled, use, change)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.arrays.pop("scaling.ids"),
        lambda file: file.arrays.pop("scaling.shifts"),
        lambda file: [file.arrays.pop(f"scaling.{name}") for name in ("ids", "shifts", "factors")],
        lambda file: file.arrays.update({"scaling.factors": file.arrays["scaling.factors"][:-1]}),
        lambda file: file.arrays.update({"scaling.ids": file.arrays["scaling.ids"][::-1]}),
        lambda file: file.arrays.update({"vectors.indices": file.arrays["vectors.indices"] + 1}),
        lambda file: file.header["kernel"].update(gamma=-0.5),
        lambda file: file.header["kernel"].update(name="poly", degree=2**40),
    ],
    ids=range(8),
)
def test_a_model_with_a_wrong_part_is_refused(scaled, change):
    svm.load(scaled).save(scaled)
    file = ModelFile.load(scaled, {"svm": 99})
    change(file)
    file.save(scaled)
    with pytest.raises(InputError, match=scaled.name):
        svm.load(scaled)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gamma 0.5\n", "", "no 'gamma'"),
        ("gamma 0.5", "gamma -0.5", "gamma or coef0 is out of range"),
        ("label 1 2", "label 1 1", "classes are damaged"),
        ("nr_sv 1 1", "nr_sv 3 -1", "negative"),
        ("total_sv 2\n", "total_sv 2\n\nrho 1\n", "line 8: 'rho' does not belong"),
    ],
)
def test_a_libsvm_model_with_a_wrong_header_is_refused(tmp_path, old, new, message):
    header = "svm_type c_svc\nkernel_type rbf\ngamma 0.5\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 2\nnr_sv 1 1\n"
    (tmp_path / "model").write_text(f"{header.replace(old, new)}SV\n1 1:1 \n-1 1:2 \n")
    with pytest.raises(InputError, match=message):
        svm.load(tmp_path / "model")


def test_a_libsvm_model_that_is_cut_in_its_last_line_is_refused(tmp_path):
    header = "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 2\nnr_sv 1 1\n"
    text = f"{header}SV\n1 1:1 \n-1 1:25 2:3 \n"
    (path := tmp_path / "model").write_text(text)
    assert svm.load(path).classes.tolist() == [1, 2]
    for lost in range(1, 11):
        path.write_text(text[:-lost])
        with pytest.raises(InputError, match="cut short"):
            svm.load(path)
