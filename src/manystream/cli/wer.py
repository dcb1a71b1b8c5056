"""The command `manystream wer`, and the messages about error rates that other commands print too."""

import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manystream import rescoring
from manystream.cli.shared import Encoding, Json, Unit, report
from manystream.runtime.errors import InputError

if TYPE_CHECKING:
    from manystream.rescoring import ErrorRate
    from manystream.rescoring.units import Units

NORMALIZED_NOTE = (
    "note: only one side has case or punctuation, or traditional characters, so both are normalised; see --no-normalize"
)
_MOST_IDS_SHOWN = 3


def _warn_of_utterances(ids: Sequence[str], singular: str, plural: str) -> None:
    """Print a warning about some utterances. `singular` or `plural` continues the sentence after their count."""
    if not ids:
        return
    sentence = f"1 utterance {singular}" if len(ids) == 1 else f"{len(ids)} utterances {plural}"
    listed = ", ".join(ids[:_MOST_IDS_SHOWN])
    if len(ids) > _MOST_IDS_SHOWN:
        listed += ", ..."
    print(f"warning: {sentence}: {listed}", file=sys.stderr)


def warn_of_unpaired(rate: "ErrorRate", name: str) -> None:
    """Warn of utterances that are only in the references, or only in the hypotheses, which are called `name`."""
    _warn_of_utterances(
        rate.missing, f"is missing from {name}, and counts as deleted", f"are missing from {name}, and count as deleted"
    )
    _warn_of_utterances(rate.extra, f"of {name} has no reference", f"of {name} have no reference")


def describe_comparison(comparison: Mapping[str, Any]) -> str:
    """Return the fields of a `rescoring.Comparison` as one line, in percentage points."""
    low, high = comparison["interval"]
    text = f"{100 * comparison['difference']:+.2f} points (95% interval {100 * low:+.2f} to {100 * high:+.2f})"
    if comparison["relative"] is not None:
        text += f", {comparison['relative']:+.1%} relative"
    return text


def rates_as_percentages(results: Mapping[str, Any]) -> dict[str, Any]:
    """Return the results with each one whose name ends in `_rate` written as a percentage."""
    return {name: f"{value:.2%}" if name.endswith("_rate") else value for name, value in results.items()}


def _end_at_once_on_ctrl_c(context: typer.Context) -> None:
    """Let Ctrl-C kill the process until the command ends, which is safe for a command that writes no file.

    One long alignment is a single call into compiled code, which Python would not interrupt.
    """
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    context.call_on_close(lambda: signal.signal(signal.SIGINT, previous_handler))


def _alignments_with_errors(
    units: "Units", references: Mapping[str, str], hypotheses: Mapping[str, str]
) -> dict[str, Any]:
    """Return the aligned pairs of units of each utterance that has an error, by its id."""
    from manystream.rescoring.error_rates import match_id_case

    hypotheses = dict(match_id_case(references, hypotheses))
    alignments = {}
    for utterance, reference in references.items():
        pairs = units.aligned(reference, hypotheses.get(utterance, ""))
        if any(said != recognised for said, recognised in pairs):
            alignments[utterance] = pairs
    return alignments


def _print_results(results: dict[str, Any]) -> None:
    from manystream.rescoring.error_rates import draw_alignment

    shown = rates_as_percentages(results)
    for utterance, pairs in shown.pop("alignments", {}).items():
        print(f"{utterance}\n{draw_alignment(pairs)}\n")
    shown["missing"] = len(results["missing"])
    shown["extra"] = len(results["extra"])
    if "comparison" in results:
        shown["comparison"] = describe_comparison(results["comparison"])
    report(shown, as_json=False)


def wer(
    context: typer.Context,
    reference: Annotated[
        str,
        typer.Argument(help="What was said: lines of 'id words...', plain text, trn, CTM, SRT or JSON.", metavar="REF"),
    ],
    hypothesis: Annotated[
        str,
        typer.Argument(
            help="What was recognised, in any of those formats. With --oracle, n-best lists.", metavar="HYP"
        ),
    ],
    unit: Unit = None,
    normalize: Annotated[
        bool | None, typer.Option(help="Ignore case and punctuation. Default: if only one of REF and HYP has them.")
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(
            help="Normalise both files, and write numbers as words of this language: en or zh.", metavar="NAME"
        ),
    ] = None,
    ids: Annotated[
        bool | None, typer.Option(help="Whether each line of plain text starts with an id. Default: detected.")
    ] = None,
    sclite: Annotated[
        bool | None,
        typer.Option(
            help="Score as sclite does, with its alternatives, optional words and edit costs. "
            "Default: if REF is a trn file or has alternatives."
        ),
    ] = None,
    oracle: Annotated[
        bool, typer.Option("--oracle", help="Add the error rate that the best hypothesis of each n-best list gives.")
    ] = False,
    second_hypothesis: Annotated[
        str | None,
        typer.Option(
            "--compare",
            help="Compare with a second system's output, and give a paired bootstrap interval for the difference.",
            metavar="HYP2",
        ),
    ] = None,
    align: Annotated[bool, typer.Option("--align", help="Show the alignment of each utterance with errors.")] = False,
    seed: Annotated[int, typer.Option(help="Seed of the random numbers for --compare.", min=0, metavar="N")] = 0,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Measure the word or character error rate of a recogniser's output."""
    from manystream.rescoring.pairing import pair_transcripts
    from manystream.rescoring.transcripts import read_transcript
    from manystream.rescoring.units import Units

    _end_at_once_on_ctrl_c(context)
    reference_file = read_transcript(reference, encoding, "reference")
    lists = rescoring.read_nbest(hypothesis, manifest=reference, encoding=encoding) if oracle else None
    if lists is None:
        references, hypotheses = pair_transcripts(
            reference_file, read_transcript(hypothesis, encoding, "hypothesis"), ids
        )
    else:
        references = reference_file.texts_by_id()
        hypotheses = lists.best()

    second_hypotheses: dict[str, str] = {}
    if second_hypothesis:
        second_file = read_transcript(second_hypothesis, encoding, "hypothesis")
        second_references, second_hypotheses = pair_transcripts(reference_file, second_file, ids)
        if list(second_references.values()) != list(references.values()):
            raise InputError(
                f"{second_hypothesis}: is not cut into utterances as {hypothesis} is; give both in one form"
            )
        if second_references.keys() != references.keys():
            second_hypotheses = dict(zip(references, second_hypotheses.values(), strict=False))

    requested: dict[str, Any] = {"unit": unit, "normalize": normalize, "language": language, "sclite": sclite}
    units = Units.choose(references, hypotheses.values(), second_hypotheses.values(), **requested)
    counting = units.counting
    rate = rescoring.error_rate(references, hypotheses, **counting)
    warn_of_unpaired(rate, hypothesis)
    if rate.normalized and normalize is None and language is None:
        print(NORMALIZED_NOTE, file=sys.stderr)

    results = asdict(rate)
    if lists is not None:
        results["oracle_error_rate"] = rescoring.oracle_rate(references, lists, **counting).error_rate
    if second_hypothesis:
        second_rate = rescoring.error_rate(references, second_hypotheses, **counting)
        warn_of_unpaired(second_rate, second_hypothesis)
        results["second_error_rate"] = second_rate.error_rate
        results["comparison"] = asdict(
            rescoring.compare(references, hypotheses, second_hypotheses, seed=seed, **counting)
        )
    if align:
        results["alignments"] = _alignments_with_errors(units, references, hypotheses)
    if as_json:
        report(results, as_json)
    else:
        _print_results(results)
