import resource
from contextlib import contextmanager

import numpy as np
import pytest
from speaking import RATE, recording
from typer.testing import CliRunner

from manystream import OutputError
from manystream.cli.vad import app
from manystream.runtime.audio import read_audio
from manystream.vad import Segment
from manystream.vad.cutting import cut

soundfile = pytest.importorskip("soundfile")
SEGMENTS = [Segment(0.5, 1), Segment(7.5, 8.25), Segment(8.5, 9)]  # the second spans two blocks


@pytest.mark.parametrize(
    ("subtype", "channels", "name"),
    [
        *((subtype, 2, "b.wav") for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")),
        *(("PCM_24", 3, f"b.{ending}") for ending in ("flac", "aiff", "au", "caf", "w64", "rf64")),
        ("PCM_16", 11, "b.wav"),
    ],
)
def test_lossless_cuts_keep_every_bit(tmp_path, subtype, channels, name):
    soundfile.write(
        path := tmp_path / "a.wav", np.random.default_rng(0).uniform(-1, 1, (9000, channels)), 1000, subtype
    )
    whole = soundfile.read(path)[0]
    parts = [whole[round(1000 * start) : round(1000 * end)] for start, end in SEGMENTS]
    cut("a", path, SEGMENTS, tmp_path / name)
    np.testing.assert_array_equal(soundfile.read(tmp_path / name)[0], np.concatenate(parts))
    cut("a", path, SEGMENTS, tmp_path / "parts")
    np.testing.assert_equal([soundfile.read(file)[0] for file in sorted(tmp_path.glob("parts/*"))], parts)


@pytest.mark.parametrize("name", ["b.ogg", "b.mp3", "b.m4a"])
def test_lossy_cuts_take_a_rate_that_they_can_hold(tmp_path, name):
    soundfile.write(path := tmp_path / "a.wav", np.sin(2 * np.pi * 440 * np.arange(81_000) / 9000) / 2, 9000)
    cut("a", path, SEGMENTS[:1], tmp_path / name)
    samples, rate = read_audio(tmp_path / name) if name == "b.m4a" else soundfile.read(tmp_path / name)
    assert len(samples) / rate == pytest.approx(0.5, abs=0.1)
    assert np.abs(np.fft.rfft(samples.ravel(), rate)).argmax() == 440


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        *(("--cut", f"b.{ending}") for ending in ("wav", "flac", "ogg", "mp3", "m4a")),
        ("-o", "b.rttm"),
        ("-o", "b.json.gz"),
        ("--plot", "b.jpg"),
    ],
)
def test_a_disk_that_fills_at_the_very_end_leaves_the_old_file(tmp_path, flag, name):
    soundfile.write(tmp_path / "a.wav", recording([(0.2, 1)], 1.2), RATE)
    arguments = ["detect", str(tmp_path / "a.wav"), flag, str(path := tmp_path / name)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    size = path.stat().st_size
    path.write_text("old")
    with files_limited_to(size - 2):
        error = CliRunner().invoke(app, arguments).exception
    assert isinstance(error, OutputError)
    assert "the disk is full" in str(error)
    assert path.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2
