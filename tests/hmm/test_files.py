import gzip

import numpy as np
import pytest
from scipy.stats import norm

from manystream import InputError, hmm

CLEAN = "sequence,x,y\na,1.5,2\na,3,4\nb,5,-6.25\n"
X = [[1.5, 2], [3, 4], [5, -6.25]]


def read(tmp_path, text, name="data.csv", **options):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return hmm.read(tmp_path / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace("sequence", "Sequence"),
        CLEAN.replace(",", "  ").replace("\n", "\n\n"),
        "Readings,,\n,,\n" + CLEAN.replace("\n", ",\n"),
        ",sequence,Date,x,y\n0,a,2020-01-01,1.5,2\n1,a,2020-01-02,3,4\n2,b,2020-01-01,5,-6.25",
    ],
)
def test_as_users_save_it(tmp_path, text):
    found = read(tmp_path, text, "data.csv.gz")
    assert (found.X.tolist(), found.lengths.tolist(), found.names, found.columns) == (X, [2, 1], ["a", "b"], ["x", "y"])


def test_numpy_files_folders_and_lengths(tmp_path):
    np.savez(tmp_path / "joined.npz", X=X, lengths=[2, 1])
    np.savez(tmp_path / "apart.npz", X[:2], X[2:])
    np.save(tmp_path / "plain.npy", X)
    (tmp_path / "lengths").write_text("2 1\n")
    (folder := tmp_path / "folder").mkdir()
    np.savetxt(folder / "a.txt", X[:2])
    np.save(folder / "b.npy", X[2:])
    cases = [hmm.read(tmp_path / name) for name in ("joined.npz", "apart.npz", "folder")]
    for found in [*cases, hmm.read(tmp_path / "plain.npy", lengths=tmp_path / "lengths")]:
        assert (found.X.tolist(), found.lengths.tolist()) == (X, [2, 1])


def test_a_model_finds_its_columns_and_symbols(tmp_path):
    read(tmp_path, CLEAN)
    model = hmm.train(tmp_path / "data.csv", states=1).model
    assert read(tmp_path, "Y,more,X\n2,u,1\n", model=model).X.tolist() == [[1, 2]]
    read(tmp_path, "symbol\nrain\nsun\nsun\n")
    model = hmm.train(tmp_path / "data.csv", states=1, prior=0).model
    np.testing.assert_allclose(model.emissionprob_, [[1 / 3, 2 / 3]])
    assert read(tmp_path, "sun\nrain\n", model=model).X.tolist() == [[1], [0]]
    with pytest.raises(InputError, match="line 2: 'snow' is not a known symbol"):
        read(tmp_path, "sun\nsnow\n", model=model)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no observations"),
        ("x,y\n1,2\n3\n", "line 3: has 1 value, not 2"),
        ("x,y\n1,2\n3,four\n", "line 3, column 2: 'four' is not a number"),
        ("x,y\n1,2\n3,nan\n", "line 3, column 2: 'nan' is a missing value"),
        ("1,oops\n3,4\n", "line 1, column 2"),
        ("x\n1,5\n2,5\n", "may be one number or two"),
        ("1,,,\n1,2,3,4\n2,3,4,5\n", "line 1, column 2: '' is a missing value"),
        ('x\n1.5\n""\n2.5\n', "line 3, column 1: '' is a missing value"),
        ("x,y\n1,2\n1,2\n", "every row is the same"),
        ("day,sky\nmon,rain\ntue,sun\n", "choose one with --columns"),
        (CLEAN + "a,1,1\n", "sequence 'a' are not together"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        hmm.train(tmp_path / "data.csv", states=1)


def test_thousands_are_not_decimals(tmp_path):
    read(tmp_path, 'day,steps\n1,"8,200"\n2,950\n3,"10,400"\n')
    model = hmm.train(tmp_path / "data.csv", columns="steps", states=1).model
    assert model.means_.item() == pytest.approx(6516.67, abs=0.01)


def test_symbols_keep_their_digits_and_have_one_spelling(tmp_path):
    np.save(tmp_path / "x.npy", [1000001.0, 1000002.0, 1000003.0])
    model = hmm.train(tmp_path / "x.npy", emission="categorical", states=1).model
    assert model.symbols_ == ["1000001", "1000002", "1000003"]
    assert read(tmp_path, "1000003.0\n1000001\n", model=model).X.tolist() == [[2], [0]]
    np.save(tmp_path / "x.npy", ["caf\u00e9", "cafe\u0301"])
    assert hmm.read(tmp_path / "x.npy").symbols == read(tmp_path, "caf\u00e9\ncafe\u0301\n").symbols == ["caf\u00e9"]
    assert read(tmp_path, 'he\n,\nsaid\n"\nno\n,\n').symbols == ['"', ",", "he", "no", "said"]


def test_any_heading_above_symbols(tmp_path):
    with pytest.warns(UserWarning, match="'weather' is taken for a heading"):
        found = read(tmp_path, "weather\nrain\nsun\nsun\nrain\n")
    assert (found.symbols, found.columns, found.lengths.tolist()) == (["rain", "sun"], ["weather"], [4])


@pytest.mark.parametrize(("header", "options"), [("a,b,c", {}), ("a,b,c", {"columns": "a,b,c"}), ("", {}), (None, {})])
def test_a_constant_column_is_left_out_in_training_and_afterwards(tmp_path, header, options):
    x = np.random.default_rng(0).normal(size=(30, 3)) * [1, 0, 1]
    path = tmp_path / "x.npy" if header is None else tmp_path / "x.csv"
    np.save(path, x) if header is None else np.savetxt(path, x, delimiter=",", header=header, comments="")
    with pytest.warns(UserWarning, match="left out as constant: (b|column 2)$"):
        result = hmm.train(path, tmp_path / "m", states=1, **options)
    varying = x[:, ::2]
    assert result.log_likelihood == pytest.approx(norm.logpdf(varying, varying.mean(0), varying.std(0)).sum())
    assert hmm.read(path, hmm.load(tmp_path / "m"), **options).X.tolist() == varying.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("decimals", [0, 3])
def test_a_meter_that_is_off_or_on_has_two_states(tmp_path, decimals):
    is_on = np.arange(600) // 30 % 2
    np.save(tmp_path / "x.npy", is_on * np.random.default_rng(0).normal(1500, 20, 600).round(decimals))
    assert sorted(hmm.train(tmp_path / "x.npy", max_iterations=10).model.means_[:, 0]) == pytest.approx(
        [0, 1500], abs=5
    )


def test_rounding_does_not_give_each_value_a_state(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(20, 0.8, 300).round())
    assert hmm.train(tmp_path / "x.npy", max_iterations=20).model.n_components == 1
