"""The flags and the report that `transcribe` and `decode` have in common."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from typing import Annotated, Any

import typer

from manystream import rescoring
from manystream.cli.shared import Json, Quiet, file_option, report
from manystream.cli.wer import describe_comparison, warn_of_unpaired
from manystream.decoding.weights import Weights
from manystream.runtime.errors import OptionError
from manystream.runtime.options import flag
from manystream.runtime.outputs import is_standard_output


def _weight(help_text: str) -> tuple[Any, None]:
    return Annotated[float | None, typer.Option(help=help_text, metavar="X")], None


def _models(help_text: str) -> tuple[Any, None]:
    return Annotated[list[str] | None, typer.Option(help=help_text, metavar="MODEL")], None


SHARED_FLAGS = {
    "lm": _models("A language model of any kind. May be repeated."),
    "ngram": _models("An n-gram model, ARPA or binary. May be repeated."),
    "text": (
        Annotated[list[str] | None, file_option("Make a model of this text, and keep it. May be repeated.")],
        None,
    ),
    "ref": (Annotated[str | None, file_option("What was said: print the errors without and with the model.")], None),
    "lm_scale": _weight("The weight of the model's log probability."),
    "word_bonus": _weight("Added for each word or Chinese character."),
    "unigram_scale": _weight("Whisper: how much of a word's log probability with no context is taken back."),
    "drift_penalty": _weight("Whisper: the cost of changing several words in a row of its own transcript."),
    "letter_penalty": _weight("CTC: the cost of each letter of a word that the model lacks."),
    "hotword_bonus": _weight("Added for a hot word of seven letters."),
    "quiet": (Quiet, False),
    "as_json": (Json, False),
}
TUNE_HELP = "First fit the weights to this other speech and its references."


def weights_in(flags: dict[str, Any]) -> Weights:
    return Weights(**{field.name: flags[field.name] for field in fields(Weights)})


def model_files(flags: dict[str, Any]) -> list[str]:
    return [*(flags["lm"] or ()), *(flags["ngram"] or ())]


def other_inputs(flags: dict[str, Any], tune: tuple[str, str] | None) -> list[str | None]:
    return [*model_files(flags), *(flags["text"] or ()), flags["ref"], flags["hotwords"], *(tune or ())]


def read_references(path: str, ids: Iterable[str], flags: dict[str, Any]) -> dict[str, str]:
    """Return those of these recordings. That of a single recording needs no id."""
    from manystream.decoding.tuning import references_for
    from manystream.rescoring.transcripts import read_transcript, whole_text
    from manystream.vad.recordings import as_token

    found, ids = read_transcript(path, flags["encoding"] or "utf-8", "reference"), list(map(as_token, ids))
    first_words = {line.split()[0].casefold() for line in found.lines if line.strip()}
    is_plain = found.texts is None and ids[0].casefold() not in first_words
    if len(ids) == 1 and (found.is_one_recording or is_plain):
        return {ids[0]: whole_text(found)}
    return references_for(ids, found.keyed())


def error_figures(
    references: Mapping[str, str], plain: Mapping[str, str] | None, guided: Mapping[str, str]
) -> dict[str, Any]:
    rate = rescoring.error_rate(references, guided, normalize=True)
    warn_of_unpaired(rate, "the transcripts")
    figures = {"unit": rate.unit, "error_rate": rate.error_rate}
    if plain is None:
        return figures
    comparison = rescoring.compare(references, plain, guided, normalize=True)
    before = {"error_rate_without_model": rate.error_rate - comparison.difference}
    return before | figures | ({"comparison": asdict(comparison)} if len(references) > 1 else {})


def report_run(figures: dict[str, Any], weights: Weights, flags: dict[str, Any], output: str | None) -> None:
    if flags["as_json"]:
        report(figures | {"weights": weights.given()}, True)
        return
    shown: dict[str, Any] = {name: f"{own:.2%}" if "error_rate" in name else own for name, own in figures.items()}
    if tuning := figures.get("tuning"):
        shown["tuning"] = f"{tuning['before']:.2%} to {tuning['after']:.2%} errors on its own speech"
    if comparison := figures.get("comparison"):
        shown["comparison"] = describe_comparison(comparison)
    if weights.given():
        shown["weights"] = " ".join(f"{flag(name)} {value:g}" for name, value in weights.given().items())
    if tuning or flags["ref"] or not flags["quiet"]:
        report(shown, False, sys.stderr if output and is_standard_output(output) else None)


def output_or_default(output: str | None, as_json: bool) -> str | None:
    if as_json and output and is_standard_output(output):
        raise OptionError("--json and the transcripts cannot share standard output; leave out -o, or give it a file")
    return output or (None if as_json else "-")
