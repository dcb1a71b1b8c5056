import math
import os

import numpy as np
import pytest
from speaking import RATE, SPANS, recording
from speech_labels import SAMPLES

from manystream import InputError, OptionError, vad
from manystream.runtime.recordings import recordings
from manystream.vad import output
from manystream.vad.labels.formats import read_labels
from manystream.vad.labels.references import find_references

soundfile = pytest.importorskip("soundfile")


@pytest.fixture
def labels(tmp_path):
    def write(text):
        (tmp_path / "labels").write_text(text, "utf-8")
        return tmp_path / "labels"

    return write


@pytest.mark.parametrize("name", SAMPLES)
def test_labels_as_users_have_them(labels, name):
    [segments] = read_labels(labels(SAMPLES[name])).values()
    np.testing.assert_allclose(segments, SPANS)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("u1 rec 0.5 -1", {"rec": [(0.5, math.inf)]}),
        ("u1 2001 0.5 1", {"2001": [(0.5, 1)]}),
        ("rec 0.5 0.75 1", {"rec": [(0.5, 0.75)]}),
        ("start,end,label\n0.5,2.25,speech; loud", {"": [(0.5, 2.25)]}),
        ("0.2 0.6 hi\n1.0 2.5 how are you doing today", {"": [(0.2, 0.6), (1, 2.5)]}),
        ("recording,start,end\n", {}),
    ],
)
def test_rows_that_look_like_others(labels, text, wanted):
    assert read_labels(labels(text)) == wanted


def test_a_word_in_a_transcript_is_not_taken_for_a_class(labels):
    words = "we the people value freedom of speech and no less our right to meet in peace or make music at night by law"
    text = "".join(f"{second}\t{second + 1}\t{word}\n" for second, word in enumerate(words.split()))
    assert len(read_labels(labels(text))[""]) == len(words.split()) - 1  # all but "music"


@pytest.mark.parametrize(("first", "second"), [("speech", "Anna"), ("0", "2")])
def test_classes_that_may_be_speech_are_asked_for(labels, first, second):
    path = labels(f"0\t1\t{first}\n1\t2\t{second}\n")
    with pytest.raises(InputError, match="--speech-labels"):
        read_labels(path)
    assert find_references({"a": "a.wav"}, path, f"x, {second.upper()}") == {"a": [(1, 2)]}
    with pytest.raises(OptionError, match="no interval has the label x"):
        find_references({"a": "a.wav"}, path, "x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hello\n", "has no start and end; give .* TextGrid"),
        ("what was said\nin two lines\n", "not a time|no columns"),
        ("t0,t1\n1,2\n", "name them start and end"),
        ("u1 a 0 1\nu2 a 2\n", "line 2"),
        ('{"segments": [{"start": 1}]}', "has no start and end"),
        ("SPEAKER a 1 0 1 <NA>\n2 3\n", "line 2: not a line of RTTM"),
        (SAMPLES["textgrid-short"][:-12], "ends early"),
    ],
)
def test_other_text_is_refused(labels, text, message):
    with pytest.raises(InputError, match=message):
        read_labels(labels(text))


@pytest.mark.parametrize("format_name", ["text", "json", "csv", "rttm", "kaldi"])
@pytest.mark.parametrize(
    "names",
    [
        ["=a b", "c", "silent"],
        ["1", "2001", "3"],
        ["stop", "Total", "audio"],
        ["music", "speech", "noise"],
        ["[2020]a,b;c", '"q', "#"],
        ["A", "a", "a.1"],
        ["x/a", "y/a", "z/a"],
        [os.fsdecode(b"\xe9"), os.fsdecode(b"\xe8"), "会议"],
    ],
)
def test_what_is_written_is_read_back(tmp_path, labels, format_name, names):
    paths = [tmp_path / f"{name}.wav" for name in names]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    files = recordings(paths)
    wanted = dict(zip(files, [[(1, 2)], [(3.5, 4.25)], []], strict=True))
    found = {name: vad.Detection(segments, 6) for name, segments in wanted.items()}
    if format_name == "kaldi":  # it cannot name a silent recording
        wanted[list(files)[-1]] = None
    assert find_references(files, labels("\n".join(output.lines(found, format_name, True)))) == wanted


def test_names_are_matched_however_they_are_spelled(labels):
    path = labels("file,start,end\nC:\\data\\TALK.wav,1,2\ncaf\u00e9,3,4\n")
    assert find_references({"talk": "", "cafe\u0301": ""}, path) == {"talk": [(1, 2)], "cafe\u0301": [(3, 4)]}
    with pytest.raises(InputError, match="spell it one way"):
        find_references({"talk": ""}, labels("talk 1 2\nTalk 3 4\n"))


def test_a_recording_that_the_labels_leave_out_must_be_silent(tmp_path, labels):
    soundfile.write(tmp_path / "a.wav", recording(), RATE)
    soundfile.write(tmp_path / "b.wav", recording([]), RATE)
    path = labels("u1 a 1 2.2\nu2 a 3.4 -1\n")
    assert vad.evaluate(tmp_path, path).audio_seconds == 12
    assert vad.evaluate(tmp_path / "b.wav", path).recall == 1
    soundfile.write(tmp_path / "c.wav", recording(), RATE)
    with pytest.raises(InputError, match=r"c\.wav: seems to hold speech"):
        vad.evaluate(tmp_path, path)


def test_a_textgrid_beside_its_recording_in_praats_utf_16(tmp_path):
    (tmp_path / "a.TextGrid").write_text(SAMPLES["textgrid-short"].replace("hi", "你好"), "utf-16")
    assert find_references({"a": tmp_path / "a.wav"}, None, encoding="utf-16") == {"a": SPANS}
