import csv
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from markov import example
from support import COMMAND, DATA, ENVIRONMENT, assert_one_error, needs_data, results, run


def test_with_no_flags_it_finds_the_states(tmp_path):
    (x, states), data, model = example("gaussian diag", 3).sample(2000, 0), tmp_path / "x.csv", tmp_path / "m"
    rows = (f"{'=one' if step < 900 else 'two'},{','.join(map(str, row))}\n" for step, row in enumerate(x))
    data.write_text("sequence,a,b,c,d\n" + "".join(rows))
    trained = results("hmm", "train", data, "-o", model)
    assert (trained["states"], trained["converged"], results("info", model)["columns"]) == (3, True, list("abcd"))
    scores = results("hmm", "score", model, data)
    assert (scores["log_likelihood"], scores["bic"]) == pytest.approx((trained["log_likelihood"], trained["bic"]))
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "hmm", "decode", model, data, "--posteriors"]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert "torch" not in {line.split()[-1] for line in done.stderr.splitlines()}
    table = list(csv.DictReader(done.stdout.splitlines()))
    assert (table[0]["sequence"], table[900]["sequence"], table[900]["step"]) == ("'=one", "two", "0")
    agreement = np.eye(3)[states].T @ np.eye(3)[[int(row["state"]) for row in table]]
    assert agreement.max(axis=1).sum() > 0.95 * 2000
    assert sum(float(table[5][f"p{state}"]) for state in range(3)) == pytest.approx(1, abs=1e-5)


def test_an_impossible_observation(tmp_path):
    (tmp_path / "train").write_text("0\n0\n0\n")
    (tmp_path / "test").write_text("0\n\n3\n")
    results("hmm", "train", "train", "-o", "m", "--emission", "poisson", "--states", 1, cwd=tmp_path)
    assert results("hmm", "score", "m", "test", cwd=tmp_path)["log_likelihood"] is None
    assert_one_error(run("hmm", "decode", "m", "test", cwd=tmp_path), "test, line 3: this observation is impossible")


@needs_data
def test_two_commands_recognise_spoken_digits(tmp_path):
    with tarfile.open(DATA / "spoken-digits/recordings.tar.xz") as archive:
        for member in archive:
            if member.name.endswith(("_5.wav", "_6.wav", "_7.wav", "_8.wav")):
                archive.extract(
                    member, tmp_path / ("test" if member.name.endswith("_8.wav") else "takes"), filter="data"
                )
    assert results("hmm", "train", "takes", "-o", "m", cwd=tmp_path)["words"] == list("0123456789")
    lines = run("hmm", "recognize", "m", "test", cwd=tmp_path).stdout.splitlines()
    assert (len(lines), results("info", tmp_path / "m")["rate"]) == (60, 8000)
    assert sum(line.split()[1:] != [line[0]] for line in lines) <= 3
