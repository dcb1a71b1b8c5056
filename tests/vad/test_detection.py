from itertools import pairwise
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal
from speaking import RATE, SPANS, recording

from manystream import InputError, vad
from manystream.runtime.channels import Mixer
from manystream.runtime.modelfile import ModelFile
from manystream.vad.framing import FRAME_SECONDS
from manystream.vad.methods import cepstral, network
from manystream.vad.options import MethodName
from manystream.vad.smoothing import Smoother

soundfile = pytest.importorskip("soundfile")
METHODS = get_args(MethodName)
every_method = pytest.mark.parametrize("method", METHODS)


def assert_found(detection, spans=SPANS):
    np.testing.assert_allclose(detection.segments, spans, atol=0.16)


@every_method
@pytest.mark.parametrize(
    "change", [lambda x: x, lambda x: x + 0.5, lambda x: x * 1e-3, lambda x: np.clip(20 * x, -1, 1)]
)
def test_plain_offset_faint_and_clipped_speech(method, change):
    assert_found(vad.detect(change(recording()), RATE, method=method, min_silence=0.25))


@every_method
def test_speech_at_the_very_start_and_end(method):
    spans = [(0, 0.5), (2.0, 3.0)]
    found = vad.detect(recording(spans, 3.0), RATE, method=method)
    assert_found(found, spans)
    assert found.segments[-1].end <= found.duration == 3


@every_method
@pytest.mark.parametrize("x", [np.zeros(40_000), np.full(40_000, 0.3), recording([], noise=0.05), [0.1], np.ones(300)])
@pytest.mark.filterwarnings("error")
def test_silence_steady_noise_and_next_to_nothing(method, x):
    found = vad.detect(x, 22_050, scores=True, method=method)
    assert found.segments == []
    assert np.isfinite(found.scores).all()


@every_method
@pytest.mark.parametrize("rate", [16_000, 8000, 44_100])
def test_a_stream_finds_the_same_within_its_stated_delay(method, rate):
    x = signal.resample_poly(recording(seconds=6.5, noise=0.01), rate, RATE).astype(np.float32)
    whole, stream = vad.detect(x, rate, scores=True, method=method), vad.Stream(rate, method=method)
    bounds = np.cumsum([0, 0, 1, 1, *np.random.default_rng(0).integers(0, rate // 15, 400)]).clip(max=len(x))
    segments, scores = [], []
    for first, last in pairwise(bounds):
        segments += stream.push(x[first:last])
        scores += stream.scores.tolist()
        assert (len(scores) + 1) * stream.frame_seconds > last / rate - stream.score_delay
        assert len(segments) >= sum(end + stream.delay < last / rate for _, end in whole.segments)
    assert segments + stream.finish() == whole.segments != []
    np.testing.assert_allclose([*scores, *stream.scores], whole.scores, atol=2e-4)
    assert method != "network" or stream.delay < (0.45 if rate == RATE else 0.7)


def test_bytes_cut_anywhere():
    raw, stream = (recording() * 32768).astype("<i2").tobytes(), vad.Stream(RATE)
    segments, was_speaking = [], []
    for start in range(0, len(raw), 3201):
        segments += stream.push(raw[start : start + 3201])
        was_speaking.append(stream.is_speaking)
    assert segments + stream.finish() == vad.detect(np.frombuffer(raw, "<i2"), RATE).segments
    assert [was_speaking[tenth] for tenth in (5, 18, 30, 45)] == [False, True, False, True]


@pytest.mark.parametrize("signs", [(1, -1), (1, -0.8), (0, 1, -1), (1, -1, -1, 1)])
def test_channels_that_cancel(signs):
    x = recording(noise=0)[:, None] * signs + np.random.default_rng(0).normal(0.1, 1e-3, (6 * RATE, len(signs)))
    assert_found(vad.detect(x, RATE))


def test_channels_that_cancel_for_a_while_are_mixed_alike_in_any_chunks():
    x = recording()
    stereo = np.column_stack([x, np.where(np.arange(len(x)) < 3 * RATE, -x, x)])
    whole, mixer = Mixer(RATE, None).push(stereo), Mixer(RATE, None)
    bounds = np.sort(np.random.default_rng(0).integers(0, len(x), 200))
    np.testing.assert_array_equal(np.concatenate([mixer.push(part) for part in np.split(stereo, bounds)]), whole)
    np.testing.assert_allclose(np.abs(whole[RATE : 3 * RATE]), np.abs(x[RATE : 3 * RATE]), atol=1e-7)
    np.testing.assert_array_equal(whole[round(3.2 * RATE) :], x[round(3.2 * RATE) :])


def test_unrelated_channels_are_averaged():
    stereo = np.column_stack([recording(), recording([(2, 4)], seed=5)])
    np.testing.assert_allclose(Mixer(RATE, None).push(stereo), stereo.mean(axis=1), atol=1e-7)


@pytest.mark.parametrize(
    "change",
    [lambda w: None, np.transpose, np.ravel, lambda w: w[:-1], lambda w: w.astype(int), lambda w: w * np.float64(1e60)],
)
def test_a_model_with_a_missing_or_misshapen_array_is_refused(tmp_path, change):
    arrays = network.load(network.BUILT_IN)
    if (changed := change(arrays.pop("input.weights"))) is not None:
        arrays["input.weights"] = changed
    ModelFile("vad", 1, {"summary": {}}, arrays).save(tmp_path / "m")
    with pytest.raises(InputError, match=r"input\.weights"):
        vad.Stream(RATE, model=tmp_path / "m")


def test_the_hmm_goes_a_chunk_at_a_time(monkeypatch):
    monkeypatch.setattr("manystream.vad.methods.hmm._CHUNK_FRAMES", 375)
    found = vad.detect(np.concatenate([recording() * gain for gain in (1, 0.01, 3)]), RATE, method="hmm")
    assert_found(found, [(start + offset, end + offset) for offset in (0, 6, 12) for start, end in SPANS])


@given(st.lists(st.tuples(st.sampled_from([0, 0.4, 0.9]), st.integers(1, 25)), min_size=1), st.integers(1, 30))
def test_smoothing_in_chunks_against_a_plain_loop(runs, size):
    scores = np.repeat(*zip(*runs, strict=True))
    on, duration = np.zeros(len(scores), bool), len(scores) * FRAME_SECONDS
    for t, score in enumerate(scores):
        if score >= 0.5 or (score >= 0.35 and t and on[t - 1]):
            back = t
            while not on[t - 1 : t].any() and back > max(0, t - 8) and scores[back - 1] >= 0.35:
                back -= 1
            on[back : t + 1] = True
    frames, wanted = np.flatnonzero(on), []
    for run in np.split(frames, np.flatnonzero((np.diff(frames) - 1) * FRAME_SECONDS >= 0.15) + 1):
        if len(run) and (run[-1] + 1 - run[0]) * FRAME_SECONDS >= 0.1:
            wanted.append((max(0, run[0] * FRAME_SECONDS - 0.03), min(duration, (run[-1] + 1) * FRAME_SECONDS + 0.03)))
    smoother = Smoother()
    starts = range(0, len(scores), size)
    segments = []
    for start in starts:
        segments += smoother.push(scores[start : start + size], duration, is_last=start == starts[-1])
    np.testing.assert_allclose(segments, wanted, atol=1e-6)


def test_the_cepstrum_is_that_of_the_predictors_spectrum():
    x = recording([(0, 0.1)], 0.1, 0.01).astype(float)
    lags = np.correlate(x, x, "full")[len(x) - 1 :][:13]
    predictor = linalg.solve_toeplitz(lags[:-1], lags[1:])
    envelope = (lags[0] - predictor @ lags[1:]) / np.abs(np.fft.rfft([1, *-predictor], 1 << 14)) ** 2
    np.testing.assert_allclose(cepstral.cepstrum(lags[:, None])[:, 0], np.fft.irfft(np.log(envelope))[:13], atol=1e-8)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 8000, 1, "ULAW"),
        ("a.WAV", 96_000, 6, "PCM_24"),
        ("a.flac", 11_025, 2, "PCM_16"),
        ("a.ogg", 48_000, 2, "VORBIS"),
        ("a.mp3", 44_100, 1, "MPEG_LAYER_III"),
    ],
)
def test_formats(tmp_path, name, rate, channels, subtype):
    x = signal.resample_poly(recording(), rate, RATE)[:, None] * np.eye(channels)[-1]
    with soundfile.SoundFile(tmp_path / name, "w", rate, channels, subtype) as file:
        for part in np.array_split(x, 20):
            file.write(part)
    assert_found(vad.detect(tmp_path / name))
    assert channels == 1 or vad.detect(tmp_path / name, channel=1).segments == []


def test_bad_files(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not audio at all, whatever its name says")
    soundfile.write(tmp_path / "header.wav", [], RATE)
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], RATE, "FLOAT")
    soundfile.write(tmp_path / "cut.flac", recording(), RATE)
    (tmp_path / "cut.flac").write_bytes((tmp_path / "cut.flac").read_bytes()[:30_000])
    causes = {"empty": "is empty", "text": "not audio", "header": "no samples", "nan": "NaN", "cut": "damaged"}
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"{path.name}: .*{causes[path.stem]}"):
            vad.detect(path)


def test_the_built_in_network_is_small_and_a_stored_one_of_version_1_opens():
    assert network.BUILT_IN.stat().st_size < 10**6
    stored = Path(__file__).with_name("stored")
    found = vad.detect(recording(), RATE, scores=True, model=stored / "vad-1.model")
    np.testing.assert_allclose(found.scores, np.load(stored / "vad-1.scores.npy"), atol=2e-3)
