"""Predict the labels of a file's samples, and count how many are right."""

from typing import NamedTuple, Unpack

import numpy as np

from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import FilePath, display_name
from manystream.svm.files import as_labels, read
from manystream.svm.model import Model
from manystream.svm.options import ReadOptions


class Predictions(NamedTuple):
    """The results for one file."""

    labels: np.ndarray
    probabilities: np.ndarray | None  # [sample, class], if they were asked for
    correct: int | None  # the number of right labels, if the file has labels


def _count_correct(predicted: np.ndarray, actual: np.ndarray, classes: np.ndarray) -> int:
    # Labels are all text if one of them is a word, so "1.0" on one side must still equal 1 on the other.
    normalised = {label: as_labels([str(label)]).item() for label in {*classes.tolist(), *actual.tolist()}}
    pairs = zip(predicted.tolist(), actual.tolist(), strict=True)
    return sum(normalised[ours] == normalised[theirs] for ours, theirs in pairs)


def predict_file(model: Model, path: FilePath, probabilities: bool, **options: Unpack[ReadOptions]) -> Predictions:
    """Classify a file's samples. With `probabilities`, the likeliest class wins instead of the votes, as in LIBSVM."""
    if probabilities and not model.has_probabilities:
        raise InputError("this model has no probabilities; train it with --probability, or -b 1")
    samples = read(path, model, **options)
    class_probabilities = None
    try:
        if probabilities:
            class_probabilities = model.predict_proba(samples.X)
            labels = model.classes[class_probabilities.argmax(axis=1)]
        else:
            labels = model.predict(samples.X)
    except DataError as error:
        raise InputError(f"{display_name(path)}: {str(error).removeprefix('X ')}") from None
    correct = None if samples.labels is None else _count_correct(labels, samples.labels, model.classes)
    return Predictions(labels, class_probabilities, correct)
