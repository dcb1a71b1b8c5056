"""The recogniser of spoken words."""

import json
import shutil
from pathlib import Path

import kaldi_native_fbank
import numpy as np
import pytest
import soundfile
import soxr
from damage import assert_survives_damage, change_contents
from speaking import RATE, WORDS, recording, word, write_words
from typer.testing import CliRunner

from manystream import InputError, hmm, transcription
from manystream.cli.hmm import app
from manystream.hmm.words.recognizer import whole_word_scores
from manystream.hmm.words.recordings import labelled_recordings

STORED = Path(__file__).with_name("stored")


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    hmm.train(write_words(folder / "takes"), folder / "words.hmm")
    return folder / "words.hmm"


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_the_mfccs_are_kaldis(rate):
    samples = soxr.resample(recording(spans=[(0.2, 0.8)], seconds=1), RATE, rate)
    samples += np.random.default_rng(0).normal(0, 1e-3, len(samples)).astype(np.float32)
    options = kaldi_native_fbank.MfccOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither = rate, 0
    peer = kaldi_native_fbank.OnlineMfcc(options)
    peer.accept_waveform(rate, (32768 * samples).tolist())
    peer.input_finished()
    expected = [peer.get_frame(frame) for frame in range(peer.num_frames_ready)]
    np.testing.assert_allclose(hmm.mfcc(samples, rate), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("pattern", "labelling"),
    [
        ("{word}/{take}.wav", "folder"),
        ("{word}/{speaker}_nohash_{take}.wav", "folder"),
        ("all/{word}_{speaker}_{take}.wav", "name"),
        ("{speaker}/{word}_{speaker}_{take}.wav", "name"),
        ("{word}{take}.flac", "name"),
        ("{word} ({take}).WAV", "name"),
    ],
)
def test_words_come_from_folders_or_names(tmp_path, pattern, labelling):
    by_word, found = labelled_recordings(write_words(tmp_path, pattern, takes=3), None)
    assert ({name: len(files) for name, files in by_word.items()}, found) == (dict.fromkeys(WORDS, 3), labelling)


@pytest.mark.parametrize(
    ("pattern", "message"), [("take_{word}{take}.wav", "only one word"), ("{take}x{word}.wav", "only once")]
)
def test_names_that_give_no_words_are_refused(tmp_path, pattern, message):
    with pytest.raises(InputError, match=message):
        hmm.train(write_words(tmp_path, pattern, takes=2))


@pytest.mark.parametrize("name", WORDS)
def test_a_word_is_named_whatever_its_gain_rate_and_margins(model_path, name):
    model, take = hmm.load_words(model_path), word(name, 99)
    noisy = np.pad(take, RATE) + np.random.default_rng(0).normal(0, 1e-3, len(take) + 2 * RATE)
    forms = [(take, RATE), (take / 30, RATE), (soxr.resample(take, RATE, 48_000), 48_000), (noisy, RATE)]
    assert [[found.word for found in transcription.recognize_words(model, *form)] for form in forms] == [[name]] * 4


def test_each_word_of_a_long_recording_is_named_with_its_times(model_path):
    names = np.random.default_rng(0).choice(list(WORDS), 40).tolist()
    takes = [word(name, 100 + seed) for seed, name in enumerate(names)]
    samples = np.concatenate([np.pad(take, (RATE // 4, RATE - len(take) - RATE // 4)) for take in takes])
    found = transcription.recognize_words(model_path, samples, RATE)
    assert [item.word for item in found] == names
    np.testing.assert_allclose([item.start for item in found], np.arange(40) + 0.25, atol=0.06)


@pytest.mark.parametrize("seconds", [0.01, 0.4, 5])
def test_silence_and_hiss_have_no_words(model_path, seconds):
    hiss = np.random.default_rng(0).normal(0, 0.01, int(seconds * RATE))
    assert transcription.recognize_words(model_path, hiss, RATE) == []
    assert transcription.recognize_words(model_path, 0 * hiss, RATE) == []


def test_a_word_must_end_in_its_last_state():
    model = hmm.GaussianHMM(2)
    model.startprob_, model.transmat_ = np.array([1.0, 0]), np.array([[0.7, 0.3], [0, 1]])
    model.means_, model.covars_ = np.array([[0.0], [1]]), np.ones((2, 1))
    x = np.array([0.2, -0.1, 0.6])
    density = np.exp(-0.5 * (x[:, None] - [0, 1]) ** 2) / (2 * np.pi) ** 0.5
    expected = density[0, 0] * (0.7 * density[1, 0] * 0.3 + 0.3 * density[1, 1]) * density[2, 1]
    assert whole_word_scores(model, x[:, None], np.array([3])) == pytest.approx([np.log(expected)])


def test_the_command_goes_on_past_a_bad_file(tmp_path, model_path):
    soundfile.write(tmp_path / "my take.wav", word("left", 99), RATE)
    (tmp_path / "bad.wav").write_text("no audio")
    done = CliRunner().invoke(app, ["recognize", str(model_path), str(tmp_path)])
    assert (done.exit_code, done.stdout, done.stderr.count("bad.wav")) == (1, "my_take left\n", 1)
    done = CliRunner().invoke(app, ["recognize", str(model_path), str(tmp_path / "my take.wav"), "--json"])
    assert json.loads(done.stdout)["results"][0]["text"] == "left"


def test_the_two_kinds_of_file_are_told_apart(model_path):
    with pytest.raises(InputError, match="hmm recognize"):
        hmm.load(model_path)
    with pytest.raises(InputError, match="knows no words"):
        hmm.load_words(STORED / "gaussian-1.model")


def test_a_stored_model_opens_and_damage_is_refused(tmp_path):
    def use(path):
        return [found.word for found in transcription.recognize_words(path, word("down", 99), RATE)]

    assert use(STORED / "words-1.hmm") == ["down"]
    assert_survives_damage(Path(shutil.copy(STORED / "words-1.hmm", tmp_path)), use, change_contents)
