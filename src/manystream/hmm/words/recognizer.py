"""The models of all words, and their file."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from manystream.hmm import loading, storage
from manystream.hmm.builtin import BuiltInHMM
from manystream.hmm.words.features import FEATURES, FRAMES_PER_SECOND, HIGHEST_RATE, LOWEST_RATE, word_features
from manystream.hmm.words.recordings import resampled
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors

_LEAST_PROBABILITY = 1e-300
_ACOUSTIC_SCALE = 0.05  # frames overlap and are not independent, so the likelihoods themselves are far too sure


class Word(NamedTuple):
    """A word in a recording. Its times are in seconds."""

    word: str
    start: float
    end: float
    probability: float  # given that it is one of the model's words


def whole_word_scores(model: BuiltInHMM, rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the log probability of each sequence and of its ending in the last state, so that no prefix matches."""
    sequences, parameters, _ = model._inference_inputs(rows, lengths)
    posteriors = np.empty((len(rows), model.n_components))
    log_likelihoods = sequences.posteriors(parameters, posteriors)
    return log_likelihoods + np.log(np.maximum(posteriors[lengths.cumsum() - 1, -1], _LEAST_PROBABILITY))


class WordRecognizer:
    """Names spoken words. `models` has an HMM for each word, which reads audio of `rate` samples a second.

    `transcription.recognize_words` applies it to files, and finds the words of a long recording.
    """

    def __init__(self, models: Mapping[str, BuiltInHMM], rate: int, longest_seconds: float) -> None:
        self.models = dict(models)
        self.rate = rate
        self.longest_seconds = longest_seconds  # of a word in training

    @property
    def words(self) -> list[str]:
        """The words that the model knows."""
        return list(self.models)

    def name_clips(self, clips: Sequence[np.ndarray], rate: float) -> list[Word | None]:
        """Return the word in each clip, which is one channel of floats, or None for one that is silent or too short."""
        found = [word_features(resampled(clip, rate, self.rate), self.rate) for clip in clips]
        lengths = np.array([len(rows) for rows, _ in found if len(rows)], int)
        if not len(lengths):
            return [None] * len(clips)
        all_rows = np.concatenate([rows for rows, _ in found])
        scores = np.transpose([whole_word_scores(model, all_rows, lengths) for model in self.models.values()])
        probabilities = iter(softmax(_ACOUSTIC_SCALE * scores, axis=1))
        names = self.words
        words: list[Word | None] = []
        for rows, frames in found:
            if len(rows):
                row = next(probabilities)
                start, end = frames.start / FRAMES_PER_SECOND, (frames.stop + 1) / FRAMES_PER_SECOND
                words.append(Word(names[row.argmax()], start, end, float(row.max())))
            else:
                words.append(None)
        return words

    def save(self, path: FilePath) -> None:
        """Write a model file that `load_words` reads."""
        parts = [storage.to_file(model) for model in self.models.values()]
        header = {"words": self.words, "rate": self.rate, "longest_seconds": self.longest_seconds}
        header["parts"] = [part.header for part in parts]
        arrays = {f"{index}/{name}": array for index, part in enumerate(parts) for name, array in part.arrays.items()}
        ModelFile(storage.WORDS, storage.WORDS_VERSIONS[storage.WORDS], header, arrays).save(path)


def load_words(path: FilePath, *, device: str = "auto", threads: int | None = None) -> WordRecognizer:
    """Return the model that `hmm train` made from recordings. A damaged file raises an `InputError`."""
    file = ModelFile.load(path, storage.WORDS_VERSIONS | storage.VERSIONS)
    if file.kind != storage.WORDS:
        raise InputError(f"{path}: is one HMM, and knows no words; train on a folder of recordings")
    with translate_read_errors(path):
        arrays_by_part: dict[str, dict[str, np.ndarray]] = {}
        for key, array in file.arrays.items():
            index, name = key.split("/")
            arrays_by_part.setdefault(index, {})[name] = array
        models = {}
        for number, (word, header) in enumerate(zip(file.header["words"], file.header["parts"], strict=True)):
            models[word] = loading.from_contents(header, arrays_by_part[str(number)], device, threads)
        rate, longest_seconds = file.header["rate"], float(file.header["longest_seconds"])
        has_words = bool(models) and all(isinstance(word, str) for word in models)
        reads_features = all(hasattr(model, "means_") and model.n_features == FEATURES for model in models.values())
        if not (has_words and reads_features and type(rate) is int and LOWEST_RATE <= rate <= HIGHEST_RATE):
            raise ValueError("its words, features and sample rate do not fit together")
    return WordRecognizer(models, rate, longest_seconds)
