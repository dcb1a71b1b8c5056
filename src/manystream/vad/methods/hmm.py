"""A model of speech and one of noise, joined in an HMM and fitted to the recording itself, a few minutes at a time."""

import warnings

import numpy as np

from manystream.hmm import GaussianHMM, notices
from manystream.vad.framing import Frames, decibels

_STRETCH = 7500  # frames. The last stretch is up to twice as long
_EDGES = np.array([4, 16, 40, 112])  # bins
_STAYING, _DEPTH, _LEAST_CONTRAST = 0.98, 60, 2.5  # the last two in dB
_TEMPER = 3  # neighbouring frames overlap and are alike, so their evidence counts for less


def _scores(rows: np.ndarray) -> np.ndarray:
    x = np.maximum(rows, np.quantile(rows, 0.99) - _DEPTH).astype(np.float64)
    by_level = x[np.argsort(x.mean(axis=1), kind="stable")]
    model = GaussianHMM(2, "full", params="mc", init_params="", n_iter=10, covars_prior=0, threads=1, device="cpu")
    model.variance_floor, model.startprob_ = 0.01, np.full(2, 0.5)
    model.transmat_ = np.where(np.eye(2), _STAYING, 1 - _STAYING)
    model.means_ = np.array([by_level[: 1 + len(x) // 10].mean(axis=0), by_level[len(x) // 2 :].mean(axis=0)])
    model.covars_ = [np.diag(x.var(axis=0) / 4 + 1)] * 2
    with warnings.catch_warnings(action="ignore"), notices.muted():  # of silence, or of a state that is not needed
        model.fit(x)
    contrast = model.means_[1] - model.means_[0]
    if np.abs(contrast).max() < _LEAST_CONTRAST:  # both describe the noise
        return np.zeros(len(x))
    model.covars_ = model.covars_ * _TEMPER
    return model.predict_proba(x)[:, int(contrast.sum() > 0)]


class _Adapting:
    lookahead = 2 * _STRETCH

    def __init__(self) -> None:
        self._rows: list[np.ndarray] = []
        self._count = 0

    def push(self, frames: Frames, is_last: bool) -> np.ndarray | None:
        self._rows.append(decibels(np.add.reduceat(frames.power[:, : _EDGES[-1]], _EDGES[:-1], axis=1)))
        self._count, done = self._count + len(frames), []
        while self._count >= 2 * _STRETCH or (is_last and self._count):
            rows, size = np.concatenate(self._rows), _STRETCH if self._count >= 2 * _STRETCH else self._count
            done.append(_scores(rows[:size]))
            self._rows, self._count = [rows[size:]], self._count - size
        return np.concatenate(done) if done else None


def method() -> _Adapting:
    return _Adapting()
