"""The commands of `manystream dbn`, which train and use deep belief networks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from manystream import dbn
from manystream.cli.help_pages import command_group, with_headings
from manystream.cli.shared import (
    MOST_LABELS_SHOWN,
    ExportFile,
    Json,
    Model,
    Output,
    Quiet,
    Threads,
    attributes_of,
    declared_flags,
    device_option,
    file_option,
    report,
    reporting_interruption,
    with_options,
)
from manystream.dbn import options
from manystream.runtime.batches import ErrorPrinter, name_as_text, skipping_bad_file
from manystream.runtime.errors import InputError
from manystream.runtime.families import ONNX
from manystream.runtime.options import DeviceName
from manystream.runtime.outputs import check_outputs
from manystream.runtime.plots import check_plot
from manystream.runtime.wording import counted

app = command_group("Recognise handwritten characters with a deep belief network (DBN).")

Images = Annotated[
    str,
    typer.Argument(
        help="An IDX, CSV, NumPy or GNT file, a table of file,label, or a folder of pictures with a subfolder for each "
        "class.",
        metavar="IMAGES",
    ),
]
Labels = Annotated[
    str | None,
    typer.Argument(
        help="An IDX, NumPy or text file of labels, or a table of file,label for a folder.", metavar="LABELS"
    ),
]
Device = Annotated[
    DeviceName, device_option("Default: auto, which uses the CPU, because reading the images is most of the work.")
]
Valid = Annotated[str | None, file_option("Validation images. Default: a twelfth of IMAGES is held out, up to 5,000.")]
ValidLabels = Annotated[str | None, file_option("The labels of the validation images.")]

_DATA_FLAGS = ["--valid", "--valid-labels", "--shape", "--label-column", "--encoding"]
_HARDWARE_HEADING = {"Hardware": ["--device", "--threads", "--precision"]}
_TRAIN_HEADINGS = {
    "Main options": ["--model", "--init", "--epochs", "--max-time"],
    "Data": _DATA_FLAGS,
    "Network and its input": ["--hidden", "--units", "--size", "--features", "--distortion", "--non-characters"],
    "Pre-training": ["--pretrain-epochs", "--unlabelled", "--gibbs-steps", "--persistent"],
    "Optimisation": ["--trainer", "--batch", "--learning-rate", "--dropout", "--input-dropout", "--seed"],
    "Checkpoints": ["--resume", "--checkpoint-every"],
    **_HARDWARE_HEADING,
}
_COMPRESS_HEADINGS = {
    "Main options": ["--model", "--sparsity", "--max-size", "--rank", "--bits"],
    "Data": _DATA_FLAGS,
    "Retraining": ["--epochs", "--max-time", "--batch", "--learning-rate", "--seed"],
    **_HARDWARE_HEADING,
}


def _with_interval(error_rate: float, interval: tuple[float, float], images: int) -> str:
    if not images:
        return "unknown: there were too few images to hold any out"
    return f"{error_rate:.2%} of {counted(images, 'image')} (95% interval: {interval[0]:.2%} to {interval[1]:.2%})"


@app.command(cls=with_headings(_TRAIN_HEADINGS))
@with_options(declared_flags(options.TRAINING, negatable=("non_characters",)))
def train(
    images: Images,
    output: Output,
    labels: Labels = None,
    valid: Valid = None,
    valid_labels: ValidLabels = None,
    unlabelled: Annotated[
        str | None, file_option("More images, without labels, for pre-training only.", "--unlabelled", "--unlabeled")
    ] = None,
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Train a recogniser. Its layers can be pre-trained as Boltzmann machines, and are fine-tuned as a classifier."""
    data: dict[str, Any] = {"labels": labels, "valid": valid, "valid_labels": valid_labels, "unlabelled": unlabelled}
    with reporting_interruption():
        result = dbn.train(images, output, verbose=not quiet, **data, **flags)
    figures = attributes_of(result, ["error_rate", "epochs", "seconds"])
    if as_json:
        figures |= attributes_of(result, ["error_interval", "valid_images", "history"])
    else:
        figures["error_rate"] = _with_interval(result.error_rate, result.error_interval, result.valid_images)
    report(figures | {"model": output}, as_json)


@app.command("eval")
@with_options(declared_flags(options.READING))
def evaluate(
    model: Model,
    images: Images,
    labels: Labels = None,
    confusion: Annotated[str | None, file_option("Draw the confusion matrix in this picture file.")] = None,
    mistakes: Annotated[str | None, file_option("Draw the worst mistakes in this picture file.")] = None,
    filters: Annotated[str | None, file_option("Draw the first layer's weights in this picture file.")] = None,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure the error rate on labelled images."""
    plots = {"--confusion": confusion, "--mistakes": mistakes, "--filters": filters}
    for plot_flag, path in plots.items():
        if path:
            check_plot(path, plot_flag)
    check_outputs([path for path in plots.values() if path], [model, images, labels])

    on_error = ErrorPrinter()
    result = dbn.load(model, device=device, threads=threads).evaluate(images, labels, on_error=on_error, **flags)
    if confusion:
        result.draw_confusion(confusion)
    if mistakes:
        result.draw_mistakes(mistakes)
    if filters:
        result.draw_filters(filters)

    rates = {"error_rate": result.error_rate, "accuracy": result.accuracy(), "top_10_accuracy": result.accuracy(10)}
    figures: dict[str, Any] = {name: rate if as_json else f"{rate:.2%}" for name, rate in rates.items()}
    if as_json:
        figures["error_interval"] = result.error_interval
    else:
        figures["error_rate"] = _with_interval(result.error_rate, result.error_interval, result.images)
    report(figures | {"errors": result.errors, "images": result.images}, as_json)
    if on_error.has_printed:
        raise typer.Exit(1)


def _reading_as_json(image: str, reading: "dbn.Reading") -> dict[str, Any]:
    characters = [
        {
            "text": character.text,
            "readable": character.is_readable,
            "row": character.row,
            "box": list(character.box),
            "candidates": [candidate._asdict() for candidate in character.candidates],
        }
        for character in reading.characters
    ]
    result: dict[str, Any] = {"image": name_as_text(image), "text": reading.text, "characters": characters}
    if len(characters) == 1:
        result |= {"label": reading.text, "candidates": characters[0]["candidates"]}
    return result


def _reading_as_rows(image: str, reading: "dbn.Reading") -> str:
    """Return a line for each row of the text. A lone character that can be read has its candidates instead."""
    first, *others = reading.characters
    if first.is_readable and not others:
        return f"{image}\t" + "  ".join(f"{label} {probability:.1%}" for label, probability in first.candidates)
    return "\n".join(f"{image}\t{row}" for row in reading.text.split("\n"))


def _pictures_in(path: str) -> list[str]:
    """Return a folder's pictures, or the path itself if it is no folder."""
    from manystream.dbn.data.sets import pictures_under

    pictures = list(map(str, pictures_under(Path(path)))) if Path(path).is_dir() else [path]
    if not pictures:
        raise InputError(f"{path}: holds no pictures; give a folder of PNG, JPEG, TIFF, BMP or WebP files")
    return pictures


@app.command()
def recognize(
    model: Model,
    paths: Annotated[
        list[str],
        typer.Argument(help="Pictures of a character, a row or a page, or folders of them.", metavar="PICTURE"),
    ],
    top: Annotated[int, typer.Option(help="Number of candidates to give for each character.", min=1, metavar="N")] = 3,
    line: Annotated[bool, typer.Option("--line", help="Take all the writing in a picture for one row.")] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Print the text in each picture. What cannot be read is shown as ?. A bad picture does not stop the others."""
    recognizer = dbn.load(model, device=device, threads=threads)
    on_error = ErrorPrinter()
    images = []
    for path in paths:
        with skipping_bad_file(on_error):
            images += _pictures_in(path)
    results = []
    for image in images:
        with skipping_bad_file(on_error):
            reading = recognizer.read(image, top, line=line)
            if as_json:
                results.append(_reading_as_json(image, reading))
            else:
                print(_reading_as_rows(image, reading))
    if results:
        report({"results": results}, as_json)
    if on_error.has_printed:
        raise typer.Exit(1)


@app.command(cls=with_headings(_COMPRESS_HEADINGS))
@with_options(declared_flags(options.COMPRESSING))
def compress(
    model: Model,
    output: Output,
    images: Annotated[
        str | None,
        typer.Argument(help="Images to retrain on. Default: those that the model was trained on.", metavar="IMAGES"),
    ] = None,
    labels: Labels = None,
    valid: Valid = None,
    valid_labels: ValidLabels = None,
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Make a model smaller by pruning, factoring and quantising. Size, speed and error are shown before and after."""
    data: dict[str, Any] = {"images": images, "labels": labels, "valid": valid, "valid_labels": valid_labels}
    with reporting_interruption():
        result = dbn.compress(model, output, verbose=not quiet, **data, **flags)
    measurements = {"before": result.before, "after": result.after}
    if as_json:
        figures = {name: measured._asdict() for name, measured in measurements.items()}
        report({"error_rate": result.after.error_rate, **figures, "model": output}, as_json)
        return
    print(f"{'':6} {'bytes':>12} {'µs an image':>12} {'error rate':>11}")
    for name, (size, microseconds, error_rate) in measurements.items():
        shown_rate = "unknown" if error_rate is None else f"{error_rate:.2%}"
        print(f"{name:6} {size:12,} {microseconds:12.1f} {shown_rate:>11}")


@app.command()
def export(model: Model, output: ExportFile, as_json: Json = False) -> None:
    """Convert a model to ONNX."""
    check_outputs([output], [model], ONNX)
    dbn.load(model).export_onnx(output)
    report({"model": output, "format": "onnx"}, as_json)


def _abbreviate(labels: Sequence[str]) -> str:
    shown = " ".join(labels[:MOST_LABELS_SHOWN])
    return f"{shown} …" if len(labels) > MOST_LABELS_SHOWN else shown


def describe_table_classifier(model: str, as_json: bool) -> None:
    """Print what `manystream info` says about a `DBNClassifier` whose rows are no images."""
    from manystream.dbn import classifier_file, storage

    fitted, _ = classifier_file.load(model)
    labels = list(map(str, fitted.classes))
    facts = {"kind": storage.TABLE, "format_version": storage.TABLE_VERSIONS[storage.TABLE], "classes": len(labels)}
    facts["labels"] = labels if as_json else _abbreviate(labels)
    report(facts | {f"layer_{number}": layer.describe() for number, layer in enumerate(fitted.layers, 1)}, as_json)


def describe(model: str, as_json: bool) -> None:
    """Print what `manystream info` says about a deep belief network."""
    from manystream.dbn.storage import VERSIONS, StoredModel
    from manystream.runtime.modelfile import ModelFile, translate_read_errors

    with translate_read_errors(model):
        file = ModelFile.load(model, VERSIONS)
        stored = StoredModel.from_file(file)
        facts: dict[str, Any] = {
            "kind": file.kind,
            "format_version": file.version,
            "classes": len(stored.labels),
            "labels": stored.labels if as_json else _abbreviate(stored.labels),
            "frame": "{}x{}".format(*stored.frame.shape),
            "features": stored.features,
            "knows_non_characters": stored.knows_non_characters,
        }
        for number, layer in enumerate(stored.layers, 1):
            facts[f"layer_{number}"] = layer.describe()
        facts["parameters"] = sum(layer.values.size + layer.bias.size for layer in stored.layers)
        facts |= stored.summary
        if "error_rate" in facts and not as_json:
            facts["error_rate"] = f"{facts['error_rate']:.2%}"
    report(facts, as_json)
