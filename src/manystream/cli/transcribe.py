"""`manystream transcribe`"""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from manystream import transcription
from manystream.cli.searching import (
    SHARED_FLAGS,
    TUNE_HELP,
    error_figures,
    model_files,
    other_inputs,
    output_or_default,
    read_references,
    report_run,
    weights_in,
)
from manystream.cli.shared import declared_flags, file_option, reporting_interruption, with_options
from manystream.runtime.batches import ErrorPrinter
from manystream.runtime.outputs import check_text_outputs, is_stream, writing
from manystream.transcription.options import TRANSCRIBING

if TYPE_CHECKING:
    from manystream.transcription import Transcript


class _Destination:
    """Standard output, one file, or a folder with a file for each recording."""

    def __init__(self, output: str | None, given_format: str | None, ids: Sequence[str], is_one: bool) -> None:
        from manystream.transcription import formats

        self._output, self._is_one = output, is_one
        self._is_folder = output is not None and (output.endswith(("/", os.sep)) or os.path.isdir(output))
        self.format = formats.format_of(None if self._is_folder else output, is_one or self._is_folder, given_format)
        self.has_times, self._suffix = self.format in formats.TIMED, formats.SUFFIXES[self.format]
        self.files = [self._file_of(name) for name in ids] if self._is_folder else []
        self.journal: Path | None = None
        if self._is_folder:
            self.journal = Path(str(output), ".transcription.progress")
        else:
            formats.check_fits_one_file(self.format, len(ids))
            if output and output != "-" and not is_stream(output):
                self.files, self.journal = [Path(output)], Path(f"{output}.progress")

    def _file_of(self, name: str) -> Path:
        return Path(str(self._output), f"{name}{self._suffix}")

    def prepare(self, inputs: Sequence[Any]) -> None:
        for folder in {file.parent for file in self.files if self._is_folder}:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
        check_text_outputs(self.files, inputs)

    def write(self, transcripts: Iterable["Transcript"]) -> list["Transcript"]:
        """Whatever can be written before the rest is ready, is."""
        is_running, done = self._output == "-" and self.format == "ids", []
        for transcript in transcripts:
            done.append(transcript)
            if self._is_folder or is_running:
                transcription.write("-" if is_running else self._file_of(transcript.id), transcript, self.format)
                sys.stdout.flush()
        if done and self._output and not (self._is_folder or is_running):
            transcription.write(self._output, done[0] if self._is_one else done, self.format)
        if self.journal:
            self.journal.unlink(missing_ok=True)
        return done


@with_options(SHARED_FLAGS | declared_flags(TRANSCRIBING))
def transcribe(
    audio: Annotated[list[str], typer.Argument(help="Audio or video files, or folders of them.", metavar="AUDIO")],
    output: Annotated[
        str | None,
        file_option("A .txt, .srt, .vtt or .json file, or FOLDER/. Default: standard output.", "--output", "-o"),
    ] = None,
    output_format: Annotated[
        Literal["text", "ids", "srt", "vtt", "json"] | None,
        typer.Option("--format", help="Default: as the output's name ends.", case_sensitive=False),
    ] = None,
    tune: Annotated[tuple[str, str] | None, typer.Option(help=TUNE_HELP, metavar="AUDIO REF")] = None,
    **flags: Any,
) -> None:
    """Turn speech into text, with your language model or hot words inside the search."""
    from manystream.transcription.formats import as_json
    from manystream.vad.recordings import as_token, recordings

    started, is_one = time.perf_counter(), len(audio) == 1 and not os.path.isdir(audio[0])
    output, printer = output_or_default(output, flags["as_json"]), ErrorPrinter()
    if not (files := recordings(audio, None if is_one else printer)):
        raise typer.Exit(1)
    destination = _Destination(output, output_format, list(files), is_one)
    destination.prepare([*files.values(), *other_inputs(flags, tune)])
    references = read_references(flags["ref"], files, flags) if flags["ref"] else None
    tuning_files = recordings(tune[0]) if tune else {}
    tuning_references = read_references(tune[1], tuning_files, flags) if tune else {}
    figures: dict[str, Any] = {}
    with reporting_interruption():
        transcriber = transcription.Transcriber(
            model_files(flags), text=flags["text"], weights=weights_in(flags), verbose=not flags["quiet"],
            **{name: flags[name] for name in TRANSCRIBING},
        )  # fmt: skip
    if tune:
        tuned = transcriber.tune(tuning_files, tuning_references)
        figures["tuning"] = {"before": tuned.before, "after": tuned.after}
    compares = bool(references and transcriber.weights.given())
    try:
        done = destination.write(
            transcriber.transcribe_all(
                files, times=destination.has_times or output is None, compare=compares, journal=destination.journal,
                on_error=None if is_one else printer,
            )
        )  # fmt: skip
    except KeyboardInterrupt:
        if destination.journal and destination.journal.exists():
            print(f"stopped; the same command goes on from {destination.journal}", file=sys.stderr)
        raise typer.Exit(130) from None
    if references and done:
        plain = {as_token(own.id): own.text_without_model for own in done} if compares else None
        figures |= error_figures(references, plain, {as_token(own.id): own.text for own in done})
    figures = {"recordings": len(done)} | figures | {"seconds": time.perf_counter() - started}
    figures |= {"transcripts": list(map(as_json, done))} if output is None else {}
    report_run(figures, transcriber.weights, flags, output)
    if printer.has_printed:
        raise typer.Exit(1)
