"""The commands of `manystream vad`, which find the speech in audio (voice activity detection)."""

import os
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from manystream import vad
from manystream.cli.help_pages import Group, command_group, with_headings
from manystream.cli.shared import (
    Json,
    Output,
    Quiet,
    ResultFile,
    Threads,
    declared_flags,
    device_option,
    file_option,
    report,
    with_options,
)
from manystream.runtime.batches import ErrorPrinter, skipping_bad_file
from manystream.runtime.devices import pick_device, pick_threads
from manystream.runtime.errors import OptionError
from manystream.runtime.files import FilePath
from manystream.runtime.options import DeviceName, flag
from manystream.runtime.outputs import check_outputs, write_lines
from manystream.runtime.plots import check_plot
from manystream.vad import options


class _DetectsByDefault(Group):
    """A group that runs `detect` unless its first argument names a command or asks for help."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["detect", *args]
        return super().parse_args(ctx, args)


app = command_group("Find the speech in audio. `vad AUDIO` is short for `vad detect AUDIO`.", cls=_DetectsByDefault)

_AUDIO_HELP = "A WAV, FLAC, Ogg, MP3, M4A, AAC or video file, or a folder of them."
Audio = Annotated[str, typer.Argument(help=_AUDIO_HELP, metavar="AUDIO")]
Labels = Annotated[
    str | None,
    typer.Argument(
        help="A file or folder of labels that say where the speech is. "
        "Default: the file of the same name beside each recording.",
        metavar="LABELS",
    ),
]
Device = Annotated[DeviceName, device_option("Detection always runs on the CPU, so cuda is refused. Default: auto.")]
Format = Annotated[
    Literal["text", "json", "csv", "audacity", "rttm", "kaldi"] | None,
    typer.Option(
        "--format", help="Format of the result. Default: as the output's name ends, or text.", case_sensitive=False
    ),
]

_DETECTION_HEADING = {"Detection": [flag(name) for name in options.DETECTING]}
_OUTPUT_HEADING = {"Output": ["--output", "--format", "--json", "--cut", "--plot"]}
_ANY_SAMPLE_RATE = 16_000


def _refuse_gpu(device: str) -> None:
    if device == "cuda":
        pick_device(device)  # if there is no GPU, that is the error to report
        raise OptionError("detection runs on the CPU, where decoding the audio is much of the work; drop --device")


def _check_detection_outputs(
    files: Mapping[str, FilePath], output: str | None, output_format: str, cut: str | None, plot: str | None, model: str
) -> None:
    """Refuse outputs that do not suit these recordings or cannot be written, before any work is done."""
    from manystream.vad import cutting
    from manystream.vad.output import check_names
    from manystream.vad.recordings import is_audio_name

    joined_audio = cut if cut and is_audio_name(cut) else None
    if len(files) > 1 and (plot or joined_audio or output_format == "audacity"):
        raise OptionError("--plot, Audacity labels and --cut into one file take one recording; give one at a time")
    if (plot or cut) and any(path == "-" or Path(path).is_fifo() for path in files.values()):
        raise OptionError("--plot and --cut read the audio twice; give a file, not standard input or a pipe")
    check_names(files, output_format)
    if cut:
        cutting.check_target(cut)
    if plot:
        check_plot(plot)
    check_outputs([output, plot, joined_audio], [*files.values(), model])


@app.command(cls=with_headings(_OUTPUT_HEADING | _DETECTION_HEADING))
@with_options(declared_flags(options.DETECTING))
def detect(
    audio: Annotated[list[str], typer.Argument(help=_AUDIO_HELP, metavar="AUDIO")],
    output: ResultFile = None,
    requested_format: Format = None,
    cut: Annotated[
        str | None,
        file_option("Save the speech alone: joined in this audio file, or as a file for each stretch in this folder."),
    ] = None,
    plot: Annotated[str | None, file_option("Draw the audio, its scores and its speech in this picture file.")] = None,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Print the start and end of each stretch of speech, in seconds. A bad file does not stop the others."""
    from manystream.vad import cutting
    from manystream.vad import output as writer
    from manystream.vad.recordings import recordings

    _refuse_gpu(device)
    on_error = ErrorPrinter()
    files = recordings(audio, on_error)
    if output == "-":
        output = None
    output_format: str = "json"
    if output or not as_json:
        output_format = requested_format or writer.format_for(output, len(files))
    _check_detection_outputs(files, output, output_format, cut, plot, flags["model"])
    vad.Stream(_ANY_SAMPLE_RATE, **flags)  # so that a bad option or model is one error, not one for each file

    def detect_in(name: str) -> "vad.Detection | None":
        with skipping_bad_file(on_error):
            detection = vad.detect(files[name], scores=bool(plot), **flags)
            if cut:
                cutting.cut(name, files[name], detection.segments, cut)
            if plot:
                writer.draw(name, files[name], detection, flags["channel"], plot)
            return detection
        return None

    with ThreadPoolExecutor(pick_threads(threads)) as pool:
        results = pool.map(detect_in, files) if len(files) > 1 else map(detect_in, files)
        detections = {name: detection for name, detection in zip(files, results, strict=True) if detection}

    if detections:
        are_several = len(audio) > 1 or os.path.isdir(audio[0])
        write_lines(output or "-", writer.lines(detections, output_format, are_several))
        if as_json and output:
            write_lines("-", writer.lines(detections, "json", are_several))
        if not any(detection.segments for detection in detections.values()):
            print("no speech was found", file=sys.stderr)
    if on_error.has_printed:
        raise typer.Exit(1)


@app.command("eval", cls=with_headings(_DETECTION_HEADING))
@with_options(declared_flags(options.EVALUATING))
def evaluate(
    audio: Audio,
    labels: Labels = None,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure detection against reference labels: the F1 of frames, and the area under the ROC curve."""
    _refuse_gpu(device)
    on_error = ErrorPrinter()
    figures = vars(vad.evaluate(audio, labels, threads=threads, on_error=on_error, **flags))
    if not as_json:
        formatted = {name: "undefined" if value is None else f"{value:.4f}" for name, value in figures.items()}
        figures = formatted | {"audio_seconds": figures["audio_seconds"]}
    report(figures, as_json)
    if on_error.has_printed:
        raise typer.Exit(1)


@app.command()
@with_options(declared_flags(options.TRAINING))
def train(
    audio: Audio, output: Output, labels: Labels = None, quiet: Quiet = False, as_json: Json = False, **flags: Any
) -> None:
    """Train the detector's network on your labelled recordings. Use the result with `vad detect --model`."""
    on_error = ErrorPrinter()
    result = vad.train(audio, output, labels=labels, verbose=not quiet, on_error=on_error, **flags)
    report(vars(result) | {"model": output}, as_json)
    if on_error.has_printed:
        raise typer.Exit(1)


def describe(model: str, as_json: bool) -> None:
    """Print what `manystream info` says about a voice detector's network."""
    from manystream.runtime.modelfile import ModelFile, translate_read_errors
    from manystream.vad.methods import network

    parameters = sum(array.size for array in network.load(model).values())
    file = ModelFile.load(model, network.VERSIONS, arrays=False)
    with translate_read_errors(model):
        facts = {"kind": file.kind, "format_version": file.version, "parameters": parameters} | file.header["summary"]
    report(facts, as_json)
