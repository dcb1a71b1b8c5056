"""`max_speech`, which cuts long speech at its best pauses."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from speaking import RATE, recording

from manystream import OptionError, vad
from manystream.vad.framing import FRAME_SECONDS
from manystream.vad.smoothing import Smoother


def segments_of(scores, chunk, **options):
    smoother, found = Smoother(**options), []
    for start in range(0, len(scores), chunk):
        stop = min(start + chunk, len(scores))
        found += smoother.push(scores[start:stop], np.inf, is_last=stop == len(scores))
    return found


def test_the_cut_is_in_the_longest_pause_or_else_at_the_lowest_score():
    scores = np.full(1000, 0.9, np.float32)
    scores[20:45] = scores[200:204] = scores[300:312] = scores[450:452] = 0
    scores[700] = 0.8
    found = segments_of(scores, 1000, max_speech=500 * FRAME_SECONDS, min_silence=1, padding=0)
    assert np.round(np.divide(found, FRAME_SECONDS)).tolist() == [[0, 300], [312, 450], [452, 700], [700, 1000]]


@given(st.integers(0, 1000), st.integers(1, 50), st.floats(0.3, 3), st.floats(0, 0.1), st.floats(0, 1))
def test_no_segment_is_too_long_and_no_speech_is_lost(seed, chunk, max_speech, padding, min_silence):
    random = np.random.default_rng(seed)
    scores = (random.random(60) ** 0.4).repeat(random.integers(1, 20, 60)).astype(np.float32)
    options = {"padding": padding, "min_silence": min_silence, "min_speech": 0.1}
    found = segments_of(scores, chunk, max_speech=max_speech, **options)
    assert found == segments_of(scores, len(scores), max_speech=max_speech, **options)
    assert all(0 < end - start <= max_speech for start, end in found)
    assert all(first.end <= second.start for first, second in pairwise(found))
    times = (np.flatnonzero(scores >= 0.5)[:, None] + 0.5) * FRAME_SECONDS
    uncut, cut = (np.reshape(spans, (-1, 2)) for spans in (segments_of(scores, len(scores), **options), found))
    np.testing.assert_array_equal(
        *(((times > spans[:, 0]) & (times < spans[:, 1])).any(axis=1) for spans in (uncut, cut))
    )


def test_the_options_of_the_command_reach_detect():
    assert len(vad.detect(recording(), RATE, min_silence=3, threads=1, device="cpu").segments) == 1
    assert vad.detect(recording(), RATE, min_silence=3, max_speech=3).segments == vad.detect(recording(), RATE).segments
    with pytest.raises(OptionError, match="leaves no room"):
        vad.detect(recording(), RATE, max_speech=1, padding=0.5)
