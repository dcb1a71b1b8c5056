"""The command `manystream itemsets`, which finds frequent itemsets and association rules."""

from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from manystream.cli.shared import Json, Quiet, ResultFile, declared_flags, with_options
from manystream.itemsets.options import MINING
from manystream.runtime.errors import OptionError
from manystream.runtime.outputs import check_outputs, write_lines

HEADINGS = {
    "Itemsets": ["--min-support", "--max-length", "--kind", "--limit"],
    "Association rules": ["--rules", "--min-confidence", "--min-lift"],
    "Input": ["--layout", "--separator", "--basket-column", "--item-column", "--encoding"],
    "Output": ["--output", "--format", "--json"],
}


def _support(text: str) -> float:
    """Return the value of `--min-support` as a count of baskets or as a fraction of them."""
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        raise OptionError(f"--min-support cannot be {text!r}; give a count, a fraction or a percentage") from None
    if not text.endswith("%"):
        return 1 if text.strip() == "1" else value  # 1 is a count, and 1.0 is every basket
    if not 0 < value <= 100:
        raise OptionError(f"--min-support cannot be {text}; give a percentage above 0 and up to 100")
    return float(f"{value / 100:.15g}")  # without the rounding error of the division


def _format_from_name(output: str | None, formats: Container[str]) -> str:
    """Return the format that a name such as rules.csv.gz asks for, or else "text"."""
    for suffix in Path((output or "").lower()).suffixes:
        if suffix[1:] in formats:
            return suffix[1:]
    return "text"


@with_options(declared_flags(MINING))
def itemsets(
    file: Annotated[
        str, typer.Argument(help="A file with one basket of items a line, or a table: see --layout.", metavar="FILE")
    ],
    min_support: Annotated[
        str | None,
        typer.Option(
            help="How many baskets must contain an itemset: a count, a fraction up to 1.0, or a percentage such as "
            "5%. Default: the support that gives 1,000 itemsets.",
            metavar="X",
        ),
    ] = None,
    rules: Annotated[bool, typer.Option("--rules", help="Print association rules in place of itemsets.")] = False,
    min_confidence: Annotated[
        float | None, typer.Option(help="Print rules with at least this confidence. Default: 0.8.", metavar="X")
    ] = None,
    min_lift: Annotated[float | None, typer.Option(help="Print rules with at least this lift.", metavar="X")] = None,
    output: ResultFile = None,
    output_format: Annotated[
        Literal["text", "csv", "json"] | None,
        typer.Option(
            "--format", help="Format of the result. Default: as the output's name ends, or text.", case_sensitive=False
        ),
    ] = None,
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Find sets of items that often occur together, and association rules."""
    from manystream.itemsets import mine
    from manystream.itemsets.output import WRITERS

    check_outputs([output], [file])
    support = None if min_support is None else _support(min_support)
    frequent = mine(file, support, verbose=not quiet, **flags)

    thresholds = {"min_confidence": min_confidence, "min_lift": min_lift}
    rule_options = {name: value for name, value in thresholds.items() if value is not None}
    association_rules = frequent.rules(**rule_options) if rules or rule_options else None

    if as_json:
        output_format = "json"
    format_lines = WRITERS[output_format or _format_from_name(output, WRITERS)]
    write_lines(output or "-", format_lines(frequent, association_rules))
