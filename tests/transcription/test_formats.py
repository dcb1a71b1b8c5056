import json
import re

import numpy as np
import pytest
from speaking import RATE, recording

from manystream import OptionError
from manystream.decoding import Word
from manystream.runtime.subtitles import read_cues
from manystream.transcription import Segment, Transcript, write
from manystream.transcription.spelling import Spelling, is_traditional
from manystream.transcription.windows import windows_of


def transcript(text, name="talk", start=3599.0):
    words = tuple(Word(word, start + index / 2, start + index / 2 + 0.4) for index, word in enumerate(text.split()))
    return Transcript(name, (Segment(start, words[-1].end, text, words, ""),))


@pytest.mark.parametrize("suffix", ["srt", "VTT"])
def test_subtitles_read_back_as_the_same_text(suffix, tmp_path):
    text = r"Write <b>x</b> --> y &amp; {\an8} a\Nb 1 < 2, said Mr. Jones. " * 4 + "00:00:01,000 --> 00:00:02,000"
    write(path := tmp_path / f"talk.{suffix}", transcript(text))
    found = list(read_cues(enumerate(path.read_text().split("\n"), 1), "talk"))
    assert " ".join(cue.text for cue in found).replace("\u2060", "") == text
    assert found[0].start == 3599
    assert all(0 < cue.end - cue.start <= 7 for cue in found)
    assert all(first.end <= second.start for first, second in zip(found, found[1:], strict=False))  # noqa: RUF007
    assert not re.search("<[a-z/]", path.read_text())


def test_text_ids_and_json(tmp_path):
    first, second = transcript("Hello there."), transcript("你 好", "a b")
    write(path := tmp_path / "out.txt", first)
    assert path.read_text() == "Hello there.\n"
    write(path, [first, second])
    assert path.read_text() == "talk Hello there.\na_b 你 好\n"
    write(path := tmp_path / "out.json", first)
    assert json.loads(path.read_text())["segments"][0]["words"][1] == {"text": "there.", "start": 3599.5, "end": 3599.9}
    with pytest.raises(OptionError, match="a file for each"):
        write(tmp_path / "out.srt", [first, second])


def test_the_users_spelling():
    assert Spelling(["PyTorch", "New York"], False)("Pytorch is new 臺灣", "zh") == "PyTorch is new 台湾"
    assert Spelling([], False)("國", "ja") == "國"
    assert is_traditional("zh-TW", "") is True
    assert is_traditional(None, "這個國家") is True
    assert is_traditional("zh-CN", "這個") is False
    assert is_traditional("zh", "这个") is False


def test_a_long_recording_is_cut_in_its_pauses_and_its_silence_is_skipped():
    spans = [(start, start + 3.2) for start in [*np.arange(2, 60, 4.0), 130]]
    samples = recording(spans, 140)
    windows = list(windows_of(np.column_stack([samples, samples]).repeat(2, axis=0), 2 * RATE))
    assert len(windows) == 4
    assert all(window.end - window.start <= 30 for window in windows)
    assert all(sum(window.start <= start and end <= window.end for window in windows) == 1 for start, end in spans)
    last = windows[-1]
    assert last.end - last.start < 6
    assert np.corrcoef(last.samples, samples[round(last.start * RATE) :][: len(last.samples)])[0, 1] > 0.95


@pytest.mark.parametrize("seed", range(8))
def test_stray_scores_in_noise_do_not_stretch_a_window(seed):
    (window,) = windows_of(recording([(12, 15)], 27, seed=seed), RATE)
    assert 10.5 < window.start < 12
    assert 15 < window.end < 16.5


@pytest.mark.parametrize("level", [0, 1e-3, 0.1])
def test_silence_and_noise_have_no_windows(level):
    assert not list(windows_of(np.random.default_rng(0).normal(0, level, 35 * RATE), RATE))
