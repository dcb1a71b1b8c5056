"""`manystream hmm ...`"""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from manystream import hmm
from manystream.cli.shared import (
    Device,
    Json,
    Model,
    Output,
    Quiet,
    Threads,
    command_group,
    declared_flags,
    file_option,
    report,
    with_options,
)
from manystream.hmm import options
from manystream.runtime.outputs import check_outputs, write_lines

app = command_group("Train hidden Markov models, and decode and score sequences.")
Data = Annotated[list[str], typer.Argument(help="CSV or NumPy files, or folders of them.", metavar="DATA...")]


@app.command()
@with_options(declared_flags(options.TRAINING))
def train(data: Data, output: Output, quiet: Quiet = False, as_json: Json = False, **flags: Any) -> None:
    """Fit a model by Baum-Welch."""
    result = hmm.train(data, output, verbose=not quiet, **flags)
    figures = {name: value for name, value in vars(result).items() if name != "model"}
    report({"states": result.model.n_components} | figures | {"model": output}, as_json)


@app.command()
@with_options(declared_flags(options.READING))
def decode(
    model: Model,
    data: Data,
    output: Annotated[str | None, file_option("Default: standard output.", "--output", "-o")] = None,
    algorithm: Annotated[
        Literal["viterbi", "map"],
        typer.Option(help="The best path, or each step's likeliest state.", case_sensitive=False),
    ] = "viterbi",
    posteriors: Annotated[bool, typer.Option("--posteriors", help="Add each state's probability.")] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Print the state at each step, as CSV. Steps and states count from 0."""
    import json

    from manystream.hmm.files import listed
    from manystream.runtime.tables import csv_cell

    check_outputs([output], [model, *listed(data), flags["lengths"]])
    own = hmm.load(model, device=device, threads=threads)
    read = hmm.read(data, own, **flags)
    with read._naming_lines():
        path = own._path(read.X, read.lengths, algorithm).tolist()
        chances = own.predict_proba(read.X, read.lengths) if posteriors else None
    spans = list(zip(read.names, (read.lengths.cumsum() - read.lengths).tolist(), read.lengths.cumsum(), strict=True))

    def lines() -> Iterator[str]:
        yield ",".join(["sequence,step,state", *(f"p{state}" for state in range(own.n_components * posteriors))])
        for name, first, last in spans:
            cell = csv_cell(name)
            for row in range(first, last):
                more = "" if chances is None else "".join(f",{chance:.6g}" for chance in chances[row].tolist())
                yield f"{cell},{row - first},{path[row]}{more}"

    def as_object() -> str:
        sequences = [
            {"name": name, "states": path[first:last]}
            | ({} if chances is None else {"posteriors": chances[first:last].tolist()})
            for name, first, last in spans
        ]
        return json.dumps({"sequences": sequences}, ensure_ascii=False)

    write_lines(output or "-", [as_object()] if as_json else lines())


@app.command()
@with_options(declared_flags(options.READING))
def score(
    model: Model,
    data: Data,
    each: Annotated[bool, typer.Option("--each", help="Print each sequence's log-likelihood, as CSV.")] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """The log-likelihood, in natural logarithms. That of an impossible sequence is -inf, or null in JSON."""
    from manystream.runtime.tables import csv_cell

    own = hmm.load(model, device=device, threads=threads)
    read = hmm.read(data, own, **flags)
    with read._naming_lines():
        scores = own.score_sequences(read.X, read.lengths).tolist()
    total, steps, free = sum(scores), len(read.X), own._free_parameters()
    figures: dict[str, Any] = {"log_likelihood": total, "per_step": total / steps, "aic": 2 * free - 2 * total}
    figures |= {"bic": math.log(steps) * free - 2 * total, "steps": steps}
    if as_json:
        figures = {name: _finite(value) for name, value in figures.items()}
        sequences = [{"name": n, "log_likelihood": _finite(s)} for n, s in zip(read.names, scores, strict=True)]
        report(figures | {"sequences": sequences}, as_json)
    elif each:
        rows = (f"{csv_cell(name)},{value:.6f}" for name, value in zip(read.names, scores, strict=True))
        print("sequence,log_likelihood", *rows, sep="\n")
    else:
        report(figures | {"per_step": f"{total / steps:.4f}", "sequences": len(scores)}, as_json)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def describe(model: str, as_json: bool) -> None:
    """For `manystream info`."""
    import numpy as np

    from manystream.hmm.storage import to_file

    own = hmm.load(model)
    file = to_file(own)
    facts = {"kind": file.kind, "format_version": file.version, "class": file.header["class"]}
    facts |= {"states": own.n_components, "features": own.n_features, "topology": own.topology}
    facts |= {key: file.header[key] for key in ("columns", "symbols") if key in file.header}
    if as_json:
        report(facts | {name: array.tolist() for name, array in file.arrays.items()}, as_json)
        return
    report({name: " ".join(value[:40]) if isinstance(value, list) else value for name, value in facts.items()}, as_json)
    for name, array in file.arrays.items():
        print(f"\n{name}\n{np.array2string(array, 120, 4, suppress_small=name != 'covars')}")
