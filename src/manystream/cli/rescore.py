"""`manystream rescore ...`"""

import json
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from manystream import lm, rescoring
from manystream.cli.shared import (
    Device,
    Encoding,
    Json,
    ModelEncoding,
    Threads,
    Unit,
    command_group,
    report,
    with_options,
)
from manystream.cli.wer import NORMALIZED_NOTE, describe_comparison, warn_of_unpaired
from manystream.runtime.errors import OptionError
from manystream.runtime.files import FilePath, check_readable
from manystream.runtime.outputs import check_outputs, check_writable, is_standard_output

if TYPE_CHECKING:
    from manystream.rescoring import Lattice, NBest, Rescorer, Tuning

app = command_group("Choose better transcripts from a recogniser's n-best lists or lattices.")
_SUSPICIOUS_OOV_RATE = 0.3


def _option(kind: Any, help_text: str, metavar: str, *names: str) -> Any:
    return Annotated[kind | None, typer.Option(*names, help=help_text, metavar=metavar, show_default=False)]


_SHARED = {
    "output": (
        _option(str, "Where to write 'id words' lines. Default: standard output.", "OUT", "--output", "-o"),
        "-",
    ),
    "models": (
        _option(list[str], "A model of ours or rnnlm's, or an ARPA file. Repeat to mix.", "MODEL", "--lm"),
        None,
    ),
    "ngram": (_option(list[str], "An n-gram model to mix in.", "ARPA"), None),
    "old_lm": (_option(str, "The first-pass model, whose score is taken out.", "ARPA"), None),
    "tune": (_option(tuple[str, str], "Fit the weights not given below to this development set.", "LIST REF"), None),
    "ref": (_option(str, "References: report the error rate.", "REF"), None),
    "weights": (_option(str, "Take the weights from this file.", "FILE"), None),
    "save_weights": (_option(str, "Keep the weights in this file.", "FILE"), None),
    "acoustic_scale": (_option(float, "Weight of the acoustic score, or of the recogniser's only score.", "X"), None),
    "graph_scale": (_option(float, "Weight of the graph or first-pass language score.", "X"), None),
    "lm_scale": (_option(list[float], "Weight of the new score; one for each group of models.", "X"), None),
    "unigram_scale": (_option(float, "How much of the first model's score without context is taken out.", "X"), None),
    "old_lm_scale": (_option(float, "How much of --old-lm is taken out.", "X"), None),
    "word_penalty": (_option(float, "Cost of each word.", "X"), None),
    "oov_penalty": (_option(float, "Further cost of each unknown word.", "X"), None),
    "mixture": (_option(list[float], "A weight for each --lm and then each --ngram.", "X"), None),
    "normalize": (
        Annotated[
            bool | None,
            typer.Option(
                help="Drop case and punctuation, or keep the exact spelling. Default: each model's own spelling.",
                show_default=False,
            ),
        ],
        None,
    ),
    "nbest_out": (_option(str, "Write the rescored hypotheses here, as JSON Lines.", "FILE"), None),
    "words": (_option(str, "Kaldi's words.txt, if words are numbers.", "FILE"), None),
    "unit": (Unit, None),
    "encoding": (Encoding, "utf-8"),
    "model_encoding": (ModelEncoding, "utf-8"),
    "device": (Device, "auto"),
    "threads": (Threads, None),
    "as_json": (Json, False),
}
_FOR_LISTS = {
    "hf_lm": (_option(list[str], "A causal model of Hugging Face's, by its hub name or folder.", "NAME"), None),
    "scores": (
        Annotated[
            Literal["auto", "sum", "mean"],
            typer.Option(help="Whether a hypothesis's score is the sum or the mean of its tokens' scores."),
        ],
        "auto",
    ),
}


class _Job:
    """What both commands do before and after rescoring. Models are loaded last, when all else has been checked."""

    def __init__(self, flags: dict[str, Any], inputs: Iterable[Any], outputs: Iterable[FilePath] = ()) -> None:
        self.flags, self.results, self._started = flags, dict[str, Any](), time.perf_counter()
        self._model_paths = [*(flags["models"] or ()), *(flags["ngram"] or ())]
        files = [*self._model_paths, *(flags[name] for name in ("old_lm", "weights", "words"))]
        for path in filter(None, files):
            check_readable(path)
        outputs = [flags["output"], flags["nbest_out"], flags["save_weights"], *outputs]
        printed_outputs = sum(map(is_standard_output, filter(None, outputs)))
        self._report_file = sys.stderr if printed_outputs else sys.stdout
        if printed_outputs + flags["as_json"] > 1:
            raise OptionError("standard output can take only one result; name a file with -o")
        check_outputs([path for path in outputs if path != "-"], [*files, *inputs])
        read = partial(rescoring.read_transcripts, encoding=flags["encoding"])
        self.references = read(flags["ref"]) if flags["ref"] else None
        self.development_references = read(flags["tune"][1]) if flags["tune"] else {}
        self._weights = rescoring.Weights(
            **{name: flags[name] for name in asdict(rescoring.Weights()) if flags[name] not in (None, [])}
        )
        if flags["weights"]:
            self._weights = self._weights.over(rescoring.Weights.load(flags["weights"]))

    @cached_property
    def rescorer(self) -> "Rescorer":
        flags = self.flags
        load = partial(lm.load, device=flags["device"], threads=flags["threads"], encoding=flags["model_encoding"])
        old_lm = load(flags["old_lm"]) if flags["old_lm"] else None
        scorers: list[lm.Model | rescoring.TextScorer] = list(map(load, self._model_paths))
        for name in flags.get("hf_lm") or ():
            scorers.append(rescoring.HuggingFaceScorer(name, device=flags["device"], threads=flags["threads"]))
        scores = flags.get("scores", "auto")
        return rescoring.Rescorer(
            scorers, old_lm=old_lm, weights=self._weights, normalize=flags["normalize"], scores=scores
        )

    def note(self, tuning: "Tuning") -> None:
        warn_of_unpaired(tuning.after, self.flags["tune"][0])
        self.results["tuning"] = {"before": tuning.before.error_rate, "after": tuning.after.error_rate}

    def finish(self, best: Mapping[str, str], lists: "NBest | None") -> None:
        from manystream.rescoring.error_rates import Units

        flags, results, weights = self.flags, self.results, self.rescorer.weights
        rescoring.write_transcripts(flags["output"], best)
        if flags["save_weights"]:
            weights.save(flags["save_weights"])
        if self.rescorer.oov_rate > _SUSPICIOUS_OOV_RATE:
            print(
                f"warning: the model lacks {self.rescorer.oov_rate:.0%} of the words; train it on more text",
                file=sys.stderr,
            )
        results |= {"utterances": len(best), "weights": weights.given(), "seconds": time.perf_counter() - self._started}
        if self.references is not None:
            first = best if lists is None else lists.best()
            how = Units.choose(
                self.references, first.values(), unit=flags["unit"], normalize=flags["normalize"]
            ).counting
            after = rescoring.error_rate(self.references, best, **how)
            warn_of_unpaired(after, "the input")
            if after.normalized and flags["normalize"] is None:
                print(NORMALIZED_NOTE, file=sys.stderr)
            results |= {"unit": after.unit, "error_rate": after.error_rate}
            if lists is not None:  # a lattice does not say what the recogniser chose
                results["first_choice_error_rate"] = rescoring.error_rate(
                    self.references, lists.best(), **how
                ).error_rate
                results["oracle_error_rate"] = rescoring.oracle_rate(self.references, lists, **how).error_rate
                results["comparison"] = asdict(rescoring.compare(self.references, lists.best(), best, **how))
        if flags["as_json"]:
            report(results, True)
        else:
            report(_readable(results), False, self._report_file)


def _readable(results: dict[str, Any]) -> dict[str, Any]:
    shown = {name: f"{value:.2%}" if name.endswith("_rate") else value for name, value in results.items()}
    flags = ((name.replace("_", "-"), value) for name, value in results["weights"].items())
    shown["weights"] = " ".join(
        f"--{name} {json.dumps(item)}"
        for name, value in flags
        for item in (value if isinstance(value, tuple) else [value])
    )
    if "tuning" in results:
        before, after = results["tuning"].values()
        shown["tuning"] = f"{before:.2%} errors with the starting weights, {after:.2%} tuned (cross-validated)"
    if "comparison" in results:
        shown["comparison"] = describe_comparison(results["comparison"])
    return shown


@app.command()
@with_options(_FOR_LISTS | _SHARED)
def nbest(
    lists: Annotated[
        str, typer.Argument(help="A recogniser's file or folder, JSON, a table, or 'id words' lines.", metavar="LIST")
    ],
    costs: _option(tuple[str, str], "Kaldi's files of costs for LIST.", "ACOUSTIC GRAPH") = None,  # type: ignore[valid-type]
    tune_costs: _option(tuple[str, str], "The same for the list of --tune.", "ACOUSTIC GRAPH") = None,  # type: ignore[valid-type]
    manifest: _option(str, "For NeMo's beams, the manifest that was decoded. Default: --ref.", "FILE") = None,  # type: ignore[valid-type]
    beam_size: _option(int, "Lines in each of NeMo's beams. Default: from the manifest.", "N") = None,  # type: ignore[valid-type]
    kind: Annotated[
        Literal["auto", "json", "table", "kaldi", "rnnlm"], typer.Option("--format", help="Of the lists.")
    ] = "auto",
    **flags: Any,
) -> None:
    """Rescore n-best lists, and write each utterance's best hypothesis."""
    from manystream.rescoring.kaldi_tables import archive_path
    from manystream.rescoring.nbest_files import refuse_numbers

    if flags["tune"] and bool(costs) != bool(tune_costs):
        raise OptionError("weights tuned on one kind of list do not suit another; give both --costs and --tune-costs")
    inputs = [lists, manifest, *(costs or ()), *(tune_costs or ()), *(flags["tune"] or ())[:1]]
    job = _Job(flags, map(archive_path, filter(None, inputs)))
    options = {"words": flags["words"], "beam_size": beam_size, "format": kind, "encoding": flags["encoding"]}
    given = rescoring.read_nbest(lists, costs=costs, manifest=manifest or flags["ref"], **options)
    if kind in ("auto", "kaldi") and not flags["words"]:
        refuse_numbers(given, lists)
    if flags["tune"]:
        development = rescoring.read_nbest(flags["tune"][0], costs=tune_costs, manifest=flags["tune"][1], **options)
        job.note(job.rescorer.tune(development, job.development_references, unit=flags["unit"]))
    rescored = job.rescorer.rescore(given)
    if flags["nbest_out"]:
        rescored.save(flags["nbest_out"])
    job.results["hypotheses"] = sum(map(len, given.values()))
    job.finish(rescored.best(), given)
    if max(map(len, given.values())) < 2:
        print(f"warning: no list in {lists} has a second hypothesis, so nothing could change", file=sys.stderr)


def _check_lattice_folder(folder: str, inputs: Iterable[FilePath], outputs: Iterable[str | None]) -> None:
    """The files that will be written there are named for ids, which are not known until all is read."""
    target = Path(folder).resolve()
    for path in inputs:
        if path != "-" and target in (Path(path).resolve().parent, Path(path).parent.resolve()):
            raise OptionError(f"{folder} holds lattices that are being read; give --lattices-out another folder")
    for output in filter(None, outputs):
        own = Path(output).resolve()
        if own == target or (own.parent == target and own.suffix == ".slf"):
            raise OptionError(f"{output} may be taken by --lattices-out; choose another name for it")
    if target.exists() and not target.is_dir():
        raise OptionError(f"{folder} is a file, and --lattice-format slf writes a folder; choose another name")
    if not target.exists():
        check_writable(target)


@app.command()
@with_options(_SHARED)
def lattice(
    lattices: Annotated[list[str], typer.Argument(help="HTK or Kaldi files, or folders of them.", metavar="LATTICES")],
    beam: Annotated[float, typer.Option(help="Drop paths this far below the best, in nats.", metavar="X")] = 12,
    history: Annotated[int, typer.Option(help="Paths that end in the same N words share a state.", metavar="N")] = 3,
    max_arcs: Annotated[
        int, typer.Option(help="A lattice that would pass this gets a tighter beam.", metavar="N")
    ] = 400_000,
    count: Annotated[int, typer.Option("--nbest", help="Hypotheses for --nbest-out.", metavar="N", min=1)] = 50,
    lattices_out: _option(str, "Write the rescored lattices: a file for kaldi, a folder for slf.", "PATH") = None,  # type: ignore[valid-type]
    lattice_format: Annotated[Literal["kaldi", "slf"], typer.Option(help="For --lattices-out.")] = "kaldi",
    **flags: Any,
) -> None:
    """Rescore lattices, and write each one's best path."""
    from manystream.rescoring.kaldi_tables import archive_path
    from manystream.rescoring.lattices.files import lattice_files

    read = partial(rescoring.read_lattices, words=flags["words"], encoding=flags["encoding"])
    limits: dict[str, Any] = {"beam": beam, "history": history, "max_arcs": max_arcs}
    files, development = lattice_files(lattices), lattice_files((flags["tune"] or ())[:1])
    is_folder = lattices_out and lattice_format == "slf"
    if is_folder:
        other_outputs = [flags[name] for name in ("output", "nbest_out", "save_weights")]
        _check_lattice_folder(lattices_out, files + development, other_outputs)
    job = _Job(flags, files + development, [archive_path(lattices_out)] if lattices_out and not is_folder else [])
    lists: dict[str, list[tuple[str, float]]] = {}

    def rescored() -> Iterator["Lattice"]:
        job.results["tightened"] = 0
        for item in job.rescorer.rescore_lattices(read(files), **limits):
            lists[item.id] = item.nbest(count if flags["nbest_out"] else 1)
            job.results["tightened"] += item.tightened
            yield item

    if development:
        tuning = job.rescorer.tune_lattices(read(development), job.development_references, unit=flags["unit"], **limits)
        job.note(tuning)
    if lattices_out:
        rescoring.write_lattices(lattices_out, rescored(), format=lattice_format)
    else:
        deque(rescored(), maxlen=0)
    best = rescoring.NBest.from_data([{"id": key, "hypotheses": pairs} for key, pairs in lists.items()])
    if flags["nbest_out"]:
        best.save(flags["nbest_out"])
    job.finish(best.best(), None)
