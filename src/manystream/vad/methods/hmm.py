"""Detect speech with an HMM of two states, noise and speech, which is fitted to the recording itself."""

import warnings

import numpy as np

from manystream.hmm import GaussianHMM, notices
from manystream.vad.framing import Frames, decibels

_CHUNK_FRAMES = 7500  # a new model is fitted to every two minutes. The last chunk is up to twice as long
_BAND_EDGES = np.array([4, 16, 40, 112])  # in bins
_SELF_TRANSITION = 0.98
_DYNAMIC_RANGE_DB = 60  # lower levels are raised to this far below the loud frames
_MIN_CONTRAST_DB = 2.5  # two states that differ by less in every band both describe the noise
_COVARIANCE_INFLATION = 3  # neighbouring frames overlap and are alike, so each one's evidence must count for less


def _initial_model(levels: np.ndarray) -> GaussianHMM:
    """Return a model whose states start at the quietest tenth of the frames and at the louder half."""
    model = GaussianHMM(
        n_components=2,
        covariance_type="full",
        params="mc",
        init_params="",
        n_iter=10,
        covars_prior=0,
        variance_floor=0.01,
        threads=1,
        device="cpu",
    )
    model.startprob_ = np.full(2, 0.5)
    model.transmat_ = np.where(np.eye(2), _SELF_TRANSITION, 1 - _SELF_TRANSITION)
    quietest_first = levels[np.argsort(levels.mean(axis=1), kind="stable")]
    quiet_frames = quietest_first[: 1 + len(levels) // 10]
    loud_frames = quietest_first[len(levels) // 2 :]
    model.means_ = np.array([quiet_frames.mean(axis=0), loud_frames.mean(axis=0)])
    covariance = np.diag(levels.var(axis=0) / 4 + 1)
    model.covars_ = [covariance, covariance]
    return model


def _speech_posteriors(levels: np.ndarray) -> np.ndarray:
    """Fit a model to levels [frame, band] in dB, and return each frame's posterior of the louder state."""
    levels = np.maximum(levels, np.quantile(levels, 0.99) - _DYNAMIC_RANGE_DB).astype(np.float64)
    model = _initial_model(levels)
    # Training warns about silence, or about a state that is not needed. Both are normal here.
    with warnings.catch_warnings(action="ignore"), notices.muted():
        model.fit(levels)
    contrast = model.means_[1] - model.means_[0]
    if np.abs(contrast).max() < _MIN_CONTRAST_DB:
        return np.zeros(len(levels))
    model.covars_ = model.covars_ * _COVARIANCE_INFLATION
    speech_state = 1 if contrast.sum() > 0 else 0
    return model.predict_proba(levels)[:, speech_state]


class _ChunkedHMM:
    """Collects the frames' band levels, and scores a chunk once it is certain that the next one will be whole."""

    lookahead = 2 * _CHUNK_FRAMES

    def __init__(self) -> None:
        self._pending_levels: list[np.ndarray] = []
        self._pending_frames = 0

    def _score_next(self, frame_count: int) -> np.ndarray:
        levels = np.concatenate(self._pending_levels)
        self._pending_levels = [levels[frame_count:]]
        self._pending_frames -= frame_count
        return _speech_posteriors(levels[:frame_count])

    def push(self, frames: Frames, is_last: bool) -> np.ndarray | None:
        band_powers = np.add.reduceat(frames.power[:, : _BAND_EDGES[-1]], _BAND_EDGES[:-1], axis=1)
        self._pending_levels.append(decibels(band_powers))
        self._pending_frames += len(frames)
        scores = []
        while self._pending_frames >= 2 * _CHUNK_FRAMES:
            scores.append(self._score_next(_CHUNK_FRAMES))
        if is_last and self._pending_frames:
            scores.append(self._score_next(self._pending_frames))
        return np.concatenate(scores) if scores else None


def method() -> _ChunkedHMM:
    """Return this method, for one stream."""
    return _ChunkedHMM()
