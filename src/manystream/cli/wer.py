"""`manystream wer`"""

import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manystream import rescoring
from manystream.cli.shared import Encoding, Json, Unit, report

if TYPE_CHECKING:
    from manystream.rescoring import ErrorRate

NORMALIZED_NOTE = (
    "note: only one side has case or punctuation, or traditional characters, so both are normalised; see --no-normalize"
)


def warn_of_unpaired(rate: "ErrorRate", name: str) -> None:
    for keys, fate in (
        (rate.missing, f"are missing from {name}, and count as deleted"),
        (rate.extra, f"of {name} have no reference"),
    ):
        if keys:
            listed = ", ".join(keys[:3]) + ", ..." * (len(keys) > 3)
            print(f"warning: {len(keys)} utterance(s) {fate}: {listed}", file=sys.stderr)


def describe_comparison(found: Mapping[str, Any]) -> str:
    low, high = found["interval"]
    relative = "" if found["relative"] is None else f", {found['relative']:+.1%} relative"
    return f"{100 * found['difference']:+.2f} points (95% interval {100 * low:+.2f} to {100 * high:+.2f}){relative}"


def wer(
    reference: Annotated[str, typer.Argument(help="Lines of 'id words...'.", metavar="REF")],
    hypothesis: Annotated[str, typer.Argument(help="The same; with --oracle, n-best lists.", metavar="HYP")],
    unit: Unit = None,
    normalize: Annotated[
        bool | None,
        typer.Option(help="Ignore case and punctuation. Default: if only one side has them.", show_default=False),
    ] = None,
    language: Annotated[
        str | None, typer.Option(help="en or zh: normalise, with that language's numerals.", metavar="L")
    ] = None,
    oracle: Annotated[bool, typer.Option("--oracle", help="Add the rate of each list's closest hypothesis.")] = False,
    other: Annotated[
        str | None, typer.Option("--compare", help="A second system: add a paired bootstrap interval.", metavar="HYP")
    ] = None,
    align: Annotated[bool, typer.Option("--align", help="Show each utterance that has errors.")] = False,
    seed: Annotated[int, typer.Option(help="Of the bootstrap.", min=0)] = 0,
    encoding: Encoding = "utf-8",
    device: Annotated[str, typer.Option(hidden=True)] = "auto",  # counting needs neither, but scripts pass both
    threads: Annotated[int, typer.Option(hidden=True)] = 1,
    as_json: Json = False,
) -> None:
    """Count word or character errors."""
    from manystream.rescoring.error_rates import Units, aligned, draw_alignment

    wanted = rescoring.read_transcripts(reference, encoding=encoding)
    lists = rescoring.read_nbest(hypothesis, encoding=encoding) if oracle else None
    found = rescoring.read_transcripts(hypothesis, encoding=encoding) if lists is None else lists.best()
    second = rescoring.read_transcripts(other, encoding=encoding) if other else {}
    units = Units.choose(wanted, found.values(), second.values(), unit=unit, normalize=normalize, language=language)
    how = units.counting
    rate = rescoring.error_rate(wanted, found, **how)
    warn_of_unpaired(rate, hypothesis)
    if rate.normalized and normalize is None and language is None:
        print(NORMALIZED_NOTE, file=sys.stderr)
    results = asdict(rate)
    if lists is not None:
        results["oracle_error_rate"] = rescoring.oracle_rate(wanted, lists, **how).error_rate
    if other:
        warn_of_unpaired(second_rate := rescoring.error_rate(wanted, second, **how), other)
        results["second_error_rate"] = second_rate.error_rate
        results["comparison"] = asdict(rescoring.compare(wanted, found, second, seed=seed, **how))
    if align:
        pairs = {key: aligned(units, text, found.get(key, "")) for key, text in wanted.items()}
        results["alignments"] = {key: own for key, own in pairs.items() if any(a != b for a, b in own)}
    if not as_json:
        for key, own in results.pop("alignments", {}).items():
            print(key, draw_alignment(own), "", sep="\n")
        results = {name: f"{value:.2%}" if name.endswith("_rate") else value for name, value in results.items()}
        results |= {"missing": len(rate.missing), "extra": len(rate.extra)}
        results |= {"comparison": describe_comparison(results["comparison"])} if other else {}
    report(results, as_json)
