"""`manystream svm ...`"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from manystream import svm
from manystream.cli.shared import (
    Device,
    Json,
    Model,
    Output,
    Quiet,
    Threads,
    command_group,
    declared_flags,
    file_option,
    report,
    with_options,
)
from manystream.runtime.families import SVM
from manystream.runtime.outputs import check_outputs, write_lines
from manystream.svm.options import READING, TRAINING

app = command_group("Train support vector machines, and classify with them.")
Data = Annotated[str, typer.Argument(help="A LIBSVM or CSV file.", metavar="DATA")]
Cost = Annotated[str | None, typer.Option("-c", "-C", "--cost", help=TRAINING["c"][1], metavar="X")]


@app.command()
@with_options(declared_flags({name: own for name, own in TRAINING.items() if name != "c"}, negatable=("scale",)))
def train(
    data: Data, output: Output, c: Cost = None, quiet: Quiet = False, as_json: Json = False, **flags: Any
) -> None:
    """Fit a classifier. With several values of -c or --gamma, cross-validation picks the best."""
    flags["c"] = c
    result = svm.train(data, output, verbose=not quiet, **flags)
    figures = {name: value for name, value in vars(result).items() if name not in ("model", "cross_validation")}
    if scores := result.cross_validation:
        figures["accuracy"] = max(scores.values())
        tried = [{"c": cost, "gamma": gamma, "accuracy": own} for (cost, gamma), own in scores.items()]
        figures |= (
            {"cross_validation": tried} if as_json else {"accuracy": f"{figures['accuracy']:.2%}, cross-validated"}
        )
    shown = {} if as_json else {name: f"{figures[name]:g}" for name in ("c", "gamma")}
    report(figures | shown | {"model": output}, as_json)


@app.command()
@with_options(declared_flags(READING))
def predict(
    model: Model,
    data: Data,
    output: Annotated[str | None, file_option("Default: standard output.", "--output", "-o")] = None,
    probability: Annotated[bool, typer.Option("--probability", help="Print CSV, with each class's chance.")] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Print a label for each sample, and the accuracy if the file has labels. The model may be LIBSVM's."""
    from manystream.runtime.tables import csv_cell
    from manystream.svm.prediction import predict_file

    check_outputs([output], [model, data])
    own = svm.load(model, device=device, threads=threads)
    labels, chances, correct = predict_file(own, data, probability, **flags)
    is_csv = probability or ".csv" in Path((output or "").lower()).suffixes
    texts = {label: str(label) for label in own.classes.tolist()}
    cells = {label: csv_cell(text) if is_csv or "\n" in text else text for label, text in texts.items()}
    lines, figures = [cells[label] for label in labels.tolist()], dict[str, Any](samples=len(labels))
    if chances is not None:
        rows = (",".join([line, *(f"{p:.6g}" for p in row)]) for line, row in zip(lines, chances.tolist(), strict=True))
        lines = [",".join(["label", *cells.values()]), *rows]
    if output or not as_json:
        write_lines(output or "-", lines)
    if as_json:
        figures |= {"accuracy": None if correct is None else correct / len(labels), "predictions": labels.tolist()}
        more = {} if chances is None else {"classes": list(cells), "probabilities": chances.tolist()}
        report(figures | more, as_json)
    elif correct is not None:
        figures["accuracy"] = f"{correct / len(labels):.2%} ({correct:,} right)"
        report(figures, as_json, sys.stderr if output in (None, "-") else sys.stdout)


@app.command()
def export(
    model: Model, output: Annotated[str, file_option("The file to write.", "--output", "-o")], as_json: Json = False
) -> None:
    """Write a model in LIBSVM's format."""
    check_outputs([output], [model], SVM)
    svm.load(model).save(output, "libsvm")
    report({"model": output, "format": "libsvm"}, as_json)


def describe(model: str, as_json: bool) -> None:
    """For `manystream info`."""
    own = svm.load(model)
    facts: dict[str, Any] = {"kind": "svm", "kernel": own._kernel.name, "gamma": own._kernel.gamma}
    facts |= {"coef0": own._kernel.coef0, "degree": own._kernel.degree, "classes": own.classes.tolist()}
    facts |= {"support_vectors": int(own._counts.sum()), "features": own.features or own._vectors.shape[1]}
    facts |= {"probability": own.has_probabilities, "scaled": own._scaling is not None}
    shown = {"gamma": f"{facts['gamma']:g}", "classes": " ".join(map(str, facts["classes"][:40]))}
    report(facts if as_json else facts | shown, as_json)
