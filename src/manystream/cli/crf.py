"""`manystream crf ...`"""

import json
from typing import Annotated, Any, Literal

import typer

from manystream import cluster, crf
from manystream.cli.shared import (
    Encoding,
    Json,
    Model,
    ModelEncoding,
    Quiet,
    Threads,
    command_group,
    declared_flags,
    file_option,
    report,
    reporting_interruption,
    with_options,
)
from manystream.cli.spark import spark_flags, trained
from manystream.cluster.options import JOB_DECLARED
from manystream.crf import options
from manystream.runtime.errors import OptionError
from manystream.runtime.families import CRF
from manystream.runtime.files import check_readable
from manystream.runtime.outputs import check_outputs

app = command_group("Train and use conditional random fields, which label each token of a sequence.")

_DATA_HELP = "A token a line and a blank line between sequences, plain or compressed. - is standard input."
Data = Annotated[str, typer.Argument(help=_DATA_HELP, metavar="DATA")]
Format = Annotated[options.Format, typer.Option(help=options.FORMAT_HELP, case_sensitive=False)]
Constrain = Annotated[bool, typer.Option("--constrain", help="Allow only well-formed BIO or BIOES chunks.")]
Device = Annotated[
    Literal["auto", "cpu", "cuda"],
    typer.Option(help="auto is the CPU, where reading the data is most of the work.", case_sensitive=False),
]


@app.command()
@with_options(declared_flags(options.DECLARED) | spark_flags(JOB_DECLARED))
def train(
    data: Data,
    model: Annotated[str, typer.Option("--model", "-o", help="Where to save the model.", metavar="MODEL")],
    template: Annotated[
        str | None, file_option("CRF++ or Wapiti templates. Default: built in.", "--template", "-t")
    ] = None,
    valid: Annotated[str | None, file_option("Score this data after each iteration.", "--valid", "--dev")] = None,
    weights: Annotated[str | None, file_option("A weight for each sequence, one a line.")] = None,
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Train a model. The label is the last column, or the first field of a line of attributes."""
    with reporting_interruption():
        result = trained(
            JOB_DECLARED,
            flags | {"template": template, "valid": valid, "weights": weights, "verbose": not quiet},
            lambda **given: crf.train(data, model, **given),
            lambda spark, **given: cluster.train_crf(spark, data, model, **given),
        )
    names = ["objective", "iterations", "features", "seconds"] + ["history"] * as_json
    report({name: getattr(result, name) for name in names} | {"model": model}, as_json)


@app.command()
def tag(
    model: Model,
    data: Data = "-",
    output: Annotated[str, file_option("Default: standard output.", "--output", "-o")] = "-",
    marginals: Annotated[
        bool, typer.Option("--marginals", help="Add each label's and each path's probability.")
    ] = False,
    all_marginals: Annotated[bool, typer.Option("--all-marginals", help="And that of every other label.")] = False,
    nbest: Annotated[
        int | None, typer.Option(help="Print this many best paths for each sequence.", metavar="N")
    ] = None,
    constrain: Constrain = False,
    format: Format = "auto",
    encoding: Encoding = "utf-8",
    model_encoding: ModelEncoding = "utf-8",
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Print the input's columns, and the label."""
    check_readable(data)
    check_outputs([None if output == "-" else output], [model, data])
    tagger = crf.load(model, device=device, threads=threads, encoding=model_encoding)
    how: Any = {"format": format, "encoding": encoding, "constrain": constrain}
    if not as_json:
        tagger.tag_file(data, output, marginals=marginals, all_marginals=all_marginals, nbest=nbest, **how)
    elif output != "-":
        raise OptionError("--json prints to standard output; leave --output out")
    else:
        sequences = tagger.predict_file(data, marginals=marginals or all_marginals, nbest=nbest, **how)
        print(json.dumps({"labels": tagger.labels, "sequences": list(sequences)}, ensure_ascii=False))


@app.command("eval")
def evaluate(
    model: Model,
    data: Data,
    constrain: Constrain = False,
    format: Format = "auto",
    encoding: Encoding = "utf-8",
    model_encoding: ModelEncoding = "utf-8",
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Accuracy, and the precision, recall and F1 of each type of chunk by conlleval's rules."""
    check_readable(data)
    tagger = crf.load(model, device=device, threads=threads, encoding=model_encoding)
    result = tagger.evaluate(data, format=format, encoding=encoding, constrain=constrain)
    measures = ("precision", "recall", "f1", "correct", "predicted", "gold")
    if as_json:
        totals = {name: getattr(result, name) for name in ("accuracy", *measures, "sequence_accuracy", "tokens")}
        types = {kind: {name: getattr(score, name) for name in measures} for kind, score in result.types.items()}
        report(totals | {"types": types}, as_json)
        return
    print(f"accuracy {result.accuracy:.2%} of {result.tokens:,} tokens, {result.sequence_accuracy:.2%} of sequences\n")
    rows = [(kind, score) for kind, score in result.types.items() if kind] + [("all", result)]
    width = max(len(kind) for kind, _ in rows)
    print(f"{'':{width}}  precision   recall       F1  predicted      gold")
    for kind, s in rows:
        print(f"{kind:{width}}  {s.precision:9.2%} {s.recall:8.2%} {s.f1:8.2%} {s.predicted:10,} {s.gold:9,}")


@app.command()
def export(
    model: Model,
    output: Annotated[str, file_option("The file to write.", "--output", "-o")],
    to: Annotated[options.ModelFormat, typer.Option(help="Its format.", case_sensitive=False)],
    model_encoding: ModelEncoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Write a model in another program's format, or bring one of theirs into ours."""
    check_outputs([output], [model], CRF)
    crf.load(model, encoding=model_encoding).save(output, to)
    report({"model": output, "format": to}, as_json)


def describe(model: str, encoding: str, top: int, as_json: bool) -> None:
    """For `manystream info`."""
    from manystream.crf.loading import read_parameters

    parameters, kind = read_parameters(model, encoding)
    tagger, templates = crf.CRFModel(parameters), list(parameters.templates.lines) if parameters.templates else []
    sizes = {"attributes": len(parameters.attributes), "active": int((parameters.weights != 0).sum())}
    strongest = {"states": tagger.strongest(top), "transitions": tagger.strongest(top, transitions=True)}
    if as_json:
        lists = {f"strongest_{name}": [feature._asdict() for feature in found] for name, found in strongest.items()}
        report(
            {"kind": kind, "labels": tagger.labels, "templates": templates} | sizes | parameters.summary | lists, True
        )
        return
    report(
        {"kind": kind, "labels": " ".join(tagger.labels), "templates": len(templates)} | sizes | parameters.summary,
        False,
    )
    for name, features in strongest.items():
        print(f"\nstrongest {name}")
        for attribute, previous, label, weight in features:
            print(f"{weight:+9.3f}  {'' if previous is None else f'{previous} → '}{label}  {attribute}")
