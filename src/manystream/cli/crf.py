"""The commands of `manystream crf`, which train and use conditional random fields."""

import json
from typing import Annotated, Any

import typer

from manystream import cluster, crf
from manystream.cli.help_pages import command_group, with_headings
from manystream.cli.shared import (
    Encoding,
    ExportFile,
    Json,
    Model,
    ModelEncoding,
    Quiet,
    Threads,
    attributes_of,
    declared_flags,
    device_option,
    file_option,
    report,
    reporting_interruption,
    with_options,
)
from manystream.cli.spark_flags import spark_flags, spark_heading, spark_session
from manystream.cluster.options import JOB_DECLARED
from manystream.crf import options
from manystream.runtime.errors import OptionError
from manystream.runtime.families import CRF
from manystream.runtime.files import check_readable
from manystream.runtime.options import DeviceName
from manystream.runtime.outputs import check_outputs

app = command_group(
    "Find words, tags and entities in text, or label any tokens, with a conditional random field (CRF)."
)

Data = Annotated[
    str,
    typer.Argument(
        help="A corpus with a paragraph on each line, or a file with one token a line and a blank line between "
        "sequences. It may be compressed. - is standard input.",
        metavar="DATA",
    ),
]
Text = Annotated[
    str,
    typer.Argument(
        help="Raw text for a model with a task, or else one token a line. Default: standard input.", metavar="TEXT"
    ),
]
DictionaryFile = Annotated[
    str | None,
    file_option(
        "Words to keep whole. As for jieba, a line has a word, and perhaps its frequency and tag.", "--dictionary"
    ),
]
Format = Annotated[options.Format, typer.Option(help=options.FORMAT_HELP, case_sensitive=False)]
Constrain = Annotated[
    bool, typer.Option("--constrain", help="Allow only label sequences that form valid BIO or BIOES chunks.")
]
Device = Annotated[
    DeviceName, device_option("Default: auto, which uses the CPU, because reading the data is most of the work.")
]

_TRAIN_HEADINGS = {
    "Main options": ["--model", "--task", "--template", "--valid", "--l1", "--l2"],
    "Data": ["--format", "--encoding", "--label-column", "--weights"],
    "Features": ["--layout", "--transitions", "--min-count"],
    "Optimisation": ["--algorithm", "--max-iterations", "--tolerance", "--memories", "--seed"],
    "Checkpoints and further training": ["--resume", "--checkpoint-every", "--init"],
    "Hardware": ["--device", "--threads", "--placement", "--gpu-memory"],
    **spark_heading(JOB_DECLARED),
}
_CHUNK_MEASURES = ("precision", "recall", "f1", "correct", "predicted", "gold")


@app.command(cls=with_headings(_TRAIN_HEADINGS))
@with_options(declared_flags(options.DECLARED) | spark_flags(JOB_DECLARED))
def train(
    data: Data,
    model: Annotated[str, typer.Option("--model", "-o", help="Where to save the model.", metavar="MODEL")],
    template: Annotated[
        str | None,
        file_option("Feature templates, in CRF++'s or Wapiti's syntax. Default: built-in ones.", "--template", "-t"),
    ] = None,
    valid: Annotated[str | None, file_option("Validation data, which is scored after each iteration.")] = None,
    weights: Annotated[str | None, file_option("A file with a weight for each training sequence, one a line.")] = None,
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Train a CRF on segmented text, word/tag lines or JSON Lines with spans, or on tokens and their labels."""
    flags |= {"template": template, "valid": valid, "weights": weights, "verbose": not quiet}
    with reporting_interruption(), spark_session(JOB_DECLARED, flags) as spark:
        result = crf.train(data, model, **flags) if spark is None else cluster.train_crf(spark, data, model, **flags)
    figures = attributes_of(result, ["objective", "iterations", "features", "seconds"])
    if as_json:
        figures["history"] = result.history
    report(figures | {"model": model}, as_json)


@app.command()
def tag(
    model: Model,
    data: Text = "-",
    output: Annotated[str, file_option("Where to write the result. Default: standard output.", "--output", "-o")] = "-",
    dictionary: DictionaryFile = None,
    marginals: Annotated[
        bool, typer.Option("--marginals", help="Add the probability of each chosen label, and of each whole sequence.")
    ] = False,
    all_marginals: Annotated[
        bool, typer.Option("--all-marginals", help="As --marginals, and add the probability of every other label.")
    ] = False,
    nbest: Annotated[
        int | None, typer.Option(help="Print the N likeliest labellings of each sequence.", metavar="N")
    ] = None,
    constrain: Constrain = False,
    format: Format = "auto",
    encoding: Encoding = "utf-8",
    model_encoding: ModelEncoding = "utf-8",
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Print the words, tagged words or entities of each line of raw text, or the label of each token."""
    check_readable(data)
    check_outputs([None if output == "-" else output], [model, data, dictionary])
    tagger = crf.load(model, device=device, threads=threads, encoding=model_encoding)
    tagging: dict[str, Any] = {"nbest": nbest, "format": format, "encoding": encoding, "constrain": constrain}
    tagging["dictionary"] = dictionary
    if not as_json:
        tagger.tag_file(data, output, marginals=marginals, all_marginals=all_marginals, **tagging)
        return
    if output != "-":
        raise OptionError("--json prints to standard output; leave --output out")
    sequences = tagger.predict_file(data, marginals=marginals or all_marginals, **tagging)
    heading = {"task": tagger.task} if tagger.task and format == "auto" else {"labels": tagger.labels}
    print(json.dumps(heading | {"sequences": list(sequences)}, ensure_ascii=False))


@app.command("eval")
def evaluate(
    model: Model,
    data: Data,
    dictionary: DictionaryFile = None,
    constrain: Constrain = False,
    format: Format = "auto",
    encoding: Encoding = "utf-8",
    model_encoding: ModelEncoding = "utf-8",
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure accuracy on labelled data. Chunks get precision, recall and F1, by the rules of conlleval."""
    check_readable(data)
    tagger = crf.load(model, device=device, threads=threads, encoding=model_encoding)
    result = tagger.evaluate(data, format=format, encoding=encoding, constrain=constrain, dictionary=dictionary)
    if as_json:
        totals = attributes_of(result, ["accuracy", *_CHUNK_MEASURES, "sequence_accuracy", "tokens"])
        by_type = {name: attributes_of(score, _CHUNK_MEASURES) for name, score in result.types.items()}
        report(totals | {"types": by_type}, as_json)
    else:
        _print_evaluation(result)


def _print_evaluation(result: "crf.Evaluation") -> None:
    print(f"accuracy {result.accuracy:.2%} of {result.tokens:,} tokens, {result.sequence_accuracy:.2%} of sequences\n")
    rows = [(chunk_type, score) for chunk_type, score in result.types.items() if chunk_type]
    rows.append(("all", result))
    width = max(len(chunk_type) for chunk_type, _ in rows)
    print(f"{'':{width}}  precision   recall       F1  predicted      gold")
    for chunk_type, score in rows:
        rates = f"{score.precision:9.2%} {score.recall:8.2%} {score.f1:8.2%}"
        print(f"{chunk_type:{width}}  {rates} {score.predicted:10,} {score.gold:9,}")


@app.command()
def export(
    model: Model,
    output: ExportFile,
    to: Annotated[options.ModelFormat, typer.Option(help="The format to write.", case_sensitive=False)],
    model_encoding: ModelEncoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Convert a model to another program's format, or from one."""
    check_outputs([output], [model], CRF)
    crf.load(model, encoding=model_encoding).save(output, to)
    report({"model": output, "format": to}, as_json)


def describe(model: str, encoding: str, top: int, as_json: bool) -> None:
    """Print what `manystream info` says about a CRF, with its `top` largest weights of each sort."""
    from manystream.crf.loading import read_parameters

    parameters, kind = read_parameters(model, encoding)
    tagger = crf.CRFModel(parameters)
    templates = list(parameters.templates.lines) if parameters.templates else []
    facts: dict[str, Any] = {
        "kind": kind,
        **({"task": parameters.task} if parameters.task else {}),
        "labels": tagger.labels if as_json else " ".join(tagger.labels),
        "templates": templates if as_json else len(templates),
        "attributes": len(parameters.attributes),
        "active": int((parameters.weights != 0).sum()),
        **parameters.summary,
    }
    strongest = {"states": tagger.strongest(top), "transitions": tagger.strongest(top, transitions=True)}
    if as_json:
        for name, features in strongest.items():
            facts[f"strongest_{name}"] = [feature._asdict() for feature in features]
        report(facts, as_json)
        return
    report(facts, as_json)
    for name, features in strongest.items():
        print(f"\nstrongest {name}")
        for attribute, previous_label, label, weight in features:
            labels = label if previous_label is None else f"{previous_label} → {label}"
            print(f"{weight:+9.3f}  {labels}  {attribute}")
