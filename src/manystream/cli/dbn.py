"""`manystream dbn ...`"""

from typing import Annotated, Any, Literal

import typer

from manystream import dbn
from manystream.cli.shared import (
    Json,
    Model,
    Output,
    Quiet,
    Threads,
    command_group,
    declared_flags,
    file_option,
    report,
    reporting_interruption,
    with_options,
)
from manystream.dbn import options
from manystream.runtime.batches import ErrorPrinter, name_as_text, skipping_bad_file
from manystream.runtime.families import ONNX
from manystream.runtime.outputs import check_outputs
from manystream.runtime.plots import check_plot

app = command_group("Recognise handwritten characters with deep belief networks.")

_IMAGES_HELP = "An IDX, CSV, NumPy or GNT file, or a folder with a folder of pictures for each class."
Images = Annotated[str, typer.Argument(help=_IMAGES_HELP, metavar="IMAGES")]
Labels = Annotated[
    str | None, typer.Argument(help="IDX, NumPy or text, unless the images come with them.", metavar="[LABELS]")
]
HostDevice = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option(help="auto is the CPU, where reading the images is most of the work.", case_sensitive=False),
]
Valid = Annotated[str | None, file_option("Validation images. Default: a twelfth is held out, up to 5,000.")]
ValidLabels = Annotated[str | None, file_option("Their labels.")]


@app.command()
@with_options(declared_flags(options.TRAINING))
def train(
    images: Images,
    output: Output,
    labels: Labels = None,
    valid: Valid = None,
    valid_labels: ValidLabels = None,
    unlabelled: Annotated[
        str | None, file_option("More images, for pre-training.", "--unlabelled", "--unlabeled")
    ] = None,
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Pre-train a stack of Boltzmann machines, and fine-tune it as a classifier."""
    data: Any = {"labels": labels, "valid": valid, "valid_labels": valid_labels, "unlabelled": unlabelled}
    with reporting_interruption():
        result = dbn.train(images, output, verbose=not quiet, **data, **flags)
    figures = {"error_rate": result.error_rate if as_json else f"{result.error_rate:.2%}"}
    names = ["epochs", "seconds"] + ["history"] * as_json
    report(figures | {name: getattr(result, name) for name in names} | {"model": output}, as_json)


@app.command("eval")
@with_options(declared_flags(options.READING))
def evaluate(
    model: Model,
    images: Images,
    labels: Labels = None,
    confusion: Annotated[str | None, file_option("Draw the confusion matrix.")] = None,
    mistakes: Annotated[str | None, file_option("Draw the worst mistakes.")] = None,
    filters: Annotated[str | None, file_option("Draw the first layer's weights.")] = None,
    device: HostDevice = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """The error rate on labelled images."""
    plots = {
        name: path for name, path in (("confusion", confusion), ("mistakes", mistakes), ("filters", filters)) if path
    }
    for name, path in plots.items():
        check_plot(path, f"--{name}")
    check_outputs(plots.values(), [model, images, labels])
    on_error = ErrorPrinter()
    result = dbn.load(model, device=device, threads=threads).evaluate(images, labels, on_error=on_error, **flags)
    for name, path in plots.items():
        getattr(result, f"draw_{name}")(path)
    shares = {"error_rate": result.error_rate, "accuracy": result.accuracy(), "top_10_accuracy": result.accuracy(10)}
    shown = {name: share if as_json else f"{share:.2%}" for name, share in shares.items()}
    report(shown | {"errors": result.errors, "images": result.images}, as_json)
    if on_error.has_printed:
        raise typer.Exit(1)


@app.command()
def recognize(
    model: Model,
    images: Annotated[list[str], typer.Argument(help="Pictures of one character each.", metavar="IMAGE...")],
    top: Annotated[int, typer.Option(help="Candidates for each character.", min=1, metavar="N")] = 3,
    line: Annotated[bool, typer.Option("--line", help="Each picture is a row of separated characters.")] = False,
    device: HostDevice = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Print each picture's likeliest labels, with their probabilities. A bad picture does not stop the others."""
    recognizer, results = dbn.load(model, device=device, threads=threads), []
    on_error = ErrorPrinter()
    for image in images:
        found = []
        with skipping_bad_file(on_error):
            found = recognizer.recognize_line(image, top) if line else [recognizer.recognize(image, top)]
        if not found:
            continue
        best = [candidates[0].label for candidates in found]
        text = ("" if max(map(len, best)) == 1 else " ").join(best)
        listed = [[candidate._asdict() for candidate in candidates] for candidates in found]
        results.append(
            {"image": name_as_text(image)}
            | ({"text": text, "characters": listed} if line else {"label": text, "candidates": listed[0]})
        )
        if not as_json:
            columns = ["  ".join(f"{label} {chance:.1%}" for label, chance in candidates) for candidates in found]
            print(image, *[text] * line, *columns, sep="\t")
    if as_json and results:
        report({"results": results}, as_json)
    if on_error.has_printed:
        raise typer.Exit(1)


@app.command()
@with_options(declared_flags(options.COMPRESSING))
def compress(
    model: Model,
    output: Output,
    images: Annotated[
        str | None, typer.Argument(help="To retrain on. Default: those it was trained on.", metavar="[IMAGES]")
    ] = None,
    labels: Labels = None,
    valid: Valid = None,
    valid_labels: ValidLabels = None,
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Prune, factor and quantise a model. Prints its size, speed and error before and after."""
    data: Any = {"images": images, "labels": labels, "valid": valid, "valid_labels": valid_labels}
    with reporting_interruption():
        result = dbn.compress(model, output, verbose=not quiet, **data, **flags)
    both = {"before": result.before, "after": result.after}
    if as_json:
        figures = {name: measures._asdict() for name, measures in both.items()}
        report({"error_rate": result.after.error_rate} | figures | {"model": output}, as_json)
        return
    print(f"{'':6} {'bytes':>12} {'µs an image':>12} {'error rate':>11}")
    for name, (size, microseconds, error) in both.items():
        print(f"{name:6} {size:12,} {microseconds:12.1f} {'unknown' if error is None else f'{error:.2%}':>11}")


@app.command()
def export(
    model: Model, output: Annotated[str, file_option("The file to write.", "--output", "-o")], as_json: Json = False
) -> None:
    """Write a model as ONNX."""
    check_outputs([output], [model], ONNX)
    dbn.load(model).export_onnx(output)
    report({"model": output, "format": "onnx"}, as_json)


def describe(model: str, as_json: bool) -> None:
    """For `manystream info`."""
    from manystream.dbn.storage import VERSIONS, StoredModel
    from manystream.runtime.modelfile import ModelFile, translate_read_errors

    with translate_read_errors(model):
        file = ModelFile.load(model, VERSIONS)
        stored = StoredModel.from_file(file)
        facts = {"kind": file.kind, "format_version": file.version, "classes": len(stored.labels)}
        facts |= {
            "labels": stored.labels if as_json else " ".join(stored.labels[:40] + ["…"] * (len(stored.labels) > 40))
        }
        facts |= {"frame": "{}x{}".format(*stored.frame.shape), "features": stored.features}
        facts |= {f"layer_{number}": layer.describe() for number, layer in enumerate(stored.layers, 1)}
        facts |= {"parameters": sum(layer.values.size + layer.bias.size for layer in stored.layers)} | stored.summary
        if "error_rate" in facts and not as_json:
            facts["error_rate"] = f"{facts['error_rate']:.2%}"
    report(facts, as_json)
