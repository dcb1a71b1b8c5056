"""`manystream transcribe`: turn recordings into text or subtitles."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from manystream import transcription
from manystream.cli.searching import (
    SHARED_FLAGS,
    TUNE_HELP,
    Figures,
    Flags,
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
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import check_text_outputs, is_stream, writing
from manystream.transcription.options import TRANSCRIBING

if TYPE_CHECKING:
    from manystream.transcription import Transcriber, Transcript

_OUTPUT_HELP = "A .txt, .srt, .vtt or .json file, or FOLDER/ for a file for each recording. Default: standard output."
_FORMAT_HELP = "ids writes lines of 'id words'. Default: by the output's ending; else text, or ids for several files."
_INTERRUPTED = 130  # the exit status after Ctrl-C


class _Destination:
    """Where transcripts go: standard output, one file, a folder with a file for each recording, or nowhere."""

    def __init__(self, output: str | None, requested_format: str | None, ids: Sequence[str], is_single: bool) -> None:
        from manystream.transcription import formats

        self._output = output
        self._is_single = is_single
        self._files_by_id: dict[str, Path] = {}  # for a folder
        self._file: Path | None = None
        self.journal: Path | None = None
        if output is not None and (output.endswith(("/", os.sep)) or os.path.isdir(output)):
            self._format = formats.choose_format(None, True, requested_format)
            self._files_by_id = {name: Path(output, f"{name}{formats.SUFFIXES[self._format]}") for name in ids}
            self.journal = Path(output, ".transcription.progress")
        else:
            self._format = formats.choose_format(output, is_single, requested_format)
            formats.check_fits_one_file(self._format, len(ids))
            if output and output != "-" and not is_stream(output):
                self._file = Path(output)
                self.journal = Path(f"{output}.progress")
        self.needs_times = output is None or self._format in formats.TIMED_FORMATS

    def prepare(self, inputs: Sequence[FilePath | None]) -> None:
        """Make the folders, and check that the files can be written without overwriting any of `inputs`."""
        for folder in {file.parent for file in self._files_by_id.values()}:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
        check_text_outputs([self._file] if self._file else list(self._files_by_id.values()), inputs)

    def write(self, transcripts: Iterable["Transcript"]) -> list["Transcript"]:
        """Write the transcripts, each as soon as it is ready where the format allows that, and return them."""
        writes_each = bool(self._files_by_id) or (self._output == "-" and self._format == "ids")
        finished = []
        for transcript in transcripts:
            finished.append(transcript)
            if writes_each:
                target = self._files_by_id[transcript.id] if self._files_by_id else "-"
                transcription.write(target, transcript, self._format)
                sys.stdout.flush()
        if finished and self._output and not writes_each:
            transcription.write(self._output, finished[0] if self._is_single else finished, self._format)
        if self.journal:
            self.journal.unlink(missing_ok=True)
        return finished


@contextmanager
def _explaining_how_to_resume(journal: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if journal and journal.exists():
            print(f"stopped; the same command goes on from {journal}", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None


def _load_transcriber(flags: Flags) -> "Transcriber":
    options = {name: flags[name] for name in TRANSCRIBING}
    with reporting_interruption():
        return transcription.Transcriber(
            model_files(flags), text=flags["text"], weights=weights_in(flags), verbose=not flags["quiet"], **options
        )


def _score(references: Mapping[str, str], transcripts: Sequence["Transcript"], compare: bool) -> Figures:
    from manystream.runtime.recordings import as_token

    with_model = {as_token(transcript.id): transcript.text for transcript in transcripts}
    without_model = {as_token(transcript.id): transcript.text_without_model for transcript in transcripts}
    return error_figures(references, without_model if compare else None, with_model)


@with_options(SHARED_FLAGS | declared_flags(TRANSCRIBING))
def transcribe(
    audio: Annotated[list[str], typer.Argument(help="Audio or video files, or folders of them.", metavar="AUDIO")],
    output: Annotated[str | None, file_option(_OUTPUT_HELP, "--output", "-o")] = None,
    output_format: Annotated[
        Literal["text", "ids", "srt", "vtt", "json"] | None,
        typer.Option("--format", help=_FORMAT_HELP, case_sensitive=False),
    ] = None,
    tune: Annotated[tuple[str, str] | None, typer.Option(help=TUNE_HELP, metavar="AUDIO REF")] = None,
    **flags: Any,
) -> None:
    """Turn speech into text, with your language model or hot words inside the search."""
    from manystream.runtime.recordings import recordings
    from manystream.transcription.formats import as_json

    start_time = time.perf_counter()
    output = output_or_default(output, flags["as_json"])
    is_single = len(audio) == 1 and not os.path.isdir(audio[0])
    error_printer = ErrorPrinter()
    on_error = None if is_single else error_printer

    # Everything is checked before the recogniser is loaded.
    files = recordings(audio, on_error)
    if not files:
        raise typer.Exit(1)
    destination = _Destination(output, output_format, list(files), is_single)
    destination.prepare([*files.values(), *other_inputs(flags, tune)])
    references = read_references(flags["ref"], files, flags) if flags["ref"] else None
    tuning_files = recordings(tune[0]) if tune else {}
    tuning_references = read_references(tune[1], tuning_files, flags) if tune else {}

    transcriber = _load_transcriber(flags)
    tuned = transcriber.tune(tuning_files, tuning_references) if tune else None
    compare = bool(references and transcriber.weights.given())  # there are weights only with a model or hot words
    with _explaining_how_to_resume(destination.journal):
        pending = transcriber.transcribe_all(
            files, times=destination.needs_times, compare=compare, journal=destination.journal, on_error=on_error
        )
        transcripts = destination.write(pending)

    figures: Figures = {"recordings": len(transcripts)}
    if tuned:
        figures["tuning"] = {"before": tuned.before, "after": tuned.after}
    if references and transcripts:
        figures |= _score(references, transcripts, compare)
    figures["seconds"] = time.perf_counter() - start_time
    if output is None:
        figures["transcripts"] = list(map(as_json, transcripts))
    report_run(figures, transcriber.weights, flags, output)
    if error_printer.has_printed:
        raise typer.Exit(1)
