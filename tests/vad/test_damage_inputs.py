import math
import shutil

import numpy as np
import pytest
from damage import assert_survives_damage
from speaking import RATE, encode, recording
from speech_labels import SAMPLES

from manystream import vad
from manystream.vad.labels.formats import read_labels
from manystream.vad.methods import network

soundfile = pytest.importorskip("soundfile")
SPEECH = recording([(0.1, 0.4)], 0.5)
BY_FFMPEG = {
    "m4a": ("aac", "ipod"),
    "aac": ("aac", "adts"),
    "opus": ("libopus", "ogg"),
    "wv": ("wavpack", "wv"),
    "mp4": ("aac", "mp4", RATE, 1),
    "mkv": ("libopus", "matroska", RATE, 1),
    "avi": ("libmp3lame", "avi", RATE, 1),
    "mts": ("mp2", "mpegts", RATE, 1),
}


@pytest.mark.parametrize("ending", ["wav", "rf64", "aiff", "au", "caf", "nist", "flac", "ogg", "mp3", *BY_FFMPEG])
def test_audio(tmp_path, ending):
    def use(path):
        found = vad.detect(path, scores=True)
        assert np.isfinite(found.scores).all()
        assert all(0 <= start < end <= found.duration for start, end in found.segments)

    path = tmp_path / f"a.{ending}"
    if ending in BY_FFMPEG:
        encode(path, SPEECH, *BY_FFMPEG[ending])
    else:
        soundfile.write(path, np.column_stack([SPEECH, SPEECH / 2]), RATE)
    assert_survives_damage(path, use)


@pytest.mark.parametrize("name", SAMPLES)
def test_labels(tmp_path, name):
    def use(path):
        for segments in read_labels(path).values():
            assert all(0 <= start < end <= math.inf for start, end in segments)

    (path := tmp_path / name).write_text(SAMPLES[name], "utf-8")
    assert_survives_damage(path, use)


def test_model(tmp_path):
    def use(path):
        assert np.isfinite(vad.detect(SPEECH, RATE, scores=True, model=path).scores).all()

    shutil.copy(network.BUILT_IN, path := tmp_path / "model")
    assert_survives_damage(path, use)
