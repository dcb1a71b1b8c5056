import pytest

from manystream.runtime.errors import InputError
from manystream.runtime.files import numbered_lines
from manystream.runtime.subtitles import is_subtitles, read_cues

SRT = """1
00:00:00,500 --> 00:00:02,250 X1:40 X2:600 Y1:20 Y2:50
{\\an8}<font color="#ffffff">Tom &amp; <i>Jerry</i></font>
said 2 < 3 > 1

2
01:00:03,000 --> 01:00:04,000
1984

3
01:00:05,000 --> 01:00:06,000

"""
VTT = """WEBVTT - a talk
Kind: captions

STYLE
::cue { color: red }

opening
00:00.500 --> 00:02.250 align:start
<v Ann>Tom &amp; <00:01.000><c.loud>Jerry</c>
said 2 &lt; 3 &gt; 1

NOTE checked
twice

01:00:03.000 --> 01:00:04.000
<ruby>1984<rt>nineteen</rt></ruby>

01:00:05.000 --> 01:00:06.000
"""
CUES = [(0.5, 2.25, "Tom & Jerry said 2 < 3 > 1"), (3603, 3604, "1984"), (3605, 3606, "")]


def read(text):
    return list(read_cues(numbered_lines([text]), "talk"))


@pytest.mark.parametrize("text", [SRT, VTT, "\n" + SRT.replace("\n\n", "\n"), SRT.replace("\nsaid", "\n\nsaid")])
def test_cues_have_times_and_plain_text(text):
    assert is_subtitles(text.splitlines()[:3])
    assert read(text) == CUES


@pytest.mark.parametrize("lines", [[], ["1"], ["1", "2"], ["u1 a --> b"], ["0.5 2.25"], ["WEBVTTX"]])
def test_other_text_is_not_subtitles(lines):
    assert not is_subtitles(lines)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("01:00:04,000", "01:00:02,000", "line 7: the cue ends before"),
        ("01:00:04,000", "soon", "line 7: cannot read the times"),
        ("01:00:03,000 -->", "01:00:03,000 ->", "line 7: cannot read the times"),
        ("1\n00:00:00", "Title\n\n1\n00:00:00", "before any cue"),
    ],
)
def test_bad_subtitles_are_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        read(SRT.replace(old, new))
