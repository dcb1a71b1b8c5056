"""The commands of `manystream hmm`, which train and use hidden Markov models."""

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from manystream import hmm, transcription
from manystream.cli.help_pages import command_group, with_headings
from manystream.cli.shared import (
    MOST_LABELS_SHOWN,
    Device,
    Json,
    Model,
    Output,
    Quiet,
    ResultFile,
    Threads,
    declared_flags,
    device_option,
    option_for,
    report,
    with_options,
)
from manystream.hmm import options
from manystream.runtime.batches import ErrorPrinter, skipping_bad_file
from manystream.runtime.options import Channel, DeviceName, declaration_of, flag
from manystream.runtime.outputs import check_outputs, write_lines

if TYPE_CHECKING:
    import numpy as np

app = command_group("Train a hidden Markov model (HMM). Decode or score sequences with it, or recognise spoken words.")

Data = Annotated[
    list[str], typer.Argument(help="CSV or NumPy files with a row for each step, or folders of them.", metavar="DATA")
]
TrainingData = Annotated[
    list[str],
    typer.Argument(
        help="CSV or NumPy files with a row for each step, recordings of words, or folders.", metavar="DATA"
    ),
]

_TRAIN_HEADINGS = {
    "Model": ["--model", "--states", "--emission", "--covariance", "--components", "--topology"],
    "Data": [flag(name) for name in options.READING],
    "Recordings": ["--labels", "--channel"],
    "Training": ["--prior", "--variance-floor", "--max-iterations", "--tolerance", "--restarts", "--seed"],
}


@app.command(cls=with_headings(_TRAIN_HEADINGS))
@with_options(declared_flags(options.TRAINING))
def train(data: TrainingData, output: Output, quiet: Quiet = False, as_json: Json = False, **flags: Any) -> None:
    """Train an HMM by the Baum-Welch algorithm. From recordings of words, train one for each word."""
    result = hmm.train(data, output, verbose=not quiet, **flags)
    figures = {name: value for name, value in vars(result).items() if name != "model"}
    sizes: dict[str, Any]
    if isinstance(result.model, hmm.WordRecognizer):
        sizes = {"words": result.model.words if as_json else len(result.model.words)}
    else:
        sizes = {"states": result.model.n_components}
    report(sizes | figures | {"model": output}, as_json)


@app.command()
def recognize(
    model: Model,
    audio: Annotated[list[str], typer.Argument(help="Audio or video files, or folders of them.", metavar="AUDIO")],
    output: ResultFile = None,
    min_silence: Annotated[
        float, typer.Option(help="A shorter pause than this lies inside a word.", metavar="SECONDS")
    ] = 0.15,
    channel: Annotated[int | None, option_for(declaration_of(Channel))] = None,
    device: Annotated[DeviceName, device_option("Default: auto, which uses a GPU only for a large job.")] = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Print each recording's name and its words, which must have pauses between them. A bad file stops no other."""
    from manystream.runtime.recordings import as_token, recordings

    on_error = ErrorPrinter()
    files = recordings(audio, on_error)
    check_outputs([None if output == "-" else output], [model, *files.values()])
    recognizer = hmm.load_words(model, device=device, threads=threads)
    results = []
    for name, file in files.items():
        with skipping_bad_file(on_error):
            words = transcription.recognize_words(recognizer, file, min_silence=min_silence, channel=channel)
            text = " ".join(word.word for word in words)
            results.append({"recording": name, "text": text, "words": [word._asdict() for word in words]})
    if results and (output or not as_json):
        write_lines(output or "-", (f"{as_token(str(row['recording']))} {row['text']}".rstrip() for row in results))
    if results and as_json:
        report({"results": results}, as_json)
    if on_error.has_printed:
        raise typer.Exit(1)


class _Decoded(NamedTuple):
    """The result of `hmm decode`. The steps of all sequences lie end to end."""

    names: list[str]
    lengths: list[int]
    states: list[int]  # [steps]
    posteriors: "np.ndarray | None"  # [steps, states]

    def _spans(self) -> Iterator[tuple[str, int, int]]:
        """Yield each sequence's name, its first step, and the step after its last."""
        start = 0
        for name, length in zip(self.names, self.lengths, strict=True):
            yield name, start, start + length
            start += length

    def csv_lines(self) -> Iterator[str]:
        from manystream.runtime.tables import csv_cell

        states = self.states
        posteriors = self.posteriors
        header = ["sequence", "step", "state"]
        if posteriors is not None:
            header += [f"p{state}" for state in range(posteriors.shape[1])]
        yield ",".join(header)
        for name, start, stop in self._spans():
            name_cell = csv_cell(name)
            for row in range(start, stop):
                line = f"{name_cell},{row - start},{states[row]}"
                if posteriors is not None:
                    line += "".join(f",{probability:.6g}" for probability in posteriors[row].tolist())
                yield line

    def as_json(self) -> str:
        sequences = []
        for name, start, stop in self._spans():
            sequence = {"name": name, "states": self.states[start:stop]}
            if self.posteriors is not None:
                sequence["posteriors"] = self.posteriors[start:stop].tolist()
            sequences.append(sequence)
        return json.dumps({"sequences": sequences}, ensure_ascii=False)


@app.command()
@with_options(declared_flags(options.READING))
def decode(
    model: Model,
    data: Data,
    output: ResultFile = None,
    algorithm: Annotated[
        Literal["viterbi", "map"],
        typer.Option(
            help="viterbi finds the likeliest path of states, and map the likeliest state at each step.",
            case_sensitive=False,
        ),
    ] = "viterbi",
    posteriors: Annotated[
        bool, typer.Option("--posteriors", help="Add the probability of every state at each step.")
    ] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Print the hidden state at each step, as CSV. Steps and states count from 0."""
    from manystream.hmm.files import expand_folders

    check_outputs([output], [model, *expand_folders(data), flags["lengths"]])
    loaded = hmm.load(model, device=device, threads=threads)
    observations = hmm.read(data, loaded, **flags)
    with observations._translate_row_errors():
        states = loaded._path(observations.X, observations.lengths, algorithm).tolist()
        probabilities = loaded.predict_proba(observations.X, observations.lengths) if posteriors else None
    decoded = _Decoded(observations.names, observations.lengths.tolist(), states, probabilities)
    write_lines(output or "-", [decoded.as_json()] if as_json else decoded.csv_lines())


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
    """Print the natural log-likelihood of the data. For an impossible sequence it is -inf, or null in JSON."""
    from manystream.runtime.tables import csv_cell

    loaded = hmm.load(model, device=device, threads=threads)
    observations = hmm.read(data, loaded, **flags)
    with observations._translate_row_errors():
        scores = loaded.score_sequences(observations.X, observations.lengths).tolist()
    named_scores = zip(observations.names, scores, strict=True)
    total = sum(scores)
    steps = len(observations.X)
    free_parameters = loaded._free_parameter_count()
    figures: dict[str, Any] = {
        "log_likelihood": total,
        "per_step": total / steps,
        "aic": 2 * free_parameters - 2 * total,
        "bic": math.log(steps) * free_parameters - 2 * total,
        "steps": steps,
    }
    if as_json:
        figures = {name: _finite_or_none(value) for name, value in figures.items()}
        sequences = [{"name": name, "log_likelihood": _finite_or_none(value)} for name, value in named_scores]
        report(figures | {"sequences": sequences}, as_json)
    elif each:
        rows = (f"{csv_cell(name)},{value:.6f}" for name, value in named_scores)
        print("sequence,log_likelihood", *rows, sep="\n")
    else:
        report(figures | {"per_step": f"{total / steps:.4f}", "sequences": len(scores)}, as_json)


def _finite_or_none(value: float) -> float | None:
    """Return None for an infinity, which JSON cannot hold."""
    return value if math.isfinite(value) else None


def describe_words(model: str, as_json: bool) -> None:
    """Print what `manystream info` says about a recogniser of words."""
    from manystream.hmm.storage import WORDS, WORDS_VERSIONS

    recognizer = hmm.load_words(model)
    states = {word: part.n_components for word, part in recognizer.models.items()}
    facts: dict[str, Any] = {"kind": WORDS, "format_version": WORDS_VERSIONS[WORDS], "rate": recognizer.rate}
    facts["words"] = recognizer.words if as_json else " ".join(recognizer.words[:MOST_LABELS_SHOWN])
    report(facts | {"states": states if as_json else sum(states.values())}, as_json)


def describe(model: str, as_json: bool) -> None:
    """Print what `manystream info` says about an HMM, with all its parameters."""
    import numpy as np

    from manystream.hmm.storage import to_file

    loaded = hmm.load(model)
    file = to_file(loaded)
    facts: dict[str, Any] = {
        "kind": file.kind,
        "format_version": file.version,
        "class": file.header["class"],
        "states": loaded.n_components,
        "features": loaded.n_features,
        "topology": loaded.topology,
    }
    facts |= {key: file.header[key] for key in ("columns", "symbols") if key in file.header}
    if as_json:
        report(facts | {name: array.tolist() for name, array in file.arrays.items()}, as_json)
        return
    lists = {name: " ".join(value[:MOST_LABELS_SHOWN]) for name, value in facts.items() if isinstance(value, list)}
    report(facts | lists, as_json)
    for name, array in file.arrays.items():
        print(f"\n{name}")
        print(np.array2string(array, max_line_width=120, precision=4, suppress_small=name != "covars"))
