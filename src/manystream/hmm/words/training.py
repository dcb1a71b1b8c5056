"""Train a model for each word, from recordings."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from manystream.hmm import notices
from manystream.hmm.mixture import GMMHMM
from manystream.hmm.options import READING
from manystream.hmm.words.features import FRAMES_PER_SECOND, LOWEST_RATE, word_features
from manystream.hmm.words.recognizer import WordRecognizer
from manystream.hmm.words.recordings import labelled_recordings, read_word, resampled
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.families import HMM
from manystream.runtime.files import FilePath
from manystream.runtime.options import flag
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress
from manystream.runtime.recordings import Paths
from manystream.runtime.threads import map_in_order
from manystream.runtime.wording import counted

_MAX_RATE = 16_000
_FIXED_OPTIONS = (*READING, "emission", "topology")
# These were chosen by cross-validation on the training takes of the Free Spoken Digit Dataset.
_FRAMES_PER_STATE = 5
_STATE_RANGE = (3, 24)
_RECORDINGS_PER_COMPONENT = 7
_MAX_COMPONENTS = 12
_VARIANCE_FLOOR = 0.3
_VARIANCE_FLOOR_OF_ONE_RECORDING = 1.0  # a few recordings show too little of a word's spread, so this falls with more
_MAX_ITERATIONS = 15
_TOLERANCE = 1e-3
_NOISE_DB = (12, 35)  # below the word's level
_MAX_NOISE_SECONDS = 0.2  # before the word, and after it
_MAX_SPEED_CHANGE = 0.08


def _altered(samples: np.ndarray, rate: int, random: np.random.Generator) -> np.ndarray:
    """Return a recording as another take might be: a little faster or slower, and in noise that outlasts it."""
    samples = resampled(samples, rate * (1 + random.uniform(-_MAX_SPEED_CHANGE, _MAX_SPEED_CHANGE)), rate)
    word_level = np.abs(samples).max() / 4
    padded = np.pad(samples, random.integers(1 + int(_MAX_NOISE_SECONDS * rate), size=2))
    noise = random.standard_normal(len(padded))
    noise[1:] += random.uniform(0, 1) * noise[:-1]  # most rooms have more noise in the bass
    return padded + noise * (word_level / noise.std() * 10 ** (-random.uniform(*_NOISE_DB) / 20))


def _examples(file: FilePath, take: tuple[np.ndarray, int], rate: int, random: np.random.Generator) -> list[np.ndarray]:
    """Return the features of a recording, and of an altered copy."""
    samples = resampled(*take, rate)
    features, _ = word_features(samples, rate)
    if len(features) < _STATE_RANGE[0]:
        raise InputError(f"{file}: is silent, or too short for a word; record it again, or remove it")
    return [features, word_features(_altered(samples, rate, random), rate)[0]]


def _fit_word(examples: list[np.ndarray], takes: int, options: Mapping[str, Any]) -> GMMHMM:
    lengths = [len(rows) for rows in examples]
    prior = 1 + options.get("prior", 0.01)
    model = GMMHMM(
        options.get("states", int(np.clip(round(np.median(lengths) / _FRAMES_PER_STATE), *_STATE_RANGE))),
        options.get("components", int(np.clip(takes // _RECORDINGS_PER_COMPONENT, 1, _MAX_COMPONENTS))),
        min_covar=0.0,
        transmat_prior=prior,
        covariance_type=options.get("covariance", "diag"),
        random_state=options.get("seed", 0),
        n_iter=options.get("max_iterations", _MAX_ITERATIONS),
        tol=options.get("tolerance", _TOLERANCE) * sum(lengths),
        variance_floor=options.get(
            "variance_floor", max(_VARIANCE_FLOOR, _VARIANCE_FLOOR_OF_ONE_RECORDING / takes**0.5)
        ),
        topology="left-to-right",
        n_init=options.get("restarts", 1),
        device=options.get("device", "auto"),
        threads=options.get("threads"),
    )
    with notices.muted(), warnings.catch_warnings(action="ignore"):  # they speak of arguments that this user lacks
        return model.fit(np.concatenate(examples), lengths)


def train_words(
    data: Paths, path: FilePath | None, options: Mapping[str, Any], progress: Progress
) -> tuple[WordRecognizer, int]:
    """Return a recogniser of the words in these recordings, and the number of frames that it was trained on."""
    for name in _FIXED_OPTIONS:
        if name in options:
            raise OptionError(f"{flag(name)} does not apply to recordings; leave it out")
    files_by_word, labelling = labelled_recordings(data, options.get("labels"))
    files = [file for word_files in files_by_word.values() for file in word_files]
    check_outputs([path], files, HMM)
    read = partial(read_word, channel=options.get("channel"))
    takes = dict(zip(files, map_in_order(read, files, pick_threads(options.get("threads"))), strict=True))
    slowest = min(takes, key=lambda file: takes[file][1])
    rate = min(_MAX_RATE, takes[slowest][1])
    if rate < LOWEST_RATE:
        raise InputError(f"{slowest}: has only {rate} samples a second; give {LOWEST_RATE:,} or more")
    shown = ", ".join(list(files_by_word)[:12]) + ", …" * (len(files_by_word) > 12)
    progress.say(f"{counted(len(files), 'recording')} at {rate:,} Hz, of these words by {labelling}: {shown}")

    random = np.random.default_rng(options.get("seed", 0))
    models = {}
    lengths: list[int] = []
    for done, (word, word_files) in enumerate(files_by_word.items()):
        progress.update(done / len(files_by_word), word)
        examples = [rows for file in word_files for rows in _examples(file, takes[file], rate, random) if len(rows)]
        models[word] = _fit_word(examples, len(word_files), options)
        lengths += map(len, examples)
    return WordRecognizer(models, rate, max(lengths) / FRAMES_PER_SECOND), sum(lengths)
