"""Recognise isolated spoken digits, with a left-to-right HMM over MFCCs for each word.

    python examples/hmm_spoken_digits.py FOLDER

FOLDER holds the Free Spoken Digit Dataset's files, named digit_speaker_take.wav. Takes 0 to 4 are held out.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from manystream import hmm
from manystream.runtime.audio import read_audio


def mfccs(path: Path) -> np.ndarray:
    """13 coefficients and their slopes, every 10 ms."""
    samples, rate = read_audio(path)
    x = samples.mean(axis=1, dtype=float)
    frames = sliding_window_view(x[1:] - 0.97 * x[:-1], rate // 40)[:: rate // 100]
    power = np.abs(fft.rfft(frames * np.hamming(frames.shape[1]), 2 * frames.shape[1])) ** 2
    mels = np.log1p(np.linspace(0, rate / 2, power.shape[1]) / 700)
    triangles = [
        np.interp(mels, corners, [0, 1, 0]) for corners in sliding_window_view(np.linspace(0, mels[-1], 26), 3)
    ]
    cepstra = fft.dct(np.log(power @ np.transpose(triangles) + 1e-10), norm="ortho")[:, :13]
    cepstra[:, 0] -= cepstra[:, 0].max()
    slopes = sliding_window_view(np.pad(cepstra, ((2, 2), (0, 0)), "edge"), 5, axis=0) @ np.arange(-2, 3) / 10
    return np.hstack([cepstra, slopes])


train, test, answers = {}, [], []
for path in sorted(Path(sys.argv[1]).rglob("*.wav")):
    digit, _, take = path.stem.split("_")
    if int(take) < 5:
        test.append(mfccs(path))
        answers.append(digit)
    else:
        train.setdefault(digit, []).append(mfccs(path))

shape = {"n_components": 6, "n_mix": 3, "topology": "left-to-right", "variance_floor": 0.01}
models = {digit: hmm.GMMHMM(**shape, n_iter=20, random_state=0).fit(takes) for digit, takes in train.items()}
heard = np.array(list(models))[np.argmax([model.score_sequences(test) for model in models.values()], axis=0)]
print(f"accuracy {np.mean(heard == answers):.4f} on {len(answers)} held-out recordings")
