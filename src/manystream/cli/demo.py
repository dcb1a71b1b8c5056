"""`manystream demo`: show what a language model does for a recogniser, on a recording in the package."""

import tempfile
from importlib import resources
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manystream import rescoring, transcription
from manystream.cli.shared import Device, Json, Threads, report
from manystream.runtime.wording import counted

if TYPE_CHECKING:
    from manystream.transcription import Transcript

_ASR_HELP = "A Whisper or CTC model: its name on the Hugging Face hub, or a folder."
_FILES_PACKAGE = "manystream.transcription"


def _python_manual() -> str:
    """Return the prose of the help topics that ship with Python, a paragraph a line."""
    from pydoc_data.topics import topics

    paragraphs = (paragraph for topic in topics.values() for paragraph in topic.split("\n\n"))
    distinct_prose = dict.fromkeys(paragraph for paragraph in paragraphs if not paragraph.startswith("   "))
    return "".join(f"{' '.join(paragraph.split())}\n" for paragraph in distinct_prose)


def _transcribe_demo(**options: Any) -> "Transcript":
    recording = resources.files(_FILES_PACKAGE) / "demo.ogg"
    with tempfile.TemporaryDirectory() as folder, resources.as_file(recording) as recording_path:
        manual = Path(folder, "python-manual.txt")
        manual.write_text(_python_manual(), "utf-8")
        transcriber = transcription.Transcriber(text=manual, verbose=True, **options)
        return transcriber.transcribe(recording_path, times=False, compare=True)


def _print_text(heading: str, text: str) -> None:
    print(f"\n{heading}:\n{fill(text, 100, initial_indent='  ', subsequent_indent='  ')}")


def _describe_errors(error_rate: float, word_count: int) -> str:
    count = round(error_rate * word_count)
    errors = counted(count, "error")
    return f"{errors} in {word_count} words, {error_rate:.1%}"


def demo(
    asr: Annotated[str, typer.Option(help=_ASR_HELP, metavar="NAME")] = "openai/whisper-tiny",
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Transcribe a short recording of synthetic speech, without and with a model of Python's own manual."""
    reference = " ".join((resources.files(_FILES_PACKAGE) / "demo.txt").read_text("utf-8").split())
    transcript = _transcribe_demo(asr=asr, device=device, threads=threads)
    before = rescoring.error_rate([reference], [transcript.text_without_model], normalize=True)
    after = rescoring.error_rate([reference], [transcript.text], normalize=True)
    if as_json:
        results = {
            "reference": reference,
            "text_without_model": transcript.text_without_model,
            "text": transcript.text,
            "error_rate_without_model": before.error_rate,
            "error_rate": after.error_rate,
        }
        report(results, as_json)
        return
    errors_before = _describe_errors(before.error_rate, before.length)
    errors_after = _describe_errors(after.error_rate, after.length)
    _print_text("What the synthetic voice says, in sentences that are not in the manual", reference)
    _print_text(f"Without the model ({errors_before})", transcript.text_without_model)
    _print_text(f"With the model ({errors_after})", transcript.text)
    print("\nNow try your own:  manystream transcribe talk.m4a --text notes.txt -o talk.srt")
