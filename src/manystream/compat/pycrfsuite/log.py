"""The text of CRFsuite's training log, and the records that python-crfsuite parses out of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from manystream.crf.held_out import HeldOut
from manystream.crf.run import Step

_ITERATION_LINES = {
    "loss": "Loss: {:f}",
    "feature_norm": "Feature norm: {:f}",
    "error_norm": "Error norm: {:f}",
    "active_features": "Active features: {}",
    "linesearch_trials": "Line search trials: {}",
    "linesearch_step": "Line search step: {:f}",
    "time": "Seconds required for this iteration: {:.3f}",
}
_TITLES = {
    "lbfgs": "L-BFGS optimization",
    "l2sgd": "Stochastic Gradient Descent (SGD)",
    "ap": "Averaged perceptron",
    "pa": "Passive Aggressive",
    "arow": "Adaptive Regularization of Weights (AROW)",
}
_LBFGS_NAMES_IN_LOG = {"period": "stop", "max_linesearch": "linesearch.max_iterations"}


class LabelScore(NamedTuple):
    """One label's results on the held-out data. The three measures are None if that data lacks the label."""

    match: int  # tokens that have the label and were given it
    model: int  # tokens that were given it
    ref: int  # tokens that have it
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass
class TrainLog:
    """The records of one training run, under the names of python-crfsuite's `TrainLogParser`."""

    featgen_num_features: int | None = None
    featgen_seconds: float | None = None
    training_seconds: float | None = None
    storing_seconds: float | None = None
    iterations: list[dict[str, Any]] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    featgen_percent: int = 0
    last_log: str = ""  # the text of the latest event

    @property
    def last_iteration(self) -> dict[str, Any] | None:
        return self.iterations[-1] if self.iterations else None


def _label_score(match: int, model: int, ref: int) -> LabelScore:
    if not ref:
        return LabelScore(match, model, ref, None, None, None)
    return LabelScore(
        match, model, ref, precision=match / max(1, model), recall=match / ref, f1=2 * match / (model + ref)
    )


def _holdout_record(held_out: HeldOut, predicted: np.ndarray) -> dict[str, Any]:
    """Return the part of an iteration's record that scores the `predicted` label of each held-out token."""
    gold = held_out.gold
    label_count = len(held_out.labels)
    is_right = gold == predicted
    matches = np.bincount(gold[is_right], minlength=label_count).tolist()
    predictions = np.bincount(predicted, minlength=label_count).tolist()
    references = np.bincount(gold, minlength=label_count).tolist()
    scores = dict(zip(held_out.labels, map(_label_score, matches, predictions, references), strict=True))
    right_sequences = int(np.logical_and.reduceat(is_right, held_out.sequences.starts[:-1]).sum())
    item_accuracy = Fraction(sum(matches), len(gold))
    instance_accuracy = Fraction(right_sequences, held_out.sequences.size)
    return {
        "scores": scores,
        "avg_precision": sum(score.precision or 0 for score in scores.values()) / label_count,
        "avg_recall": sum(score.recall or 0 for score in scores.values()) / label_count,
        "avg_f1": sum(score.f1 or 0 for score in scores.values()) / label_count,
        "item_accuracy": item_accuracy,
        "instance_accuracy": instance_accuracy,
        "item_accuracy_float": float(item_accuracy),
        "instance_accuracy_float": float(instance_accuracy),
    }


def _accuracy_line(unit: str, accuracy: Fraction, total: int) -> str:
    return f"{unit} accuracy: {accuracy * total} / {total} ({float(accuracy):.4f})"


def _holdout_lines(record: dict[str, Any], held_out: HeldOut) -> Iterator[str]:
    yield "Performance by label (#match, #model, #ref) (precision, recall, F1):"
    for label, (match, model, ref, *measures) in record["scores"].items():
        formatted = ", ".join("******" if measure is None else f"{measure:.4f}" for measure in measures)
        yield f"    {label}: ({match}, {model}, {ref}) ({formatted})"
    yield "Macro-average precision, recall, F1: ({avg_precision:f}, {avg_recall:f}, {avg_f1:f})".format_map(record)
    yield _accuracy_line("Item", record["item_accuracy"], len(held_out.gold))
    yield _accuracy_line("Instance", record["instance_accuracy"], held_out.sequences.size)


def _setting_line(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"{name}: {value:f}\n"
    if isinstance(value, bool):
        return f"{name}: {value:d}\n"
    return f"{name}: {value}\n"


def feature_settings(values: Mapping[str, Any]) -> str:
    """Return the log's lines on the parameters of feature generation."""
    return "".join(_setting_line(name, value) for name, value in values.items() if name.startswith("feature."))


def algorithm_settings(algorithm: str, values: Mapping[str, Any]) -> str:
    """Return the log's title for the algorithm, and the lines on its parameters."""
    renamed = _LBFGS_NAMES_IN_LOG if algorithm == "lbfgs" else {}
    lines = "".join(_setting_line(renamed.get(name, name), value) for name, value in values.items() if "." not in name)
    return f"\n{_TITLES[algorithm]}\n{lines}\n"


def describe_iteration(step: Step, algorithm: str, held_out: HeldOut | None) -> tuple[str, dict[str, Any]]:
    """Return an iteration's part of the log, and its record."""
    iteration = step.iteration
    record = {
        "num": step.number,
        "scores": {},
        "loss": iteration.objective,
        "feature_norm": iteration.weight_norm,
        "time": step.seconds,
    }
    if iteration.gradient_norm is not None:
        record["error_norm"] = iteration.gradient_norm
        record["active_features"] = iteration.active
        record["linesearch_trials"] = iteration.trials
        record["linesearch_step"] = iteration.step
    unit = "Epoch" if algorithm == "l2sgd" else "Iteration"
    lines = [f"***** {unit} #{step.number} *****"]
    lines += [line.format(record[name]) for name, line in _ITERATION_LINES.items() if name in record]
    if held_out and step.path is not None:
        record |= _holdout_record(held_out, step.path)
        lines += _holdout_lines(record, held_out)
    return "\n".join(lines) + "\n\n", record
