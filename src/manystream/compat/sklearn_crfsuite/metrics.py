"""scikit-learn's measures, over all the tokens of all sequences."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from sklearn import metrics

from manystream.compat.sklearn_crfsuite.utils import flatten

Labels: TypeAlias = Iterable[Sequence[str]]


def _flattening(measure: Callable[..., Any], *positional_names: str) -> Callable[..., Any]:
    """Return `measure` for a list of labels per sequence.

    sklearn-crfsuite takes the arguments `positional_names` by position, and scikit-learn takes them only by keyword.
    """

    def flat_measure(y_true: Labels, y_pred: Labels, *values: Any, **options: Any) -> Any:
        keywords = dict(zip(positional_names[: len(values)], values, strict=True))
        return measure(flatten(y_true), flatten(y_pred), **keywords, **options)

    # Pickle finds a scorer's function by this name.
    flat_measure.__name__ = flat_measure.__qualname__ = f"flat_{measure.__name__}"
    return flat_measure


flat_accuracy_score = _flattening(metrics.accuracy_score)
flat_precision_score = _flattening(metrics.precision_score)
flat_recall_score = _flattening(metrics.recall_score)
flat_f1_score = _flattening(metrics.f1_score)
flat_fbeta_score = _flattening(metrics.fbeta_score, "beta")
flat_classification_report = _flattening(metrics.classification_report, "labels")


def sequence_accuracy_score(y_true: Labels, y_pred: Labels) -> float:
    """Return the share of sequences with no wrong label."""
    is_right = [list(gold) == list(predicted) for gold, predicted in zip(y_true, y_pred, strict=True)]
    return sum(is_right) / max(1, len(is_right))
