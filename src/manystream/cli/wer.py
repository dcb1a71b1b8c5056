"""`manystream wer`"""

import signal
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manystream import rescoring
from manystream.cli.shared import Encoding, Json, Unit, report
from manystream.runtime.errors import InputError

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
    context: typer.Context,
    reference: Annotated[str, typer.Argument(help="'id words...' lines, text, trn, CTM, SRT or JSON.", metavar="REF")],
    hypothesis: Annotated[str, typer.Argument(help="The same; with --oracle, n-best lists.", metavar="HYP")],
    unit: Unit = None,
    normalize: Annotated[
        bool | None,
        typer.Option(help="Ignore case and punctuation. Default: if only one side has them.", show_default=False),
    ] = None,
    language: Annotated[
        str | None, typer.Option(help="en or zh: normalise, with that language's numerals.", metavar="L")
    ] = None,
    ids: Annotated[
        bool | None,
        typer.Option(help="Whether plain lines start with an id. Default: as the files show.", show_default=False),
    ] = None,
    sclite: Annotated[
        bool | None,
        typer.Option(help="Follow sclite's marks and costs. Default: for trn references.", show_default=False),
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
    from manystream.rescoring.error_rates import draw_alignment, with_ids_of
    from manystream.rescoring.pairing import paired
    from manystream.rescoring.transcripts import read_transcript
    from manystream.rescoring.units import Units

    # One long alignment is a single call into compiled code, which Python would not interrupt. Nothing is written.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    context.call_on_close(lambda: signal.signal(signal.SIGINT, handler))
    references = read_transcript(reference, encoding, "reference")
    lists = rescoring.read_nbest(hypothesis, manifest=reference, encoding=encoding) if oracle else None
    if lists is None:
        wanted, found = paired(references, read_transcript(hypothesis, encoding, "hypothesis"), ids)
    else:
        wanted, found = references.keyed(), lists.best()
    second: dict[str, str] = {}
    if other:
        also_wanted, second = paired(references, read_transcript(other, encoding, "hypothesis"), ids)
        if list(also_wanted.values()) != list(wanted.values()):
            raise InputError(f"{other}: is not cut into utterances as {hypothesis} is; give both in one form")
        second = second if also_wanted.keys() == wanted.keys() else dict(zip(wanted, second.values(), strict=False))
    counting: Any = {"unit": unit, "normalize": normalize, "language": language, "sclite": sclite}
    units = Units.choose(wanted, found.values(), second.values(), **counting)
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
        found = dict(with_ids_of(wanted, found))
        pairs = {key: units.aligned(text, found.get(key, "")) for key, text in wanted.items()}
        results["alignments"] = {key: own for key, own in pairs.items() if any(a != b for a, b in own)}
    if not as_json:
        for key, own in results.pop("alignments", {}).items():
            print(key, draw_alignment(own), "", sep="\n")
        results = {name: f"{value:.2%}" if name.endswith("_rate") else value for name, value in results.items()}
        results |= {"missing": len(rate.missing), "extra": len(rate.extra)}
        results |= {"comparison": describe_comparison(results["comparison"])} if other else {}
    report(results, as_json)
