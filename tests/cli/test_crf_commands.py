"""`manystream crf` as users run it, in a process of its own."""

import signal
import subprocess
import sys

import pytest
from support import COMMAND, ENVIRONMENT, ROOT, assert_one_error, results, run
from tagging import TEMPLATE, columns_text, corpus

from manystream import crf

TRAIN, TEST = corpus(200), corpus(30, seed=1, noise=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("tagging")
    for name, text in {
        "train": columns_text(*TRAIN),
        "test": columns_text(*TEST),
        "template": "\n".join(TEMPLATE),
    }.items():
        (path / name).write_text(text, "utf-8")
    crf.train(path / "train", path / "model", template=path / "template")
    return path


def test_train_tag_eval_info_export(folder, tmp_path):
    model, flags = tmp_path / "model", ["--template", "template", "--l2", 0.5, "--valid", "test"]
    trained = results("crf", "train", "-", "-o", model, *flags, input=columns_text(*TRAIN), cwd=folder)
    assert model.read_bytes() == (folder / "model").read_bytes()
    assert trained["iterations"] == len(trained["history"])

    unlabelled = "\n\n".join("\n".join(map(" ".join, sequence)) for sequence in TEST[0])
    labels = crf.load(model).tag_many(TEST[0])
    assert run("crf", "tag", model, input=unlabelled).stdout == columns_text(TEST[0], labels, "\t")
    first = results("crf", "tag", model, folder / "test", "--nbest", 2, "--marginals")["sequences"][0]
    assert first["nbest"][0] == {"labels": labels[0], "probability": first["probability"]}

    scores = results("crf", "eval", model, folder / "test")
    assert scores["f1"] == trained["history"][-1]["valid_f1"] > 0.9
    assert scores["types"].keys() == {"NP", "VP"}
    assert f"{scores['types']['NP']['f1']:.2%}" in run("crf", "eval", model, folder / "test").stdout

    described = results("info", model, "--top", 2)
    assert (described["kind"], described["features"]) == ("crf", trained["features"])
    assert described["strongest_states"] == [feature._asdict() for feature in crf.load(model).strongest(2)]
    assert run("crf", "export", model, "-o", tmp_path / "theirs", "--to", "CRFsuite").returncode == 0
    assert "B-NP → I-NP" in run("info", tmp_path / "theirs").stdout


def test_the_cpu_needs_no_pytorch(folder, tmp_path):
    for arguments, wanted in (["--help"], set()), ([folder / "train", "-o", tmp_path / "model"], {"numpy"}):
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], "crf", "train", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=True).stderr
        assert {"numpy", "torch", "sklearn"} & {line.split("|")[-1].strip() for line in log.splitlines()} == wanted


def test_a_stopped_run_resumes(folder, tmp_path):
    arguments = ["crf", "train", folder / "train", "-o", tmp_path / "model", "--algorithm", "sgd", "--tolerance", "0"]
    command = [*COMMAND, *arguments, "--max-iterations", "1000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT) as process:
        next(line for line in process.stderr if line.split()[:2] == ["iteration", "10"])
        process.send_signal(signal.SIGTERM)
        assert "repeat the command" in process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM
    assert results(*arguments, "--max-iterations", 1)["iterations"] >= 10


@pytest.mark.parametrize(
    ("arguments", "message", "status"),
    [
        (["train", "template", "-o", "new"], "template, line 1: only one column", 1),
        (["train", "train", "-o", "train"], "train", 1),
        (["train", "train", "-o", "missing/new"], "missing", 1),
        (["tag", "train", "test"], "train: not a CRF model", 1),
        (["tag", "model", "template"], "line 2: column 1 is missing in template", 1),
        (["eval", ROOT / "tests/lm/stored/version-1.model", "test"], "version-1.model", 1),
    ],
)
def test_mistakes_get_one_line(folder, arguments, message, status):
    assert_one_error(run("crf", *arguments, cwd=folder), message, status)
    assert sorted(path.name for path in folder.iterdir()) == ["model", "template", "test", "train"]
