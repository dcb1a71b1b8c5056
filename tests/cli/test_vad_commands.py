import json
import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from PIL import Image
from speaking import RATE, SPANS, recording
from support import COMMAND, DATA, ENVIRONMENT, assert_one_error, needs_data, results, run
from typer.testing import CliRunner

from manystream.cli.vad import app

soundfile = pytest.importorskip("soundfile")


@pytest.fixture
def folder(tmp_path):
    soundfile.write(tmp_path / "$a$.wav", np.column_stack([recording()] * 2), RATE, "PCM_24")
    return tmp_path


def test_detection_from_a_pipe_imports_no_pytorch(folder):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "vad", "--json", "-"]
    done = subprocess.run(command, input=(folder / "$a$.wav").read_bytes(), capture_output=True, env=ENVIRONMENT)
    np.testing.assert_allclose(json.loads(done.stdout)["segments"], SPANS, atol=0.16)
    assert {line.split()[-1] for line in done.stderr.splitlines()} & {b"numpy", b"torch", b"numba"} == {b"numpy"}


def test_labels_audio_and_a_plot(folder):
    segments = results("vad", "$a$.wav", "-o", "$a$.txt", "--cut", "b.flac", "--plot", "p.png", cwd=folder)["segments"]
    whole = soundfile.read(folder / "$a$.wav")[0]
    parts = [whole[round(start * RATE) : round(end * RATE)] for start, end in segments]
    np.testing.assert_array_equal(soundfile.read(folder / "b.flac")[0], np.concatenate(parts))
    assert Image.open(folder / "p.png").width > 1000
    assert results("vad", "eval", "$a$.wav", cwd=folder)["f1"] == 1


def test_a_bad_file_does_not_stop_a_folder(folder):
    (folder / "bad.mp3").touch()
    done = run("vad", ".", "--format", "RTTM", "--cut", "pieces", cwd=folder)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "bad.mp3: the file is empty" in done.stderr
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [["SPEAKER", "$a$"]] * 2
    assert len(list((folder / "pieces").iterdir())) == 2


def test_missing_files_and_names_that_are_not_utf_8(folder, monkeypatch):
    monkeypatch.chdir(folder)
    os.rename("$a$.wav", name := os.fsdecode(b"caf\xe9.wav"))
    done = CliRunner().invoke(app, ["missing.wav", name, "--json", "--cut", "pieces", "--plot", "p.svg"])
    assert (done.exit_code, done.stderr) == (1, "error: missing.wav: no such file; give the path of a file\n")
    assert [found["recording"] for found in json.loads(done.stdout)["recordings"]] == ["caf\\xe9"]


@pytest.mark.parametrize("name", ["all.rttm", "all.csv", "all.txt", "all.json", "segments"])
def test_eval_reads_what_was_found_and_goes_on_past_a_bad_file(folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    soundfile.write("silent.wav", np.zeros(RATE), RATE)
    assert CliRunner().invoke(app, [".", "-o", name]).exit_code == 0
    (folder / "bad.wav").write_text("not audio")
    done = CliRunner().invoke(app, ["eval", ".", name, "--json"])
    assert (done.exit_code, done.stderr.split(":")[:2]) == (1, ["error", " bad.wav"])
    assert (json.loads(done.stdout)["f1"], json.loads(done.stdout)["audio_seconds"]) == (1, 7)


@pytest.mark.parametrize(
    ("arguments", "message", "status"),
    [
        ("missing.wav", "no such file", 1),
        ("$a$.wav --cut $a$.wav", "already uses that file", 1),
        ("$a$.wav -o b.wav", "use --cut", 2),
        ("$a$.wav --channel 3", "has 2 channels", 1),
        ("train . -o m", "has no labels", 1),
    ],
)
def test_one_clear_error(folder, arguments, message, status):
    assert_one_error(run("vad", *arguments.split(), cwd=folder), message, status)


@needs_data
def test_real_recordings(tmp_path):
    with tarfile.open(DATA / "vad/testset.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert results("vad", "eval", tmp_path)["auc"] > 0.9
