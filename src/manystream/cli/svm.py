"""The commands of `manystream svm`, which train and use support vector machines."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manystream import svm
from manystream.cli.help_pages import command_group, with_headings
from manystream.cli.shared import (
    MOST_LABELS_SHOWN,
    Device,
    ExportFile,
    Json,
    Model,
    Output,
    Quiet,
    ResultFile,
    Threads,
    declared_flags,
    option_for,
    report,
    with_options,
)
from manystream.runtime.families import SVM
from manystream.runtime.outputs import check_outputs, write_lines
from manystream.svm.options import READING, TRAINING

if TYPE_CHECKING:
    import numpy as np

app = command_group("Train a support vector machine (SVM), and classify samples with it.")

Data = Annotated[str, typer.Argument(help="A file of samples, in LIBSVM's format or CSV.", metavar="DATA")]
Cost = Annotated[str | None, option_for(TRAINING["c"], "-c", "-C", "--cost")]

_TRAINING_WITHOUT_COST = {name: declaration for name, declaration in TRAINING.items() if name != "c"}
_TRAIN_HEADINGS = {
    "Main options": ["--model", "--format", "--cost", "--folds", "--probability"],
    "Kernel": ["--kernel", "--gamma", "--degree", "--coef0"],
    "Data": ["--label-column", "--encoding", "--scale", "--class-weight", "--weights"],
    "Optimisation": ["--tolerance", "--max-iterations", "--seed"],
    "Hardware": ["--device", "--threads", "--precision", "--cache-size"],
}


@app.command(cls=with_headings(_TRAIN_HEADINGS))
@with_options(declared_flags(_TRAINING_WITHOUT_COST, negatable=("scale",)))
def train(
    data: Data, output: Output, c: Cost = None, quiet: Quiet = False, as_json: Json = False, **flags: Any
) -> None:
    """Train a classifier. With several values of -c or --gamma, cross-validation picks the best."""
    flags["c"] = c
    result = svm.train(data, output, verbose=not quiet, **flags)
    figures = {name: value for name, value in vars(result).items() if name not in ("model", "cross_validation")}
    if result.cross_validation:
        best_accuracy = max(result.cross_validation.values())
        if as_json:
            figures["accuracy"] = best_accuracy
            figures["cross_validation"] = [
                {"c": cost, "gamma": gamma, "accuracy": accuracy}
                for (cost, gamma), accuracy in result.cross_validation.items()
            ]
        else:
            figures["accuracy"] = f"{best_accuracy:.2%}, cross-validated"
    if not as_json:
        figures |= {name: f"{figures[name]:g}" for name in ("c", "gamma")}  # `report` would round them to two places
    report(figures | {"model": output}, as_json)


def _prediction_lines(
    classes: list[Any], labels: list[Any], probabilities: "np.ndarray | None", is_csv: bool
) -> list[str]:
    """Return a line for each sample. `probabilities` is [samples, classes], and adds columns and a header."""
    from manystream.runtime.tables import csv_cell

    cells = {}
    for label in classes:
        text = str(label)
        cells[label] = csv_cell(text) if is_csv or "\n" in text else text
    if probabilities is None:
        return [cells[label] for label in labels]
    lines = [",".join(["label", *cells.values()])]
    for label, row in zip(labels, probabilities.tolist(), strict=True):
        lines.append(",".join([cells[label], *(f"{probability:.6g}" for probability in row)]))
    return lines


@app.command()
@with_options(declared_flags(READING))
def predict(
    model: Model,
    data: Data,
    output: ResultFile = None,
    probability: Annotated[
        bool, typer.Option("--probability", help="Print CSV, with the probability of each class.")
    ] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Print a label for each sample, and the accuracy if the file has labels. The model may be LIBSVM's."""
    from manystream.svm.prediction import predict_file

    check_outputs([output], [model, data])
    loaded = svm.load(model, device=device, threads=threads)
    predicted, probabilities, correct = predict_file(loaded, data, probability, **flags)
    classes = loaded.classes.tolist()
    labels = predicted.tolist()
    if output or not as_json:
        is_csv = probability or ".csv" in Path((output or "").lower()).suffixes
        write_lines(output or "-", _prediction_lines(classes, labels, probabilities, is_csv))

    accuracy = None if correct is None else correct / len(labels)
    if as_json:
        figures = {"samples": len(labels), "accuracy": accuracy, "predictions": labels}
        if probabilities is not None:
            figures |= {"classes": classes, "probabilities": probabilities.tolist()}
        report(figures, as_json)
    elif accuracy is not None:
        report_file = sys.stderr if output in (None, "-") else sys.stdout
        report({"samples": len(labels), "accuracy": f"{accuracy:.2%} ({correct:,} right)"}, as_json, report_file)


@app.command()
def export(model: Model, output: ExportFile, as_json: Json = False) -> None:
    """Convert a model to LIBSVM's format."""
    check_outputs([output], [model], SVM)
    svm.load(model).save(output, "libsvm")
    report({"model": output, "format": "libsvm"}, as_json)


def describe(model: str, as_json: bool) -> None:
    """Print what `manystream info` says about an SVM."""
    loaded = svm.load(model)
    kernel = loaded._parameters.kernel
    classes = loaded.classes.tolist()
    facts = {
        "kind": "svm",
        "kernel": kernel.name,
        "gamma": kernel.gamma if as_json else f"{kernel.gamma:g}",
        "coef0": kernel.coef0,
        "degree": kernel.degree,
        "classes": classes if as_json else " ".join(map(str, classes[:MOST_LABELS_SHOWN])),
        "support_vectors": int(loaded._parameters.counts.sum()),
        "features": loaded.features or loaded._parameters.vectors.shape[1],
        "probability": loaded.has_probabilities,
        "scaled": loaded._parameters.scaling is not None,
    }
    report(facts, as_json)
