"""`manystream vad ...`"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperGroup

from manystream import vad
from manystream.cli.shared import (
    Json,
    Output,
    Quiet,
    Threads,
    command_group,
    declared_flags,
    file_option,
    report,
    with_options,
)
from manystream.runtime.batches import ErrorPrinter, skipping_bad_file
from manystream.runtime.devices import pick_device, pick_threads
from manystream.runtime.errors import OptionError
from manystream.runtime.outputs import check_outputs, write_lines
from manystream.runtime.plots import check_plot
from manystream.vad import options


class _DetectsByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_named = not args or args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_named else ["detect", *args])


app = command_group("Find the speech in audio. `vad AUDIO` is short for `vad detect AUDIO`.", cls=_DetectsByDefault)
_AUDIO_HELP = "WAV, FLAC, Ogg, MP3, M4A, AAC or video, or a folder of them."
Audio = Annotated[str, typer.Argument(help=_AUDIO_HELP, metavar="AUDIO")]
Labels = Annotated[
    str | None,
    typer.Argument(help="A file or folder of labels. Default: beside each recording, by its name.", metavar="[LABELS]"),
]
HostDevice = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option(help="Detection runs on the CPU.", case_sensitive=False)
]
Format = Annotated[
    Literal["text", "json", "csv", "audacity", "rttm", "kaldi"] | None,
    typer.Option("--format", help="Default: by the output's name, or text.", case_sensitive=False),
]


def _require_host(device: str) -> None:
    if device == "cuda" and pick_device(device):
        raise OptionError("detection runs on the CPU, where decoding the audio is much of the work; drop --device")


@app.command()
@with_options(declared_flags(options.DETECTING))
def detect(
    audio: Annotated[list[str], typer.Argument(help=_AUDIO_HELP, metavar="AUDIO...")],
    output: Annotated[str | None, file_option("Default: standard output.", "--output", "-o")] = None,
    form: Format = None,
    cut: Annotated[str | None, file_option("Save the speech: joined in an audio file, or in a folder.")] = None,
    plot: Annotated[str | None, file_option("Draw the audio, its scores and its speech.")] = None,
    device: HostDevice = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Print the start and end of each stretch of speech, in seconds. A bad file does not stop the others."""
    from manystream.vad import cutting
    from manystream.vad import output as writer
    from manystream.vad.recordings import is_audio_name, recordings

    _require_host(device)
    on_error = ErrorPrinter()
    files = recordings(audio, on_error)
    is_joined = bool(cut and is_audio_name(cut))
    output = None if output == "-" else output
    chosen = "json" if as_json and not output else form or writer.format_for(output, len(files))
    if len(files) > 1 and (plot or is_joined or chosen == "audacity"):
        raise OptionError("--plot, Audacity labels and --cut into one file take one recording; give one at a time")
    if (plot or cut) and any(path == "-" or Path(path).is_fifo() for path in files.values()):
        raise OptionError("--plot and --cut read the audio twice; give a file, not standard input or a pipe")
    writer.check_names(files, chosen)
    if cut:
        cutting.check_target(cut)
    if plot:
        check_plot(plot)
    check_outputs([output, plot, cut if is_joined else None], [*files.values(), flags["model"]])
    vad.Stream(16_000, **flags)  # a bad option or model is one error, not one for each file

    def work(name: str) -> Any:
        with skipping_bad_file(on_error):
            found = vad.detect(files[name], scores=bool(plot), **flags)
            if cut:
                cutting.cut(name, files[name], found.segments, cut)
            if plot:
                writer.draw(name, files[name], found, flags["channel"], plot)
            return found
        return None

    with ThreadPoolExecutor(pick_threads(threads)) as pool:
        results = (pool.map if len(files) > 1 else map)(work, files)
        detections = {name: found for name, found in zip(files, results, strict=True) if found}
    are_many = len(audio) > 1 or os.path.isdir(audio[0])
    if detections:
        write_lines(output or "-", writer.lines(detections, chosen, are_many))
        if as_json and output:
            write_lines("-", writer.lines(detections, "json", are_many))
        if not any(found.segments for found in detections.values()):
            print("no speech was found", file=sys.stderr)
    if on_error.has_printed:
        raise typer.Exit(1)


@app.command("eval")
@with_options(declared_flags(options.EVALUATING))
def evaluate(
    audio: Audio,
    labels: Labels = None,
    device: HostDevice = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Frame F1 and the area under the ROC curve, against reference labels."""
    _require_host(device)
    on_error = ErrorPrinter()
    figures = vars(vad.evaluate(audio, labels, threads=threads, on_error=on_error, **flags))
    shown = {name: "undefined" if own is None else f"{own:.4f}" for name, own in figures.items()}
    report(figures if as_json else shown | {"audio_seconds": figures["audio_seconds"]}, as_json)
    if on_error.has_printed:
        raise typer.Exit(1)


@app.command()
@with_options(declared_flags(options.TRAINING))
def train(
    audio: Audio, output: Output, labels: Labels = None, quiet: Quiet = False, as_json: Json = False, **flags: Any
) -> None:
    """Fit the network to your labelled recordings. Use it with --model."""
    on_error = ErrorPrinter()
    result = vad.train(audio, output, labels=labels, verbose=not quiet, on_error=on_error, **flags)
    report(vars(result) | {"model": output}, as_json)
    if on_error.has_printed:
        raise typer.Exit(1)


def describe(model: str, as_json: bool) -> None:
    """For `manystream info`."""
    from manystream.runtime.modelfile import ModelFile, translate_read_errors
    from manystream.vad.methods import network

    size, file = sum(own.size for own in network.load(model).values()), ModelFile.load(model, network.VERSIONS, False)
    with translate_read_errors(model):
        facts = {"kind": file.kind, "format_version": file.version, "parameters": size} | file.header["summary"]
    report(facts, as_json)
