"""Recognise isolated spoken digits, with a left-to-right HMM over MFCCs for each word.

    python examples/hmm_spoken_digits.py FOLDER

FOLDER holds the Free Spoken Digit Dataset's files, named digit_speaker_take.wav. Takes 0 to 4 are held out.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from manystream import hmm
from manystream.runtime.audio import read_audio

PRE_EMPHASIS = 0.97
MEL_BANDS = 24
COEFFICIENTS = 13
HELD_OUT_TAKES = 5


def power_spectra(signal: np.ndarray, rate: int) -> np.ndarray:
    """Return the power [frame, bin] of frames of 25 ms, one every 10 ms."""
    frame_size = rate // 40
    hop = rate // 100
    emphasised = signal[1:] - PRE_EMPHASIS * signal[:-1]
    frames = sliding_window_view(emphasised, frame_size)[::hop]
    return np.abs(fft.rfft(frames * np.hamming(frame_size), 2 * frame_size)) ** 2


def mel_filters(bins: int, rate: int) -> np.ndarray:
    """Return triangular filters [bin, band] that are evenly spaced on the mel scale."""
    mels = np.log1p(np.linspace(0, rate / 2, bins) / 700)
    corners = np.linspace(0, mels[-1], MEL_BANDS + 2)
    return np.transpose([np.interp(mels, triangle, [0, 1, 0]) for triangle in sliding_window_view(corners, 3)])


def slopes(cepstra: np.ndarray) -> np.ndarray:
    """Return each coefficient's least-squares slope over the five frames around each frame."""
    padded = np.pad(cepstra, ((2, 2), (0, 0)), "edge")
    offsets = np.arange(-2, 3)
    return sliding_window_view(padded, len(offsets), axis=0) @ offsets / (offsets @ offsets)


def mfccs(path: Path) -> np.ndarray:
    """Return a row for every 10 ms of a recording, with 13 cepstral coefficients and their slopes."""
    samples, rate = read_audio(path)
    power = power_spectra(samples.mean(axis=1, dtype=float), rate)
    log_bands = np.log(power @ mel_filters(power.shape[1], rate) + 1e-10)
    cepstra = fft.dct(log_bands, norm="ortho")[:, :COEFFICIENTS]
    cepstra[:, 0] -= cepstra[:, 0].max()  # so that the recording's loudness does not matter
    return np.hstack([cepstra, slopes(cepstra)])


def train_word(recordings: list[np.ndarray]) -> hmm.GMMHMM:
    """Return a model of one word, with six states in a row and three Gaussians in each."""
    model = hmm.GMMHMM(6, n_mix=3, topology="left-to-right", variance_floor=0.01, n_iter=20, random_state=0)
    return model.fit(recordings)


def main(folder: Path) -> None:
    """Train a model for each digit, and print how many of the held-out recordings the likeliest model gets right."""
    training_by_digit = defaultdict(list)
    test_recordings = []
    test_digits = []
    for path in sorted(folder.rglob("*.wav")):
        digit, _speaker, take = path.stem.split("_")
        if int(take) < HELD_OUT_TAKES:
            test_recordings.append(mfccs(path))
            test_digits.append(digit)
        else:
            training_by_digit[digit].append(mfccs(path))

    digits = np.array(list(training_by_digit))
    models = [train_word(recordings) for recordings in training_by_digit.values()]
    log_likelihoods = [model.score_sequences(test_recordings) for model in models]  # [digit, recording]
    recognised = digits[np.argmax(log_likelihoods, axis=0)]
    print(f"accuracy {np.mean(recognised == test_digits):.4f} on {len(test_digits)} held-out recordings")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
