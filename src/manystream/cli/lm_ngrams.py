"""The commands of `manystream lm` that make an n-gram model: from text, or from other n-gram models."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from manystream import lm
from manystream.cli.lm_text import TEXT_HEADING, TEXT_OPTIONS, TextFiles, as_paths
from manystream.cli.shared import (
    Encoding,
    Json,
    ModelEncoding,
    Quiet,
    Threads,
    declared_flags,
    file_option,
    report,
    with_options,
)
from manystream.lm.options import DECLARED
from manystream.runtime.errors import InputError, OptionError

_OUTPUT_HELP = "Where to save the model. A name that ends in .gz, .bz2 or .xz compresses it."
_Input = Annotated[str, typer.Argument(help="An ARPA file, or a binary n-gram model.", metavar="MODEL")]
_Output = Annotated[str, file_option(_OUTPUT_HELP, "--output", "-o")]
_Binary = Annotated[
    bool, typer.Option("--binary", help="Save a binary file, which loads at once, in place of ARPA text.")
]
_Bits = Annotated[
    int | None,
    typer.Option(help="Save a binary file with scores of this many bits. 8 gives a third of the size.", metavar="8|32"),
]

NGRAM_HEADINGS = {
    "Main options": ["--model", "--order", "--cutoffs", "--binary", "--bits"],
    **TEXT_HEADING,
    "Hardware": ["--memory", "--threads"],
}


def _parse_cutoffs(text: str) -> list[int]:
    counts = text.replace(",", " ").split()
    if not all(count.isdecimal() for count in counts):
        raise OptionError(f"--cutoffs cannot be {text!r}; give counts such as 0,0,1")
    return [int(count) for count in counts]


def _report(model: "lm.NgramModel", path: str, started: float, as_json: bool, **figures: Any) -> None:
    if path != "-":
        counts = list(model.counts) if as_json else " ".join(map(str, model.counts))
        seconds = time.perf_counter() - started
        report({"order": len(model.counts), "ngrams": counts, **figures, "seconds": seconds, "model": path}, as_json)


def _check_output(output: str, inputs: list[str | None], binary: bool, bits: int | None) -> None:
    from manystream.lm.ngram_model import check_output  # it imports NumPy, which --help does without

    check_output(output, inputs, binary, bits)


def _load(path: str, threads: int | None, encoding: str) -> "lm.NgramModel":
    """Load a model that is to be copied, so that damage to it cannot pass into a file with a fresh checksum."""
    from manystream.runtime.modelfile import kind_if_ours, verify

    if kind_if_ours(path):
        verify(path)
    model = lm.load(path, device="cpu", threads=threads, encoding=encoding)
    if not isinstance(model, lm.NgramModel):
        raise InputError(f"{path}: not an n-gram model; give an ARPA file, or a model from lm ngram")
    try:
        model._ngrams.listing_table()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return model


@with_options(declared_flags({name: DECLARED[name] for name in TEXT_OPTIONS}, negatable=("normalize",)))
def ngram(
    text: TextFiles,
    model: Annotated[str, file_option(_OUTPUT_HELP, "--model", "-o")],
    order: Annotated[int, typer.Option(help="Number of tokens in the longest n-gram.", metavar="N")] = 3,
    cutoffs: Annotated[
        str,
        typer.Option(
            help="Drop n-grams that are seen at most this often. Give a count for each order, from 1-grams up; the "
            "last count also applies to all higher orders. 0,0,1 drops 3-grams and longer ones that are seen once.",
            metavar="COUNTS",
        ),
    ] = "0",
    binary: _Binary = False,
    bits: _Bits = None,
    memory: Annotated[
        str | None,
        typer.Option(help="Sort within this much memory, such as 500M. Default: half of what is free.", metavar="SIZE"),
    ] = None,
    threads: Threads = None,
    encoding: Encoding = "utf-8",
    quiet: Quiet = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Estimate an n-gram model with modified Kneser-Ney smoothing."""
    started = time.perf_counter()
    estimated = lm.estimate_ngram(
        as_paths(text),
        model,
        order=order,
        cutoffs=_parse_cutoffs(cutoffs),
        binary=binary,
        bits=bits,
        memory=memory,
        threads=threads,
        encoding=encoding,
        verbose=not quiet,
        **flags,
    )
    _report(estimated, model, started, as_json)


def convert(
    model: _Input,
    output: _Output,
    binary: _Binary = False,
    bits: _Bits = None,
    model_encoding: ModelEncoding = "utf-8",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Save an n-gram model as an ARPA file, or as a binary file."""
    started = time.perf_counter()
    _check_output(output, [model], binary, bits)
    loaded = _load(model, threads, model_encoding)
    loaded.save(output, binary=binary, bits=bits)
    _report(loaded, output, started, as_json)


def prune(
    model: _Input,
    output: _Output,
    size: Annotated[
        str | None,
        typer.Option(help="Keep at most this many n-grams, such as 5M or 10%.", metavar="COUNT"),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="Instead, drop each n-gram that lowers perplexity by less than this share.", metavar="X"),
    ] = None,
    binary: _Binary = False,
    bits: _Bits = None,
    model_encoding: ModelEncoding = "utf-8",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Make an n-gram model smaller, by dropping the n-grams that matter least."""
    started = time.perf_counter()
    _check_output(output, [model], binary, bits)
    pruned = _load(model, threads, model_encoding).prune(threshold=threshold, size=size)
    pruned.save(output, binary=binary, bits=bits)
    _report(pruned, output, started, as_json)


def merge(
    models: Annotated[list[str], typer.Argument(help="ARPA files, or binary n-gram models.", metavar="MODEL")],
    output: _Output,
    mixture: Annotated[
        list[float] | None,
        typer.Option(help="A model's weight. Repeat it for each MODEL. Default: equal weights.", metavar="X"),
    ] = None,
    tune: Annotated[str | None, typer.Option(help="Fit the weights to this held-out text.", metavar="TEXT")] = None,
    binary: _Binary = False,
    bits: _Bits = None,
    encoding: Encoding = "utf-8",
    model_encoding: ModelEncoding = "utf-8",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Interpolate several n-gram models into one."""
    started = time.perf_counter()
    if tune and mixture:
        raise OptionError("give either --tune or --mixture")
    _check_output(output, [*models, tune], binary, bits)
    mixed = lm.Mixture([_load(path, threads, model_encoding) for path in models], mixture or None)
    if tune:
        mixed.fit(Path(tune), encoding=encoding)
    merged = lm.merge_ngrams(mixed)
    merged.save(output, binary=binary, bits=bits)
    _report(merged, output, started, as_json, mixture=mixed.weights)
