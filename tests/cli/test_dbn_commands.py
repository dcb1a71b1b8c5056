import json
import os
import signal
import subprocess
import sys

import pytest
from drawing import picture
from PIL import Image
from support import COMMAND, ENVIRONMENT, assert_one_error, results, run
from typer.testing import CliRunner

from manystream.cli.dbn import app


def test_from_training_to_export(tmp_path, letters_file):
    model, small = tmp_path / "m", tmp_path / "small"
    assert results("dbn", "train", letters_file, "-o", model, "--hidden", "48", "--epochs", 20)["error_rate"] < 0.05
    table = run("dbn", "compress", model, "-o", small, "--max-size", "8k", "--epochs", 20).stdout.splitlines()
    assert [line.split()[0] for line in table] == ["bytes", "before", "after"]
    assert "pruned, 8 bits" in results("info", small)["layer_1"]
    plots = [part for name in ("confusion", "mistakes", "filters") for part in (f"--{name}", tmp_path / f"{name}.png")]
    scores = results("dbn", "eval", small, letters_file, *plots)
    assert (scores["images"], scores["top_10_accuracy"]) == (400, 1)
    assert scores["error_rate"] < 0.05
    assert all(Image.open(path).width > 300 for path in plots[1::2])
    assert results("dbn", "export", small, "-o", tmp_path / "m.onnx")["format"] == "onnx"


def test_recognize_does_not_import_pytorch(tmp_path, recognizer_file):
    picture("XOT", (400, 140)).save(path := tmp_path / "line.jpg")
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "dbn", "recognize", recognizer_file, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert done.stdout == f"{path}\tXOT\n"
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert imported & {"numpy", "torch", "sklearn"} == {"numpy"}


def test_a_bad_picture_does_not_stop_the_others(tmp_path, recognizer_file):
    picture("").save(tmp_path / "blank.png")
    picture("T").save(tmp_path / "t.png")
    done = run("dbn", "recognize", recognizer_file, "blank.png", "t.png", "--top", 1, cwd=tmp_path)
    assert (done.returncode, done.stdout.split()[:2]) == (1, ["t.png", "T"])
    assert done.stderr.startswith("error: blank.png: the image is blank")


def test_missing_pictures_and_names_that_are_not_utf_8(tmp_path, monkeypatch, recognizer_file):
    monkeypatch.chdir(tmp_path)
    picture("T").save(name := os.fsdecode(b"caf\xe9.png"))
    done = CliRunner().invoke(app, ["recognize", str(recognizer_file), "missing.png", name, "--json"])
    assert (done.exit_code, done.stderr.split(";")[0]) == (1, "error: missing.png: no such file")
    assert [(found["image"], found["label"]) for found in json.loads(done.stdout)["results"]] == [("caf\\xe9.png", "T")]


def test_eval_goes_on_past_a_bad_picture(tmp_path, recognizer_file):
    for letter in "LTZ":
        (tmp_path / letter).mkdir()
        picture(letter).save(tmp_path / letter / "good.png")
    (tmp_path / "L/bad.png").write_text("no picture")
    done = CliRunner().invoke(app, ["eval", str(recognizer_file), str(tmp_path), "--json"])
    assert (done.exit_code, done.stderr.count("\n")) == (1, 1)
    assert "bad.png: not an image" in done.stderr
    assert (json.loads(done.stdout)["images"], json.loads(done.stdout)["errors"]) == (3, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train {data} -o m --hidden 5,many", "--hidden cannot be"),
        ("train {data} -o m --trainer cg --learning-rate 1", "leave --learning-rate out"),
        ("train {data} -o m --hidden 60000,60000,60000,60000 --device cpu", "too much"),
        ("train {data} -o {data}", "letters.npz"),
        ("eval {data} {data}", "letters.npz"),
        ("compress {model} -o m --max-size small", "--max-size cannot be"),
        ("recognize {model} missing.png", "missing.png"),
    ],
)
def test_one_clear_error(tmp_path, letters_file, recognizer_file, arguments, message):
    done = run("dbn", *arguments.format(data=letters_file, model=recognizer_file).split(), cwd=tmp_path)
    assert_one_error(done, message, 2 if message.startswith(("--", "leave")) else 1)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_run_leaves_a_checkpoint(tmp_path, letters_file):
    command = [*COMMAND, "dbn", "train", letters_file, "-o", "m", "--epochs", "1e6", "--pretrain-epochs", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=ENVIRONMENT, cwd=tmp_path) as process:
        next(line for line in process.stderr if "validation error" in line)
        process.send_signal(signal.SIGINT)
        assert "repeat the command" in process.stderr.read()
    assert process.returncode == 130
    assert results("info", tmp_path / "m.checkpoint")["kind"] == "dbn-checkpoint"
