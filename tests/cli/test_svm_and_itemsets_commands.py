import csv
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_iris
from support import COMMAND, ENVIRONMENT, assert_one_error, results, run


def test_svm_grid_prediction_export_and_libsvms_commands(tmp_path):
    data, model, exported, out = (tmp_path / name for name in ("iris", "m", "exported", "out"))
    dump_svmlight_file(*load_iris(return_X_y=True), str(data), zero_based=False)
    trained = results("svm", "train", data, "-o", model, "-c", "0.001,10", "--gamma", "0.1,100", "--probability")
    assert (trained["c"], trained["gamma"], len(trained["cross_validation"])) == (10, 0.1, 4)
    found = results("svm", "predict", model, data, "--probability")
    assert found["accuracy"] == np.mean(found["predictions"] == load_iris().target) > 0.95
    run("svm", "export", model, "-o", exported)
    assert results("info", exported) == results("info", model)
    assert run("svm-predict", "-b", 1, data, exported, out).stdout.startswith(
        f"Accuracy = {100 * found['accuracy']:g}%"
    )
    assert run("svm-train", "-v", 5, "-h", 0, data).stdout.startswith("Cross Validation Accuracy = 9")
    assert_one_error(run("svm-train", "-s", 3, data), "use -s 0", 2)


def test_itemsets_as_text_csv_and_json(tmp_path):
    (data := tmp_path / "baskets").write_text("=x 10 9\n=x 10\n9\n")
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "itemsets", data, "--min-support", "50%"]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert done.stdout == "9 (2)\n10 (2)\n=x (2)\n10 =x (2)\n"
    assert "torch" not in {line.split()[-1] for line in done.stderr.splitlines()}
    found = results("itemsets", data, "--min-support", 2, "--kind", "maximal", "--rules")
    assert found["itemsets"] == [{"items": ["9"], "count": 2}, {"items": ["10", "=x"], "count": 2}]
    assert [(rule["lift"], rule["conviction"]) for rule in found["rules"]] == [(pytest.approx(1.5), None)] * 2
    run("itemsets", data, "--min-support", 0.5, "--min-confidence", 1, "-o", out := tmp_path / "rules.csv")
    assert [row["antecedent"] for row in csv.DictReader(out.read_text().splitlines())] == ["'=x", "10"]
    assert_one_error(run("itemsets", data, "--min-support", "many"), "give a count", 2)
