"""The commands of `manystream vad`, which find the speech in audio (voice activity detection)."""

import sys
from typing import Annotated, Any

import typer

from manystream import vad
from manystream.cli.help_pages import Group, command_group, with_headings
from manystream.cli.shared import (
    Json,
    Output,
    Quiet,
    ResultFile,
    declared_flags,
    file_option,
    report,
    with_options,
)
from manystream.runtime.batches import ErrorPrinter
from manystream.runtime.options import flag
from manystream.runtime.outputs import write_lines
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
Format = Annotated[
    options.FormatName | None,
    typer.Option(
        "--format", help="Format of the result. Default: as the output's name ends, or text.", case_sensitive=False
    ),
]

_DETECTION_HEADING = {"Detection": [flag(name) for name in options.DETECTING if name not in ("device", "threads")]}
_OUTPUT_HEADING = {"Output": ["--output", "--format", "--json", "--cut", "--plot"]}


@app.command(cls=with_headings(_OUTPUT_HEADING | _DETECTION_HEADING))
@with_options(declared_flags(options.DETECTING))
def detect(
    audio: Annotated[list[str], typer.Argument(help=_AUDIO_HELP, metavar="AUDIO")],
    output: ResultFile = None,
    format: Format = None,
    cut: Annotated[
        str | None,
        file_option("Save the speech alone: joined in this audio file, or as a file for each stretch in this folder."),
    ] = None,
    plot: Annotated[str | None, file_option("Draw the audio, its scores and its speech in this picture file.")] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Print the start and end of each stretch of speech, in seconds. A bad file does not stop the others."""
    from manystream.vad import output as writer
    from manystream.vad.files import are_several

    on_error = ErrorPrinter()
    text_output = output or "-"
    only_json = as_json and text_output == "-"
    detections = vad.detect_files(
        audio, None if only_json else text_output, format=None if only_json else format, cut=cut, plot=plot,
        on_error=on_error, **flags,
    )  # fmt: skip
    if detections and as_json:
        write_lines("-", writer.lines(detections, "json", are_several(audio)))
    if detections and not any(detection.segments for detection in detections.values()):
        print("no speech was found", file=sys.stderr)
    if on_error.has_printed:
        raise typer.Exit(1)


@app.command("eval", cls=with_headings(_DETECTION_HEADING))
@with_options(declared_flags(options.EVALUATING))
def evaluate(
    audio: Audio,
    labels: Labels = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure detection against reference labels: the F1 of frames, and the area under the ROC curve."""
    on_error = ErrorPrinter()
    figures = vars(vad.evaluate(audio, labels, on_error=on_error, **flags))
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
