"""What python-crfsuite parses out of CRFsuite's log, and the log's text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from manystream.crf.held_out import HeldOut
from manystream.crf.run import Step

_LINES = {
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
_LBFGS_NAMES = {"period": "stop", "max_linesearch": "linesearch.max_iterations"}


class LabelScore(NamedTuple):
    match: int
    model: int
    ref: int
    precision: float | None
    recall: float | None
    f1: float | None


@dataclass
class TrainLog:
    featgen_num_features: int | None = None
    featgen_seconds: float | None = None
    training_seconds: float | None = None
    storing_seconds: float | None = None
    iterations: list[dict[str, Any]] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    featgen_percent: int = 0
    last_log: str = ""  # the text of the latest stage

    @property
    def last_iteration(self) -> dict[str, Any] | None:
        return self.iterations[-1] if self.iterations else None


def _holdout_scores(held_out: HeldOut, path: np.ndarray) -> dict[str, Any]:
    gold, size, sequences = held_out.gold, len(held_out.labels), held_out.sequences
    counts = np.stack([np.bincount(labels, minlength=size) for labels in (gold[gold == path], path, gold)], axis=1)
    scores = {
        label: LabelScore(
            match,
            model,
            ref,
            *((match / max(1, model), match / ref, 2 * match / (model + ref)) if ref else (None,) * 3),
        )
        for label, (match, model, ref) in zip(held_out.labels, counts.tolist(), strict=True)
    }
    means = {
        f"avg_{name}": sum(getattr(s, name) or 0 for s in scores.values()) / size for name in LabelScore._fields[3:]
    }
    right = {
        "item_accuracy": Fraction(int(counts[:, 0].sum()), len(gold)),
        "instance_accuracy": Fraction(
            int(np.logical_and.reduceat(gold == path, sequences.starts[:-1]).sum()), sequences.size
        ),
    }
    return {"scores": scores} | means | right | {f"{name}_float": float(share) for name, share in right.items()}


def _holdout_lines(info: dict[str, Any], held_out: HeldOut) -> Iterator[str]:
    yield "Performance by label (#match, #model, #ref) (precision, recall, F1):"
    for label, score in info["scores"].items():
        measures = ", ".join("******" if share is None else f"{share:.4f}" for share in score[3:])
        yield f"    {label}: ({score.match}, {score.model}, {score.ref}) ({measures})"
    yield "Macro-average precision, recall, F1: ({avg_precision:f}, {avg_recall:f}, {avg_f1:f})".format_map(info)
    for unit, total in (("item", len(held_out.gold)), ("instance", held_out.sequences.size)):
        share = info[f"{unit}_accuracy"]
        yield f"{unit.title()} accuracy: {share * total} / {total} ({float(share):.4f})"


def _setting(name: str, value: Any) -> str:
    spelt = f"{value:f}" if isinstance(value, float) else int(value) if isinstance(value, bool) else value
    return f"{name}: {spelt}\n"


def feature_settings(values: Mapping[str, Any]) -> str:
    return "".join(_setting(name, value) for name, value in values.items() if name.startswith("feature."))


def algorithm_settings(algorithm: str, values: Mapping[str, Any]) -> str:
    renamed = _LBFGS_NAMES if algorithm == "lbfgs" else {}
    lines = (_setting(renamed.get(name, name), value) for name, value in values.items() if "." not in name)
    return "".join([f"\n{_TITLES[algorithm]}\n", *lines, "\n"])


def describe(step: Step, algorithm: str, held_out: HeldOut | None) -> tuple[str, dict[str, Any]]:
    """Return an iteration's part of the log, and its record."""
    done = step.iteration
    info = {
        "num": step.number,
        "scores": {},
        "loss": done.objective,
        "feature_norm": done.weight_norm,
        "time": step.seconds,
    }
    if done.gradient_norm is not None:
        info |= {"error_norm": done.gradient_norm, "active_features": done.active}
        info |= {"linesearch_trials": done.trials, "linesearch_step": done.step}
    lines = [f"***** {'Epoch' if algorithm == 'l2sgd' else 'Iteration'} #{step.number} *****"]
    lines += [line.format(info[name]) for name, line in _LINES.items() if name in info]
    if held_out and step.path is not None:
        info |= _holdout_scores(held_out, step.path)
        lines += _holdout_lines(info, held_out)
    return "\n".join([*lines, "\n"]), info
