"""The trainer that `CRF` uses by default."""

from typing import Any

from manystream.compat.pycrfsuite import Trainer
from manystream.compat.pycrfsuite.log import LabelScore

_FIELD_FORMATS = {
    "time": "time={:<5.2f}",
    "loss": "loss={:<8.2f}",
    "active_features": "active={:<5}",
    "avg_precision": "precision={:.3f} ",
    "avg_recall": "recall={:.3f} ",
    "avg_f1": "F1={:.3f} ",
    "item_accuracy_float": "Acc(item/seq)={:.3f}",
    "instance_accuracy_float": "{:.3f} ",
    "feature_norm": "feature_norm={:.2f}",
}


def _print_scores(scores: dict[str, LabelScore]) -> None:
    width = max(map(len, ["Label", *scores]))
    print(f"{'Label':{width}}  Precision  Recall     F1  Support")
    for label, score in sorted(scores.items()):
        measures = f"{score.precision or 0:9.3f}  {score.recall or 0:6.3f}  {score.f1 or 0:5.3f}"
        print(f"{label:{width}}  {measures}  {score.ref:7}")


class LinePerIterationTrainer(Trainer):
    """Prints a line for each iteration, and at the end the scores of each label on the development data."""

    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        fields = [template.format(info[name]) for name, template in _FIELD_FORMATS.items() if name in info]
        print(f"Iter {info['num']:<3}", *fields)

    def on_optimization_end(self, log: str) -> None:
        last_iteration = self.logparser.last_iteration
        if last_iteration and last_iteration.get("scores"):
            _print_scores(last_iteration["scores"])
        super().on_optimization_end(log)
