"""`manystream lm ...`"""

import sys
import time
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manystream import cluster, lm
from manystream.cli.shared import (
    Device,
    Encoding,
    Json,
    Model,
    ModelEncoding,
    Quiet,
    Threads,
    command_group,
    declared_flags,
    report,
    reporting_interruption,
    with_options,
)
from manystream.cli.spark import spark_flags, trained
from manystream.cluster.options import DECLARED as CLUSTER_DECLARED
from manystream.lm.options import DECLARED
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.outputs import check_outputs

if TYPE_CHECKING:
    from manystream.lm.text.reading import Text

app = command_group("Train and use language models.")
_TEXT_HELP = "Prose, or one sentence a line; plain or compressed. - is standard input."
_TEXT_OPTIONS = "normalize", "language", "unit", "tokenizer", "min_count", "max_vocab", "vocab"
OwnSpelling = Annotated[bool, typer.Option(help="Read the text in the model's own spelling.")]


def _files_option(help_text: str, metavar: str) -> tuple[Any, None]:
    return Annotated[list[str] | None, typer.Option(help=help_text, metavar=metavar)], None


_LOADING = {"model_encoding": (ModelEncoding, "utf-8"), "device": (Device, "auto"), "threads": (Threads, None)}
_MIXING = {
    "ngram": _files_option("Mix in this n-gram model. May be repeated.", "ARPA"),
    "mix": _files_option("Mix in this model, of any kind. May be repeated.", "MODEL"),
    "mixture": (
        Annotated[list[float] | None, typer.Option(help="A weight for MODEL, each --mix and each --ngram.")],
        None,
    ),
    "tune": (
        Annotated[str | None, typer.Option(help="Fit those weights to this held-out text.", metavar="TEXT")],
        None,
    ),
    "encoding": (Encoding, "utf-8"),
} | _LOADING


def _loaded(path: str, flags: dict[str, Any]) -> "lm.Model":
    return lm.load(path, device=flags["device"], threads=flags["threads"], encoding=flags["model_encoding"])


def _mixed(path: str, flags: dict[str, Any]) -> "lm.Model":
    paths = [path, *(flags["mix"] or ()), *(flags["ngram"] or ())]
    if (flags["tune"] and flags["mixture"]) or (len(paths) == 1 and (flags["tune"] or flags["mixture"])):
        raise OptionError("give either --tune or --mixture, and only with --ngram or --mix")
    models = [_loaded(name, flags) for name in paths]
    if len(models) == 1:
        return models[0]
    mixture = lm.Mixture(models, flags["mixture"] or None)
    return mixture.fit(Path(flags["tune"]), encoding=flags["encoding"]) if flags["tune"] else mixture


def _files(names: list[str]) -> "Text":
    return [Path(name) for name in names]


@app.command()
@with_options(declared_flags(DECLARED, negatable=("tied", "normalize")) | spark_flags(CLUSTER_DECLARED))
def train(
    text: Annotated[list[str], typer.Argument(help=_TEXT_HELP, metavar="TEXT")],
    model: Annotated[str, typer.Option("--model", "-o", help="Where to save the model.", metavar="MODEL")],
    valid: Annotated[
        str | None, typer.Option(help="Validation text. Default: some is held out.", metavar="FILE")
    ] = None,
    with_ngram: Annotated[
        bool, typer.Option("--with-ngram", help="Also estimate an n-gram model, and save their best mixture.")
    ] = False,
    quiet: Quiet = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a model. Whatever is left out is picked to suit the text and the device."""
    if with_ngram and options.get("spark"):
        raise OptionError("--with-ngram cannot go with --spark; make the n-gram model with lm ngram")
    valid_files = _files([valid]) if valid else None
    with reporting_interruption():
        result = trained(
            CLUSTER_DECLARED,
            options | {"verbose": not quiet},
            lambda **flags: lm.train(_files(text), model, valid=valid_files, with_ngram=with_ngram, **flags),
            lambda spark, **flags: cluster.train_lm(spark, text, model, valid=valid, **flags),
        )
    left_out = ("model", "mixture") if as_json else ("model", "mixture", "history")
    figures = {field.name: getattr(result, field.name) for field in fields(result) if field.name not in left_out}
    report(figures | ({"mixture": result.mixture.weights} if with_ngram else {}) | {"model": model}, as_json)


@app.command()
@with_options(declared_flags({name: DECLARED[name] for name in _TEXT_OPTIONS}, negatable=("normalize",)))
def ngram(
    text: Annotated[list[str], typer.Argument(help=_TEXT_HELP, metavar="TEXT")],
    model: Annotated[
        str,
        typer.Option("--model", "-o", help="The ARPA or binary file; .gz, .bz2 or .xz compress it.", metavar="FILE"),
    ],
    order: Annotated[int, typer.Option(help="The longest n-gram.", metavar="N")] = 3,
    cutoffs: Annotated[
        str, typer.Option(help="For each order, drop n-grams seen this often or less: 0,0,1.", metavar="COUNTS")
    ] = "0",
    binary: Annotated[bool, typer.Option("--binary", help="Write a model file that loads at once, not ARPA.")] = False,
    encoding: Encoding = "utf-8",
    device: Annotated[str, typer.Option(hidden=True)] = "auto",  # sorting needs neither, but scripts pass both
    threads: Annotated[int, typer.Option(hidden=True)] = 1,
    quiet: Quiet = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Estimate an n-gram model with modified Kneser-Ney smoothing."""
    started, counts = time.perf_counter(), cutoffs.replace(",", " ").split()
    if not all(map(str.isdecimal, counts)):
        raise OptionError(f"--cutoffs cannot be {cutoffs!r}; give counts such as 0,0,1")
    estimated = lm.estimate_ngram(
        _files(text),
        model,
        order=order,
        cutoffs=list(map(int, counts)),
        binary=binary,
        encoding=encoding,
        verbose=not quiet,
        **options,
    )
    if model != "-":
        counted = list(estimated.counts) if as_json else " ".join(map(str, estimated.counts))
        report({"order": order, "ngrams": counted, "seconds": time.perf_counter() - started, "model": model}, as_json)


@app.command("eval")
@with_options(_MIXING)
def evaluate(
    model: Model,
    text: Annotated[list[str], typer.Argument(help=_TEXT_HELP, metavar="TEXT")],
    dynamic: Annotated[
        bool, typer.Option("--dynamic", help="Let networks learn from the text already scored.")
    ] = False,
    dynamic_rate: Annotated[
        float | None, typer.Option(help="A multiple of the usual rate for that.", metavar="X")
    ] = None,
    normalize: OwnSpelling = True,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure a model's perplexity on a text."""
    loaded, rate = _mixed(model, flags), float(dynamic) if dynamic_rate is None else dynamic_rate
    results = asdict(loaded.evaluate(_files(text), encoding=flags["encoding"], dynamic=rate, normalize=normalize))
    report(results | ({"mixture": loaded.weights} if isinstance(loaded, lm.Mixture) else {}), as_json)


@app.command()
@with_options(_MIXING)
def complete(
    model: Model,
    questions: Annotated[
        str, typer.Argument(help="Lines of '1a) a [choice] here', or '1,a ___ here,choice,other'.", metavar="QUESTIONS")
    ],
    answers: Annotated[
        str | None, typer.Option(help="The right lines, or '1,a': report accuracy.", metavar="FILE")
    ] = None,
    normalize: Annotated[bool, typer.Option(help="Score without case and punctuation.")] = True,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Answer multiple-choice sentence completion questions."""
    found = lm.complete(_mixed(model, flags), questions, answers, normalize=normalize, encoding=flags["encoding"])
    if as_json:
        report({"questions": len(found.choices)} | asdict(found), as_json)
        return
    for question, choice in found.choices.items():
        print(f"{question}{choice}) {found.sentences[question]}")
    if found.accuracy is not None:
        print(f"accuracy  {found.accuracy:.2%}")


@app.command()
@with_options(_LOADING)
def vectors(
    model: Model,
    output: Annotated[str, typer.Option("--output", "-o", help="Default: standard output.", metavar="FILE")] = "-",
    **flags: Any,
) -> None:
    """Write a model's word vectors in word2vec's text format."""
    from manystream.lm.mixture import single_models

    check_outputs([None if output == "-" else output], [model])
    network = next((part for part in single_models(_loaded(model, flags)) if isinstance(part, lm.LanguageModel)), None)
    if network is None:
        raise InputError(f"{model}: an n-gram model has no word vectors; give a model from lm train")
    network.save_vectors(output)


@app.command()
@with_options(_MIXING)
def score(
    model: Model,
    text: Annotated[str, typer.Argument(help="One sentence a line. - is standard input.", metavar="TEXT")] = "-",
    per_word: Annotated[
        bool,
        typer.Option("--per-word", help="Print each token and its score, and a blank line after each sentence."),
    ] = False,
    normalize: OwnSpelling = True,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Print the log10 probability of each line, scored on its own."""
    loaded, files = _mixed(model, flags), _files([text])
    how: dict[str, Any] = {"encoding": flags["encoding"], "normalize": normalize}
    if per_word and as_json:
        sentences = list(loaded.score_words(files, **how))
        report({"scores": [sum(value for _, value in pairs) for pairs in sentences], "words": sentences}, as_json)
    elif as_json:
        report({"scores": loaded.score(files, **how).tolist()}, as_json)
    elif per_word:
        for pairs in loaded.score_words(files, **how):
            print("".join(f"{token}\t{value:.6f}\n" for token, value in pairs))
    else:
        for block in loaded.score_blocks(files, **how):
            sys.stdout.write("".join(f"{value:.6f}\n" for value in block.tolist()))


@app.command()
@with_options(_LOADING)
def sample(
    model: Model,
    count: Annotated[int, typer.Option("--count", "-n", help="Sentences to draw.")] = 10,
    prefix: Annotated[str, typer.Option(help="Start each sentence with this.")] = "",
    temperature: Annotated[float, typer.Option(help="Below 1 favours likely words; 0 takes the likeliest.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Default: a new one each time.")] = None,
    max_length: Annotated[int, typer.Option(help="Tokens after the prefix, at most.")] = 100,
    unknown: Annotated[bool, typer.Option(help="Whether <unk> may be drawn.")] = True,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Draw sentences from a model."""
    sentences = _loaded(model, flags).sample(
        count, prefix=prefix, temperature=temperature, seed=seed, max_length=max_length, allow_unknown=unknown
    )
    if as_json:
        report({"sentences": sentences}, as_json)
    else:
        sys.stdout.write("".join(f"{sentence}\n" for sentence in sentences))
