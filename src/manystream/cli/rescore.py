"""The commands of `manystream rescore`, which choose better transcripts from n-best lists and lattices."""

import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from manystream import rescoring
from manystream.cli.help_pages import command_group, with_headings
from manystream.cli.rescoring_job import RescoringJob
from manystream.cli.shared import (
    Device,
    Encoding,
    Json,
    ModelEncoding,
    ScoringPrecision,
    Threads,
    Unit,
    file_option,
    with_options,
)
from manystream.runtime.errors import OptionError
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import check_writable

if TYPE_CHECKING:
    from manystream.rescoring import Lattice

app = command_group("Choose better transcripts from a recogniser's n-best lists or lattices.")


def _flag(value_type: Any, metavar: str | None, help_text: str, *names: str, default: Any = None) -> tuple[Any, Any]:
    """Return the annotation and the default of an optional flag, for `with_options`."""
    return Annotated[value_type | None, typer.Option(*names, help=help_text, metavar=metavar)], default


_SHARED_FLAGS = {
    "output": _flag(
        str, "FILE", "Where to write lines of 'id words...'. Default: standard output.", "--output", "-o", default="-"
    ),
    "models": _flag(list[str], "MODEL", "A language model of any kind, or an ARPA file. Repeat to mix models.", "--lm"),
    "ngram": _flag(list[str], "MODEL", "An n-gram model to mix in. May be repeated."),
    "old_lm": _flag(str, "MODEL", "The language model that the recogniser used. Its score is subtracted."),
    "tune": _flag(
        tuple[str, str],
        "INPUT REF",
        "Fit the weights that you do not give to a development set: a recogniser's output, and its references.",
    ),
    "ref": _flag(str, "REF", "Report the error rate against these reference transcripts."),
    "weights": _flag(str, "FILE", "Read the weights from this file, which --save-weights wrote."),
    "save_weights": _flag(str, "FILE", "Save the weights in this file."),
    "acoustic_scale": _flag(float, "X", "Weight of the acoustic score, or of the recogniser's only score."),
    "graph_scale": _flag(float, "X", "Weight of the recogniser's graph score or language model score."),
    "lm_scale": _flag(
        list[float],
        "X",
        "Weight of the new language model's score. Models of different units or directions are not mixed, so repeat "
        "it for each such group.",
    ),
    "unigram_scale": _flag(
        float, "X", "Subtract X times the first model's unigram score, so that word frequency does not count twice."
    ),
    "old_lm_scale": _flag(float, "X", "Subtract X times the score of --old-lm."),
    "word_penalty": _flag(float, "X", "Subtract this for each word."),
    "oov_penalty": _flag(float, "X", "Also subtract this for each word that the model does not know."),
    "mixture": _flag(list[float], "X", "A model's weight in the mixture. Repeat it for each --lm, then each --ngram."),
    "normalize": _flag(
        bool,
        None,
        "Drop case and punctuation before scoring, or keep the text exactly as it is. "
        "Default: normalise it to match each model's training text.",
    ),
    "nbest_out": _flag(str, "FILE", "Write all the hypotheses in their new order, as JSON Lines."),
    "words": _flag(str, "FILE", "Kaldi's words.txt, if the input has numbers in place of words."),
    "unit": (Unit, None),
    "encoding": (Encoding, "utf-8"),
    "model_encoding": (ModelEncoding, "utf-8"),
    "device": (Device, "auto"),
    "threads": (Threads, None),
    "precision": (ScoringPrecision, None),
    "as_json": (Json, False),
}
_Scores = Annotated[
    Literal["auto", "sum", "mean"],
    typer.Option(help="Whether the recogniser's score of a hypothesis is the sum or the mean of its tokens' scores."),
]
_NBEST_FLAGS = {
    "hf_lm": _flag(list[str], "NAME", "A causal Hugging Face model, by its hub name or folder. May be repeated."),
    "scores": (_Scores, "auto"),
}

_MODEL_FLAGS = ["--lm", "--ngram", "--mixture", "--old-lm", "--normalize", "--model-encoding"]
_WEIGHT_HEADINGS = {
    "Tuning and counting errors": ["--tune", "--save-weights", "--weights", "--ref", "--unit"],
    "Weights of the scores": [
        "--acoustic-scale", "--graph-scale", "--lm-scale", "--unigram-scale", "--old-lm-scale", "--word-penalty",
        "--oov-penalty",
    ],
}  # fmt: skip
_NBEST_HEADINGS = {
    "Language models": [*_MODEL_FLAGS, "--hf-lm"],
    "Output": ["--output", "--nbest-out"],
    **_WEIGHT_HEADINGS,
    "Input": ["--format", "--scores", "--words", "--costs", "--tune-costs", "--manifest", "--beam-size", "--encoding"],
}
_LATTICE_HEADINGS = {
    "Language models": _MODEL_FLAGS,
    "Output": ["--output", "--nbest-out", "--nbest", "--lattices-out", "--lattice-format"],
    **_WEIGHT_HEADINGS,
    "Pruning": ["--beam", "--history", "--max-arcs"],
    "Input": ["--words", "--encoding"],
}


@app.command(cls=with_headings(_NBEST_HEADINGS))
@with_options(_NBEST_FLAGS | _SHARED_FLAGS)
def nbest(
    source: Annotated[
        str,
        typer.Argument(
            help="The n-best lists: a recogniser's own file or folder, JSON, a table, or lines of 'id words...'.",
            metavar="LIST",
        ),
    ],
    costs: Annotated[
        tuple[str, str] | None,
        typer.Option(help="Kaldi's files of acoustic and graph costs for LIST.", metavar="ACOUSTIC GRAPH"),
    ] = None,
    tune_costs: Annotated[
        tuple[str, str] | None,
        typer.Option(help="Kaldi's files of costs for the lists of --tune.", metavar="ACOUSTIC GRAPH"),
    ] = None,
    manifest: Annotated[
        str | None, file_option("For NeMo's beams, the manifest that was decoded. Default: the file of --ref.")
    ] = None,
    beam_size: Annotated[
        int | None,
        typer.Option(help="Hypotheses in each of NeMo's beams. Default: inferred from the manifest.", metavar="N"),
    ] = None,
    list_format: Annotated[
        Literal["auto", "json", "table", "kaldi", "rnnlm"], typer.Option("--format", help="Format of the lists.")
    ] = "auto",
    **flags: Any,
) -> None:
    """Rescore n-best lists, and write each utterance's best hypothesis."""
    from manystream.rescoring.kaldi_tables import archive_path
    from manystream.rescoring.nbest_files import refuse_word_numbers

    if flags["tune"] and bool(costs) != bool(tune_costs):
        raise OptionError("weights tuned on one kind of list do not suit another; give both --costs and --tune-costs")
    tuning_source, tuning_references = flags["tune"] or (None, None)
    inputs = [source, manifest, *(costs or ()), *(tune_costs or ()), tuning_source]
    job = RescoringJob(flags, (archive_path(path) for path in inputs if path))

    read_lists = partial(
        rescoring.read_nbest, words=flags["words"], beam_size=beam_size, format=list_format, encoding=flags["encoding"]
    )
    lists = read_lists(source, costs=costs, manifest=manifest or flags["ref"])
    if list_format in ("auto", "kaldi") and not flags["words"]:
        refuse_word_numbers(lists, source)
    if tuning_source is not None:
        development = read_lists(tuning_source, costs=tune_costs, manifest=tuning_references)
        job.add_tuning(job.rescorer.tune(development, job.development_references, unit=flags["unit"]))

    rescored = job.rescorer.rescore(lists)
    if flags["nbest_out"]:
        rescored.save(flags["nbest_out"])
    list_lengths = [len(hypotheses) for hypotheses in lists.values()]
    job.results["hypotheses"] = sum(list_lengths)
    job.finish(rescored.best(), lists)
    if max(list_lengths) < 2:
        print(f"warning: no list in {source} has a second hypothesis, so nothing could change", file=sys.stderr)


def _check_lattice_folder(folder: str, inputs: Iterable[FilePath], outputs: Iterable[str | None]) -> None:
    """Refuse a folder in which a written lattice could replace an input or another output.

    The files cannot be checked one by one: they are named for ids, which are not known until all is read.
    """
    target = Path(folder).resolve()
    for path in inputs:
        if path != "-" and target in (Path(path).resolve().parent, Path(path).parent.resolve()):
            raise OptionError(f"{folder} holds lattices that are being read; give --lattices-out another folder")
    for output in filter(None, outputs):
        resolved = Path(output).resolve()
        if resolved == target or (resolved.parent == target and resolved.suffix == ".slf"):
            raise OptionError(f"{output} may be taken by --lattices-out; choose another name for it")
    if not target.exists():
        check_writable(target)
    elif not target.is_dir():
        raise OptionError(f"{folder} is a file, and --lattice-format slf writes a folder; choose another name")


@app.command(cls=with_headings(_LATTICE_HEADINGS))
@with_options(_SHARED_FLAGS)
def lattice(
    lattices: Annotated[
        list[str], typer.Argument(help="HTK or Kaldi lattice files, or folders of them.", metavar="LATTICES")
    ],
    beam: Annotated[
        float, typer.Option(help="Drop paths whose natural-log score is this far below the best.", metavar="X")
    ] = 12,
    history: Annotated[
        int, typer.Option(help="Paths that end in the same N words share one language model state.", metavar="N")
    ] = 3,
    max_arcs: Annotated[
        int, typer.Option(help="Narrow the beam for a lattice that would grow past this many arcs.", metavar="N")
    ] = 400_000,
    nbest_size: Annotated[
        int, typer.Option("--nbest", help="Hypotheses of each utterance for --nbest-out.", metavar="N", min=1)
    ] = 50,
    lattices_out: Annotated[
        str | None,
        typer.Option(help="Write the rescored lattices: to a file for kaldi, a folder for slf.", metavar="PATH"),
    ] = None,
    lattice_format: Annotated[Literal["kaldi", "slf"], typer.Option(help="Format of --lattices-out.")] = "kaldi",
    **flags: Any,
) -> None:
    """Rescore lattices, and write each one's best path."""
    from manystream.rescoring.kaldi_tables import archive_path
    from manystream.rescoring.lattices.files import lattice_files

    files = lattice_files(lattices)
    tuning_files = lattice_files(flags["tune"][:1]) if flags["tune"] else []
    outputs = []
    if lattices_out and lattice_format == "slf":
        other_outputs = [flags["output"], flags["nbest_out"], flags["save_weights"]]
        _check_lattice_folder(lattices_out, files + tuning_files, other_outputs)
    elif lattices_out:
        outputs.append(archive_path(lattices_out))
    job = RescoringJob(flags, files + tuning_files, outputs)

    read = partial(rescoring.read_lattices, words=flags["words"], encoding=flags["encoding"])
    pruning: dict[str, Any] = {"beam": beam, "history": history, "max_arcs": max_arcs}
    if tuning_files:
        job.add_tuning(
            job.rescorer.tune_lattices(read(tuning_files), job.development_references, unit=flags["unit"], **pruning)
        )

    best_paths: dict[str, list[tuple[str, float]]] = {}  # each utterance's texts and scores
    paths_kept = nbest_size if flags["nbest_out"] else 1

    def rescore_each() -> Iterator["Lattice"]:
        """Yield the rescored lattices one at a time, so that only their best paths stay in memory."""
        job.results["tightened"] = 0
        for rescored in job.rescorer.rescore_lattices(read(files), **pruning):
            best_paths[rescored.id] = rescored.nbest(paths_kept)
            job.results["tightened"] += rescored.tightened
            yield rescored

    if lattices_out:
        rescoring.write_lattices(lattices_out, rescore_each(), format=lattice_format)
    else:
        for _ in rescore_each():
            pass
    lists = rescoring.NBest.from_data([{"id": key, "hypotheses": paths} for key, paths in best_paths.items()])
    if flags["nbest_out"]:
        lists.save(flags["nbest_out"])
    job.finish(lists.best(), None)
