"""The commands of `manystream lm`, which train and use language models."""

import sys
from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from manystream import cluster, lm
from manystream.cli import lm_ngrams
from manystream.cli.help_pages import command_group, with_headings
from manystream.cli.lm_text import TEXT_HEADING, TextFiles, as_paths
from manystream.cli.shared import (
    Device,
    Encoding,
    Flags,
    Json,
    Model,
    ModelEncoding,
    Quiet,
    ScoringPrecision,
    Threads,
    attributes_of,
    declared_flags,
    file_option,
    load_language_model,
    report,
    reporting_interruption,
    with_options,
)
from manystream.cli.spark_flags import spark_flags, spark_heading, spark_session
from manystream.cluster.options import DECLARED as CLUSTER_DECLARED
from manystream.lm.options import DECLARED
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.outputs import check_outputs

app = command_group("Train language models, and score or generate text with them.")

Normalize = Annotated[
    bool, typer.Option(help="Normalise the text (case, punctuation, numbers) to match the model's training text.")
]
_Ngrams = Annotated[list[str] | None, typer.Option(help="Mix in this n-gram model. May be repeated.", metavar="MODEL")]
_OtherModels = Annotated[
    list[str] | None, typer.Option(help="Mix in this language model, of any kind. May be repeated.", metavar="MODEL")
]
_MixtureWeights = Annotated[
    list[float] | None,
    typer.Option(
        help="A model's weight in the mixture. Repeat it for MODEL, each --mix and each --ngram.", metavar="X"
    ),
]
_TuningText = Annotated[
    str | None, typer.Option(help="Fit the mixture's weights to this held-out text.", metavar="TEXT")
]

_LOADING_FLAGS: Flags = {
    "model_encoding": (ModelEncoding, "utf-8"),
    "device": (Device, "auto"),
    "threads": (Threads, None),
    "precision": (ScoringPrecision, None),
}
_MIXING_FLAGS: Flags = {
    "ngram": (_Ngrams, None),
    "mix": (_OtherModels, None),
    "mixture": (_MixtureWeights, None),
    "tune": (_TuningText, None),
    "encoding": (Encoding, "utf-8"),
    **_LOADING_FLAGS,
}

_TRAIN_HEADINGS = {
    "Main options": ["--model", "--valid", "--preset", "--max-time", "--epochs", "--with-ngram", "--plot"],
    **TEXT_HEADING,
    "Network": ["--cell", "--activation", "--hidden", "--layers", "--tied", "--context", "--reverse"],
    "Output layer": [
        "--output",
        "--classes",
        "--clustering",
        "--samples",
        "--ngram-vectors",
        "--direct",
        "--direct-order",
    ],
    "Optimisation": ["--streams", "--bptt", "--learning-rate", "--clip", "--dropout", "--weight-decay", "--seed"],
    "Checkpoints and further training": ["--resume", "--checkpoint-every", "--init"],
    "Hardware": ["--device", "--threads", "--precision"],
    **spark_heading(CLUSTER_DECLARED),
}
_MIXING_HEADING = {"Mixing models": ["--ngram", "--mix", "--mixture", "--tune"]}


def _load_mixture(path: str, flags: dict[str, Any]) -> "lm.Model":
    """Return the model at `path`, mixed with any that `--mix` and `--ngram` name."""
    other_paths = [*(flags["mix"] or ()), *(flags["ngram"] or ())]
    tuning_text = flags["tune"]
    weights = flags["mixture"] or None
    if (tuning_text and weights) or ((tuning_text or weights) and not other_paths):
        raise OptionError("give either --tune or --mixture, and only with --ngram or --mix")
    if not other_paths:
        return load_language_model(path, flags)
    mixture = lm.Mixture([load_language_model(name, flags) for name in [path, *other_paths]], weights)
    if tuning_text:
        return mixture.fit(Path(tuning_text), encoding=flags["encoding"])
    return mixture


@app.command(cls=with_headings(_TRAIN_HEADINGS))
@with_options(declared_flags(DECLARED, negatable=("tied", "normalize")) | spark_flags(CLUSTER_DECLARED))
def train(
    text: TextFiles,
    model: Annotated[str, typer.Option("--model", "-o", help="Where to save the model.", metavar="MODEL")],
    valid: Annotated[str | None, file_option("Validation text. Default: a part of TEXT is held out.")] = None,
    with_ngram: Annotated[
        bool, typer.Option("--with-ngram", help="Also estimate an n-gram model, and save the best mixture of the two.")
    ] = False,
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Train a recurrent language model. Options that you leave out are chosen to suit the text and the device."""
    if with_ngram and flags["spark"]:
        raise OptionError("--with-ngram cannot go with --spark; make the n-gram model with lm ngram")
    result: Any
    with reporting_interruption(), spark_session(CLUSTER_DECLARED, flags) as spark:
        if spark is None:
            valid_text = as_paths([valid]) if valid else None
            result = lm.train(
                as_paths(text), model, valid=valid_text, with_ngram=with_ngram, verbose=not quiet, **flags
            )
        else:
            result = cluster.train_lm(spark, text, model, valid=valid, verbose=not quiet, **flags)

    left_out = ("model", "mixture") if as_json else ("model", "mixture", "history")
    figures = attributes_of(result, [field.name for field in fields(result) if field.name not in left_out])
    if with_ngram:
        figures["mixture"] = result.mixture.weights
    report(figures | {"model": model}, as_json)


app.command(cls=with_headings(lm_ngrams.NGRAM_HEADINGS))(lm_ngrams.ngram)


@app.command("eval", cls=with_headings({"Scoring": ["--normalize", "--dynamic", "--dynamic-rate"], **_MIXING_HEADING}))
@with_options(_MIXING_FLAGS)
def evaluate(
    model: Model,
    text: TextFiles,
    dynamic: Annotated[
        bool, typer.Option("--dynamic", help="Dynamic evaluation: networks learn from the text as they score it.")
    ] = False,
    dynamic_rate: Annotated[
        float | None, typer.Option(help="Evaluate dynamically, at X times the usual learning rate.", metavar="X")
    ] = None,
    normalize: Normalize = True,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Measure a model's perplexity on a text."""
    loaded = _load_mixture(model, flags)
    if dynamic_rate is None:
        dynamic_rate = 1.0 if dynamic else 0.0
    evaluation = loaded.evaluate(as_paths(text), encoding=flags["encoding"], dynamic=dynamic_rate, normalize=normalize)
    figures = asdict(evaluation)
    if isinstance(loaded, lm.Mixture):
        figures["mixture"] = loaded.weights
    report(figures, as_json)


@app.command(cls=with_headings({"Scoring": ["--normalize", "--per-word"], **_MIXING_HEADING}))
@with_options(_MIXING_FLAGS)
def score(
    model: Model,
    text: Annotated[
        str, typer.Argument(help="A file with one sentence a line. Default: standard input.", metavar="TEXT")
    ] = "-",
    per_word: Annotated[
        bool,
        typer.Option("--per-word", help="Print each token and its score, and a blank line after each sentence."),
    ] = False,
    normalize: Normalize = True,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Print the log10 probability of each line. Lines are scored independently of each other."""
    loaded = _load_mixture(model, flags)
    paths = as_paths([text])
    reading: dict[str, Any] = {"encoding": flags["encoding"], "normalize": normalize}
    if per_word and as_json:
        sentences = list(loaded.score_words(paths, **reading))
        totals = [sum(value for _, value in sentence) for sentence in sentences]
        report({"scores": totals, "words": sentences}, as_json)
    elif as_json:
        report({"scores": loaded.score(paths, **reading).tolist()}, as_json)
    elif per_word:
        for sentence in loaded.score_words(paths, **reading):
            print("".join(f"{token}\t{value:.6f}\n" for token, value in sentence))
    else:
        for block in loaded.score_blocks(paths, **reading):
            sys.stdout.write("".join(f"{value:.6f}\n" for value in block.tolist()))


@app.command()
@with_options(_LOADING_FLAGS)
def sample(
    model: Model,
    count: Annotated[int, typer.Option("--count", "-n", help="Number of sentences.", metavar="N")] = 10,
    prefix: Annotated[str, typer.Option(help="Start each sentence with these words.", metavar="WORDS")] = "",
    temperature: Annotated[
        float, typer.Option(help="A value below 1 favours likely words, and 0 always takes the likeliest.", metavar="X")
    ] = 1.0,
    seed: Annotated[
        int | None, typer.Option(help="Seed of the random numbers. Default: a new one each time.", metavar="N")
    ] = None,
    max_length: Annotated[int, typer.Option(help="Add at most this many tokens to the prefix.", metavar="N")] = 100,
    unknown: Annotated[bool, typer.Option(help="Allow <unk>, the unknown word, in the sentences.")] = True,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Generate random sentences from a model."""
    sentences = load_language_model(model, flags).sample(
        count, prefix=prefix, temperature=temperature, seed=seed, max_length=max_length, allow_unknown=unknown
    )
    if as_json:
        report({"sentences": sentences}, as_json)
    else:
        sys.stdout.write("".join(f"{sentence}\n" for sentence in sentences))


@app.command(cls=with_headings({"Scoring": ["--answers", "--normalize"], **_MIXING_HEADING}))
@with_options(_MIXING_FLAGS)
def complete(
    model: Model,
    questions: Annotated[
        str,
        typer.Argument(
            help="A file with a line for each choice, as in '1a) the [cat] sat', or a CSV file with a row for each "
            "question, as in '1,the ___ sat,cat,hat'.",
            metavar="QUESTIONS",
        ),
    ],
    answers: Annotated[
        str | None, file_option("Report the accuracy. The file has each question's right line, or rows such as '1,a'.")
    ] = None,
    normalize: Annotated[bool, typer.Option(help="Ignore case and punctuation.")] = True,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Answer multiple-choice sentence completion questions."""
    loaded = _load_mixture(model, flags)
    completion = lm.complete(loaded, questions, answers, normalize=normalize, encoding=flags["encoding"])
    if as_json:
        report({"questions": len(completion.choices)} | asdict(completion), as_json)
        return
    for question, choice in completion.choices.items():
        print(f"{question}{choice}) {completion.sentences[question]}")
    if completion.accuracy is not None:
        print(f"accuracy  {completion.accuracy:.2%}")


def _network_in(path: str, flags: dict[str, Any], lack: str) -> "lm.LanguageModel":
    """Return a model file's network, or the first of a mixture's. `lack` says why an n-gram model will not do."""
    from manystream.lm.mixture import single_models

    networks = [part for part in single_models(load_language_model(path, flags)) if isinstance(part, lm.LanguageModel)]
    if not networks:
        raise InputError(f"{path}: an n-gram model {lack}; give a model from lm train")
    return networks[0]


@app.command()
@with_options(_LOADING_FLAGS)
def vectors(
    model: Model,
    output: Annotated[
        str, file_option("Where to write the vectors. Default: standard output.", "--output", "-o")
    ] = "-",
    **flags: Any,
) -> None:
    """Write a model's word vectors in word2vec's text format."""
    check_outputs([None if output == "-" else output], [model])
    _network_in(model, flags, "has no word vectors").save_vectors(output)


@app.command()
def export(
    model: Model,
    output: Annotated[
        str, typer.Option("--output", "-o", help="A folder, or NAME.onnx for files beside that one.", metavar="OUT")
    ],
    tokens: Annotated[
        str | None,
        file_option("The recogniser's tokens.txt, whose ids the graphs will take. Default: the model's own tokens."),
    ] = None,
    model_encoding: ModelEncoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Write a network as ONNX graphs for sherpa-onnx. One scores sentences and one takes a step."""
    flags = {"device": "cpu", "threads": None, "precision": None, "model_encoding": model_encoding}
    network = _network_in(model, flags, "cannot be exported to ONNX")
    paths = list(map(str, network.export_onnx(output, tokens=tokens)))
    report({"network": network._config.describe(), "files": paths if as_json else " ".join(paths)}, as_json)


app.command()(lm_ngrams.convert)
app.command()(lm_ngrams.prune)
app.command()(lm_ngrams.merge)
