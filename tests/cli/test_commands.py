"""The program as users run it, in a process of its own."""

import os
import pty
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import COMMAND, ENVIRONMENT, assert_one_error, results, run

from manystream import LanguageModel
from manystream.lm.training.checkpoint import Checkpoint
from manystream.runtime.devices import why_no_gpu


def test_train_info_eval_score_sample(text_file, tmp_path):
    model, plot, text = tmp_path / "model", tmp_path / "curve.png", text_file.read_text()
    flags = "--cell", "GRU", "--hidden", 20, "--no-tied", "--epochs", 4, "--valid", text_file, "--plot", plot
    trained = results("lm", "train", "-", text_file, "-o", model, *flags, input=text)
    assert trained["epochs"] == 4
    assert trained["words_per_second"] * trained["seconds"] > 4 * 18000
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert results("info", model).items() >= {"cell": "gru", "hidden": 20, "tied": False, "vocabulary": 15}.items()

    evaluated = results("lm", "eval", model, text_file)
    assert (evaluated["tokens"], evaluated["oov"]) == (9000, 0)
    assert evaluated["perplexity"] == pytest.approx(trained["valid_perplexity"], rel=1e-3)

    lines = ["the cat near home runs", "", "猫 dog"]
    wanted = LanguageModel.load(model).score(lines)
    scored = run("lm", "score", model, input="\n".join(lines))
    np.testing.assert_allclose([float(line) for line in scored.stdout.splitlines()], wanted, atol=1e-5)
    per_word = run("lm", "score", model, "--per-word", input="\n".join(lines)).stdout.split("\n\n")
    assert [line.split("\t")[0] for line in per_word[2].splitlines()] == ["猫", "dog", "</s>"]

    sampled = run("lm", "sample", model, "-n", 3, "--prefix", "the dogs", "--seed", 5).stdout.splitlines()
    assert sampled == LanguageModel.load(model).sample(3, prefix="the dogs", seed=5)


def test_doctor():
    assert {check["passed"] for check in results("doctor")["checks"]} == {True}


def test_help_and_the_cpu_import_nothing_heavy(model_file, text_file):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", *COMMAND[1:], *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=True)
        return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}

    assert not {"numpy", "numba", "torch"} & imported("lm", "train", "--help")
    evaluate = "lm", "eval", model_file, text_file, "--device", "cpu"
    assert "torch" not in imported(*evaluate)
    assert {"numpy", "numba"} & imported(*evaluate) == {"numpy"}  # now that its kernels are cached


WIDE = ["--classes", "4", "--dropout", "0.3", "--hidden", "512", "--epochs", "1.5", "--device", "cpu"]


@pytest.fixture(scope="module")
def unbroken_model(text_file, tmp_path_factory):
    results("lm", "train", text_file, "-o", path := tmp_path_factory.mktemp("unbroken") / "model", *WIDE)
    return path.read_bytes()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_stopped_run_resumes_to_the_same_model(text_file, unbroken_model, tmp_path, stop):
    train, checkpoint = ["lm", "train", str(text_file), "-o"], tmp_path / "broken.checkpoint"
    command = [*COMMAND, *train, str(tmp_path / "broken"), *WIDE, "--checkpoint-every", "0"]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(stop)
        messages = process.stderr.read()
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert ("repeat the command" in messages) == (stop != signal.SIGKILL)
    assert 0 < Checkpoint.load(checkpoint).schedule.progress < 1  # the model is wide, so an epoch is several blocks
    assert "resuming at" in run(*train, tmp_path / "broken", *WIDE, "--threads", 1).stderr
    assert (tmp_path / "broken").read_bytes() == unbroken_model
    assert [path.name for path in tmp_path.iterdir()] == ["broken"]


def test_bad_models(model_file, text_file, tmp_path):
    (tmp_path / "cut").write_bytes(model_file.read_bytes()[:-100])
    (tmp_path / "empty").touch()
    save_file({"weight": np.zeros(3)}, tmp_path / "foreign")
    for path in (tmp_path / "cut", tmp_path / "empty", tmp_path / "foreign", text_file):
        assert_one_error(run("lm", "eval", path, text_file), f"{path}: not a manystream model")
    assert_one_error(run("info", tmp_path), "is a folder")


def test_bad_paths_and_flags(text_file, tmp_path):
    model = tmp_path / "model"
    assert_one_error(run("lm", "train", text_file, tmp_path / "gone", "-o", model), "gone: no such file")
    assert_one_error(run("lm", "train", text_file, "-o", tmp_path / "gone/model"), "cannot write")
    assert_one_error(run("lm", "train", text_file, "-o", tmp_path), "not a regular file")
    assert_one_error(run("lm", "train", text_file, "-o", text_file), "already uses that file")
    assert_one_error(run("lm", "train", text_file, "-o", model, "--streams", 0), "--streams", status=2)
    assert run("lm", "train", text_file, "-o", model, "--cell", "transformer").returncode == 2
    if why_no_gpu():
        assert_one_error(run("lm", "train", text_file, "-o", model, "--device", "cuda"), "--device cpu")


@pytest.mark.parametrize("size_limit", [1000, 100_000], ids=["for the text", "for the model"])
def test_a_full_disk_leaves_the_old_model(model_file, text_file, tmp_path, size_limit):
    (tmp_path / "model").write_bytes(old := model_file.read_bytes())
    flags = "-o", tmp_path / "model", "--hidden", 128, "--epochs", 1, "--quiet", "--device", "cpu"
    limits = (size_limit, size_limit)
    done = run("lm", "train", text_file, *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits))
    assert_one_error(done, "the disk is full")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


def test_closed_and_full_output(model_file, text_file):
    command = [*COMMAND, "lm", "score", str(model_file), str(text_file), "--per-word"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    if os.path.exists("/dev/full"):
        with open("/dev/full", "w") as full:
            done = subprocess.run(command, env=ENVIRONMENT, stdout=full, stderr=subprocess.PIPE, text=True)
        assert (done.returncode, done.stderr.count("\n"), "disk is full" in done.stderr) == (1, 1, True)


def test_a_terminal_gets_a_progress_bar(text_file, tmp_path):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "lm", "train", str(text_file), "-o", str(tmp_path / "model"), "--epochs", "2"]
    environment = ENVIRONMENT | {"TERM": "xterm", "COLUMNS": "120"}
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen)
    os.close(terminal)
    assert all(part in shown for part in ("━", "words/s, perplexity", "left"))
