"""`manystream itemsets`"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from manystream.cli.shared import Json, Quiet, declared_flags, file_option, with_options
from manystream.itemsets.options import MINING
from manystream.runtime.errors import OptionError
from manystream.runtime.outputs import check_outputs, write_lines


def _support(text: str) -> float:
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        raise OptionError(f"--min-support cannot be {text!r}; give a count, a fraction or a percentage") from None
    if not text.endswith("%"):
        return 1 if text.strip() == "1" else value  # 1 is a count, and 1.0 is every basket
    if not 0 < value <= 100:
        raise OptionError(f"--min-support cannot be {text}; give a percentage above 0 and up to 100")
    return float(f"{value / 100:.15g}")


@with_options(declared_flags(MINING))
def itemsets(
    file: Annotated[str, typer.Argument(help="FIMI text, baskets, or a long or one-hot table.", metavar="FILE")],
    min_support: Annotated[
        str | None,
        typer.Option(help="A count, a fraction up to 1.0, or as 5%. Default: what gives 1,000 itemsets.", metavar="X"),
    ] = None,
    rules: Annotated[bool, typer.Option("--rules", help="Print association rules.")] = False,
    min_confidence: Annotated[float | None, typer.Option(help="Of rules. Default: 0.8.", metavar="X")] = None,
    min_lift: Annotated[float | None, typer.Option(help="Of rules.", metavar="X")] = None,
    output: Annotated[str | None, file_option("Default: standard output.", "--output", "-o")] = None,
    form: Annotated[
        Literal["text", "csv", "json"] | None,
        typer.Option("--format", help="Default: by the output's name, or text.", case_sensitive=False),
    ] = None,
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Find the sets of items that are often together, and association rules."""
    from manystream.itemsets import mine
    from manystream.itemsets.output import WRITERS

    check_outputs([output], [file])
    found = mine(file, None if min_support is None else _support(min_support), verbose=not quiet, **flags)
    limits = {
        name: own for name, own in (("min_confidence", min_confidence), ("min_lift", min_lift)) if own is not None
    }
    by_name = next((own[1:] for own in Path((output or "").lower()).suffixes if own[1:] in WRITERS), "text")
    write = WRITERS["json" if as_json else form or by_name]
    write_lines(output or "-", write(found, found.rules(**limits) if rules or limits else None))
