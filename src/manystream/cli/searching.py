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

Flags = dict[str, Any]  # the values of a command's flags, by their Python names
Figures = dict[str, Any]  # what a command reports, by the keys of its JSON output


def _weight_flag(help_text: str) -> tuple[Any, None]:
    return Annotated[float | None, typer.Option(help=help_text, metavar="X")], None


def _models_flag(help_text: str) -> tuple[Any, None]:
    return Annotated[list[str] | None, typer.Option(help=help_text, metavar="MODEL")], None


_TEXT_HELP = "Train a language model on this text, and favour its unusual words. The model is cached. May be repeated."
_REF_HELP = "Reference transcripts. Prints the error rate without and with the language model."
TUNE_HELP = "First fit the weights that you do not give, on other speech and its reference transcripts."

# The annotation and the default of each flag.
SHARED_FLAGS = {
    "lm": _models_flag("A language model of any kind. May be repeated."),
    "ngram": _models_flag("An n-gram model, ARPA or binary. May be repeated."),
    "text": (Annotated[list[str] | None, file_option(_TEXT_HELP)], None),
    "ref": (Annotated[str | None, file_option(_REF_HELP)], None),
    "lm_scale": _weight_flag("The weight of the language model's log probability."),
    "word_bonus": _weight_flag("Added to the score for each word or Chinese character."),
    "unigram_scale": _weight_flag("Whisper: the weight of the unigram log probability, which is subtracted."),
    "drift_penalty": _weight_flag("Whisper: the penalty for changing several words in a row of its own transcript."),
    "letter_penalty": _weight_flag("CTC: the penalty for each letter of a word that the language model lacks."),
    "hotword_bonus": _weight_flag("Added to the score for a hot word of seven letters. Longer ones earn more."),
    "quiet": (Quiet, False),
    "as_json": (Json, False),
}


def weights_in(flags: Flags) -> Weights:
    return Weights(**{field.name: flags[field.name] for field in fields(Weights)})


def encoding_in(flags: Flags) -> str:
    return flags["encoding"] or "utf-8"


def model_files(flags: Flags) -> list[str]:
    return [*(flags["lm"] or ()), *(flags["ngram"] or ())]


def other_inputs(flags: Flags, tune: tuple[str, str] | None) -> list[str | None]:
    """Return the files that the shared flags name, which no output may overwrite."""
    return [*model_files(flags), *(flags["text"] or ()), flags["ref"], flags["hotwords"], *(tune or ())]


def read_references(path: str, recording_ids: Iterable[str], flags: Flags) -> dict[str, str]:
    """Return the references of these recordings. The file of a single recording needs no id."""
    from manystream.decoding.tuning import references_for
    from manystream.rescoring.transcripts import read_transcript, whole_text
    from manystream.runtime.recordings import as_token

    transcript = read_transcript(path, encoding_in(flags), "reference")
    ids = list(map(as_token, recording_ids))
    if len(ids) == 1:
        first_words = {line.split()[0].casefold() for line in transcript.lines if line.strip()}
        is_plain_text = transcript.texts is None and ids[0].casefold() not in first_words
        if transcript.is_one_recording or is_plain_text:
            return {ids[0]: whole_text(transcript)}
    return references_for(ids, transcript.texts_by_id())


def error_figures(
    references: Mapping[str, str], without_model: Mapping[str, str] | None, with_model: Mapping[str, str]
) -> Figures:
    """Return the error rate of the transcripts, and its comparison with those without a model, if there are any."""
    rate = rescoring.error_rate(references, with_model, normalize=True)
    warn_of_unpaired(rate, "the transcripts")
    figures: Figures = {"unit": rate.unit, "error_rate": rate.error_rate}
    if without_model is None:
        return figures
    comparison = rescoring.compare(references, without_model, with_model, normalize=True)
    if len(references) > 1:
        figures["comparison"] = asdict(comparison)
    return {"error_rate_without_model": rate.error_rate - comparison.difference} | figures


def _in_words(figures: Figures, weights: Weights) -> Figures:
    """Return the figures as a person reads them, with the weights as flags for a later run."""
    shown = {name: f"{value:.2%}" if "error_rate" in name else value for name, value in figures.items()}
    if tuning := figures.get("tuning"):
        shown["tuning"] = f"{tuning['before']:.2%} to {tuning['after']:.2%} errors on the tuning speech"
    if comparison := figures.get("comparison"):
        shown["comparison"] = describe_comparison(comparison)
    if weights.given():
        shown["weights"] = " ".join(f"{flag(name)} {value:g}" for name, value in weights.given().items())
    return shown


def report_run(figures: Figures, weights: Weights, flags: Flags, output: str | None) -> None:
    """Print the figures. They go to standard error if the transcripts have standard output."""
    if flags["as_json"]:
        report(figures | {"weights": weights.given()}, True)
    elif "tuning" in figures or flags["ref"] or not flags["quiet"]:
        file = sys.stderr if output and is_standard_output(output) else None
        report(_in_words(figures, weights), False, file)


def output_or_default(output: str | None, as_json: bool) -> str | None:
    """Return where the transcripts go: a path, "-" for standard output, or None for inside the JSON report."""
    if as_json and output and is_standard_output(output):
        raise OptionError("--json and the transcripts cannot share standard output; leave out -o, or give it a file")
    if output:
        return output
    return None if as_json else "-"
