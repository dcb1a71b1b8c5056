"""`manystream demo`"""

import tempfile
from importlib import resources
from pathlib import Path
from textwrap import fill
from typing import Annotated

import typer

from manystream import rescoring, transcription
from manystream.cli.shared import Device, Json, Threads, report


def _python_manual() -> str:
    """Return the prose of the help topics that ship with Python, a paragraph a line."""
    from pydoc_data.topics import topics

    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n") if not part.startswith("   "))
    return "".join(f"{' '.join(paragraph.split())}\n" for paragraph in dict.fromkeys(paragraphs))


def demo(
    asr: Annotated[str, typer.Option(help="The recogniser.", metavar="NAME")] = "openai/whisper-tiny",
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Transcribe a short recording of synthetic speech, without and with a model of Python's own manual."""
    files = resources.files("manystream.transcription")
    said = " ".join((files / "demo.txt").read_text("utf-8").split())
    with tempfile.TemporaryDirectory() as folder, resources.as_file(files / "demo.ogg") as recording:
        (text := Path(folder, "python-manual.txt")).write_text(_python_manual(), "utf-8")
        transcriber = transcription.Transcriber(text=text, asr=asr, verbose=True, device=device, threads=threads)  # type: ignore[arg-type]
        found = transcriber.transcribe(recording, times=False, compare=True)
    texts = {"text_without_model": found.text_without_model, "text": found.text}
    before, after = (rescoring.error_rate([said], [own], normalize=True) for own in texts.values())
    if as_json:
        rates = {"error_rate_without_model": before.error_rate, "error_rate": after.error_rate}
        report({"reference": said} | texts | rates, as_json)
        return
    print(f"\nWhat the synthetic voice says, in sentences that are not in the manual:\n{_indented(said)}")
    for heading, own, rate in zip(("Without", "With"), texts.values(), (before, after), strict=True):
        errors = f"{round(rate.error_rate * rate.length)} errors in {rate.length} words, {rate.error_rate:.1%}"
        print(f"\n{heading} the model ({errors}):\n{_indented(own)}")
    print("\nNow try your own:  manystream transcribe talk.m4a --text notes.txt -o talk.srt")


def _indented(text: str) -> str:
    return fill(text, 100, initial_indent="  ", subsequent_indent="  ")
