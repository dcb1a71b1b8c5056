from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_digits, load_wine
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC
from typer.testing import CliRunner

from manystream import svm
from manystream.cli.svm import app
from manystream.compat import libsvm
from manystream.kernels.strings.features import parse
from manystream.runtime.errors import InputError, OptionError

STORED = Path(__file__).with_name("stored")


def written(folder, text, name="data"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@given(st.floats(-1e99, 1e99), st.sampled_from(["{!r}", "{:f}", "{:+.8g}", "{:E}", "{:.30f}"]))
def test_numbers_are_read_as_python_reads_them(value, template):
    text = template.format(value)
    assert parse(f"1 7:{text}\n".encode()).values[0] == pytest.approx(float(text), rel=1e-15, abs=1e-290)


@pytest.mark.parametrize(
    "text",
    [
        "+1 1:0.5 3:2\n-1 2:1\n",
        "\ufeff# made by hand\r\n1.0\t3:2e0  1:.5 # a: b\r\n\r\n-1 qid:4 2:1",
        "1 0:0.5 2:2\n-1 1:1\n",
        "time\ta\tb\tc\tlabel\n10:30\t0.5\t0\t2\t+1\n10:45\t0\t1\t0\t−1\n",
        "0.5,0,2,1\n0,1,0.0,-1\n",
        "Measurements\n\nid;Class;a;b;c\n7;1;0,5;0;2\n;;;;\n8;-1;0;1;0\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*left out as text")
def test_files_as_users_have_them(text, tmp_path):
    samples = svm.read(written(tmp_path, text))
    assert (samples.X @ np.eye(3)).tolist() == [[0.5, 0, 2], [0, 1, 0]]
    assert samples.labels.tolist() == [1, -1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no samples"),
        ("1 1:1\n1 1:2\n", "only one class"),
        ("1 1:1\n\n2 1:nan\n", "line 3: '1:nan' is not index:value"),
        ("1 1:1\n2 1:1 2\n", "line 2: '2' is not index:value"),
        ("1 1:1\n2 -1:1\n", "line 2: '-1:1' is not"),
        ("1 1:1\n2 1:1e999\n", "line 2: '1:1e999' is not"),
        ("1 1:1\n2 2:1 1:1 2:1\n", "line 2: has index 2 twice"),
        ("1 1:1\n1:2\n", "line 2: starts with ''"),
        ("1 1:1\n2.5 1:2\n", "2.5 is no class"),
        ("x,label\n1,a\nnan,b\n", "line 3, column 1: 'nan' is a missing value"),
        ("x,label\n1,a\n2\n", "line 3: has 1 value, not 2"),
        ("x,label\n1,a\n2,\n", "line 3: has no label"),
        (
            "age,category,spend,churned\n"
            + "".join(f"{30 + n},{n % 3},{n}.5,{n % 2}\n" for n in range(9))
            + "1,1,1,n/a",
            "line 11",
        ),
        ("age,category,spend,churned\n31,a,1.5,0\n45,b,2,1\n27,a,3,1\n52,b,4,0\n", "such as category or churned"),
        ("x,label\n1,0\n2,1\n3,#DIV/0!\n4,1\n", "line 4: has no label, but '#DIV/0!'"),
        ("1 1:1\nnan 1:2\n", "line 2: starts with 'nan'"),
        ("0,0.5,1\n1,0.7,0\n", "give --label-column"),
        ("size,class,is_red\n1.5,0,1\n2.5,1,0\n1.1,0,0\n2.2,1,1\n", "such as class or is_red"),
        ("size,class,sex\n1.5,0,m\n2.5,1,f\n1.1,0,f\n2.2,1,m\n", "such as class or sex"),
    ],
)
def test_bad_files(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        svm.train(written(tmp_path, text))


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"kernel": "linear"}])
def test_indexes_in_the_billions(options, tmp_path):
    data = written(tmp_path, "".join(f"{n % 2} {n + 1}:1 {9 * 10**9 + n % 2}:1\n" for n in range(60)))
    svm.train(data, tmp_path / "m", gamma=1, **options)
    model = svm.load(tmp_path / "m")
    test = svm.read(written(tmp_path, "0:1 9000000001:1\n9000000000:1 99000000000:1\n"), model)
    assert (model.predict(test.X).tolist(), test.labels) == ([1, 0], None)


def test_scaling_is_stored_and_columns_are_matched_by_name(tmp_path):
    x, y = load_wine(return_X_y=True)
    table = np.vstack([[*"abcdefghijklm", "kind"], np.column_stack([x, np.array(["red", "white", "rosé"])[y]])])
    svm.train(written(tmp_path, "\n".join(map(",".join, table))), tmp_path / "m", scale=True, gamma=0.5)
    model = svm.load(tmp_path / "m")
    test = svm.read(written(tmp_path, "\n".join(map(",".join, table[:, -2::-1]))), model)
    theirs = SVC(gamma=0.5, decision_function_shape="ovo").fit(scaled := MinMaxScaler().fit_transform(x), y)
    np.testing.assert_allclose(model.decision_function(test.X), theirs.decision_function(scaled), atol=3e-3)
    with pytest.raises(OptionError, match="cannot hold the scaling"):
        model.save(tmp_path / "m", "libsvm")


@pytest.mark.parametrize(
    "flags", ["-c 4", "-t 0 -w3 2 -c 0.1", "-t 1 -d 2 -r 1 -g 0.1", "-t 3 -r -1e-1", "-t 4", "-b 1 -g 0.1"]
)
def test_libsvm_and_we_load_each_others_models(flags, tmp_path, capsys):
    peer, (x, y) = pytest.importorskip("libsvm.svmutil"), load_digits(return_X_y=True)
    x, y = x[5:500] / 16, y[5:500]
    is_precomputed = flags == "-t 4"
    probability_flag = "-b 1" if "-b" in flags else "-b 0"
    data, ours, theirs, out = (str(tmp_path / name) for name in ("data", "ours", "theirs", "out"))
    dump_svmlight_file(
        np.column_stack([np.arange(len(x)) + 1, x @ x.T]) if is_precomputed else x, y, data, zero_based=is_precomputed
    )
    problem = peer.svm_read_problem(data)
    peer.svm_save_model(theirs, peer.svm_train(peer.svm_problem(*problem, isKernel=is_precomputed), f"{flags} -q"))
    libsvm.train([*flags.split(), data, ours])
    assert "Total nSV" in capsys.readouterr().out
    decisions = []
    for path in (ours, theirs):
        labels, _, values = peer.svm_predict(*problem, peer.svm_load_model(path), f"{probability_flag} -q")
        libsvm.predict([*probability_flag.split(), data, path, out])
        found, model = np.loadtxt(out, skiprows=flags.count("-b"), ndmin=2), svm.load(path)
        assert found[:, 0].tolist() == labels
        decisions.append(model.decision_function(svm.read(data, model).X))
        np.testing.assert_allclose(found[:, 1:] if "-b" in flags else decisions[-1], values, atol=3e-3)
    np.testing.assert_allclose(*decisions, atol=5e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("c_svc", "epsilon_svr", "give a classifier"), ("nr_sv 1", "nr_sv 2", "cut short"), ("rho", "rho 1", "damaged")],
)
def test_bad_libsvm_models(old, new, message, tmp_path):
    svm.train(written(tmp_path, "1 1:1\n2 1:2\n"), tmp_path / "m", format="libsvm")
    with pytest.raises(InputError, match=message):
        svm.load(written(tmp_path, (tmp_path / "m").read_text().replace(old, new)))


def test_a_stored_model_of_version_1_opens():
    model, x = svm.load(STORED / "svm-1.model"), load_wine().data[::20]
    found = np.hstack([model.decision_function(x), model.predict_proba(x)])
    np.testing.assert_allclose(found, np.load(STORED / "svm-1.outputs.npy"), atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*left out as text")
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("age,category,spend,churned", "{age},{other},{spend},{label}"),
        ("name,age,category,spend,churned", "person {age},{age},{other},{spend},{label}"),
        ("churned,w,x,y", "{label},{age},{other},{spend}"),
        ("", "{label},{age},said {age},{other},{spend}"),
    ],
)
def test_the_label_among_other_columns(header, row, tmp_path):
    rows = [row.format(age=30 + n, other=n % 3, spend=n + 0.5, label=n % 2) for n in range(12)]
    data = written(tmp_path, "\n".join([header, *rows]))
    for samples in (svm.read(data), svm.read(data, svm.train(data, scale=False).model)):
        assert samples.X.tolist() == [[30 + n, n % 3, n + 0.5] for n in range(12)]
        assert samples.labels.tolist() == [0, 1] * 6


def test_a_table_is_scaled_where_that_helps(tmp_path):
    x, y = load_wine(return_X_y=True)
    np.savetxt(table := tmp_path / "wine.csv", np.column_stack([x, y])[::2], delimiter=",")
    dump_svmlight_file(x[::2], y[::2], str(tmp_path / "wine.txt"))
    assert np.mean(svm.train(table).model.predict(x[1::2]) == y[1::2]) > 0.97
    unscaled = SVC().fit(x[::2], y[::2]).predict(x).tolist()
    for data, options in [(tmp_path / "wine.txt", {}), (table, {"scale": False}), (table, {"format": "libsvm"})]:
        assert svm.train(data, **options).model.predict(x).tolist() == unscaled
    # Scaling would raise these small features, which are noise, to the size of the one that tells the classes apart.
    noise = np.random.default_rng(0).uniform(0, 0.01, (120, 30))
    np.savetxt(table, np.column_stack([np.arange(120) // 20 % 2, np.arange(120) / 60, noise]))
    assert svm.train(table, c=100).model._parameters.scaling is None


def test_libsvms_gamma_and_rows_that_are_labels_alone(tmp_path):
    trained = svm.train(written(tmp_path, "1 0:1 1:1 2:1\n-1\n"), gamma="auto")
    samples = svm.read(written(tmp_path, "-1\n+1 \n"), trained.model)
    assert trained.gamma == 0.5
    assert (trained.model.predict(samples.X).tolist(), samples.labels.tolist()) == ([-1, -1], [-1, 1])


def test_only_csv_guards_labels_against_formulas(tmp_path):
    data = written(tmp_path, "x,label\n1,+\n2,+\n8,-\n9,-\n")
    svm.train(data, tmp_path / "m")
    for name, expected in [("labels.txt", "+ + - -"), ("labels.csv", "'+ '+ '- '-")]:
        CliRunner().invoke(app, ["predict", str(tmp_path / "m"), str(data), "-o", str(tmp_path / name)])
        assert (tmp_path / name).read_text().split() == expected.split()
