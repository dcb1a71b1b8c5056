"""`manystream decode`: a beam search over a CTC recogniser's stored output."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from manystream import decoding
from manystream.cli.searching import (
    SHARED_FLAGS,
    TUNE_HELP,
    Figures,
    Flags,
    encoding_in,
    error_figures,
    model_files,
    other_inputs,
    output_or_default,
    read_references,
    report_run,
    weights_in,
)
from manystream.cli.shared import declared_flags, file_option, reporting_interruption, with_options
from manystream.runtime.options import validate_options
from manystream.runtime.outputs import check_text_outputs, write_lines
from manystream.runtime.progress import Progress
from manystream.transcription.options import SEARCHING

if TYPE_CHECKING:
    from manystream.decoding import Decoder, Hypothesis
    from manystream.decoding.posteriors import Archive

NbestLists = Mapping[str, Sequence["Hypothesis"]]  # by utterance

_POSTERIORS_HELP = "An .npz with an array of frames x labels for each utterance, an .npy file, or a folder of those."
_LABELS_HELP = "The label of each column: one a line, tokens.txt, vocab.json or a JSON list."
_OUTPUT_HELP = "Lines of 'id words'. A .jsonl file gets scores and each word's frames too. Default: standard output."
_NBEST_HELP = "Write this many texts for each utterance, as JSON Lines."
_BLANK_HELP = "The blank's column, counting from 0. Default: found by its label."


def _as_json(hypothesis: "Hypothesis") -> dict[str, Any]:
    return vars(hypothesis) | {"words": [word._asdict() for word in hypothesis.words]}


def _lines(lists: NbestLists, as_json_lines: bool) -> Iterator[str]:
    for key, hypotheses in lists.items():
        if as_json_lines:
            yield json.dumps({"id": key, "hypotheses": list(map(_as_json, hypotheses))}, ensure_ascii=False)
        else:
            yield f"{key} {hypotheses[0].text}".rstrip()


def _guided_decoder(labels: list[str], blank: int | None, flags: Flags, progress: Progress) -> "Decoder":
    """Return a decoder with the models, hot words and weights that the flags ask for."""
    from manystream.decoding.guide import load_models
    from manystream.decoding.hotwords import read_phrases
    from manystream.transcription.text_model import UserText

    device = flags["device"] or "auto"
    threads = flags["threads"]
    phrases = read_phrases(flags["hotwords"], encoding_in(flags))
    models = load_models(model_files(flags), device, threads)
    if flags["text"]:
        text = UserText(flags["text"], encoding_in(flags))
        models, phrases = text.add_to(models, phrases, device=device, threads=threads, progress=progress)
    return decoding.Decoder(
        labels, models, hotwords=phrases, weights=weights_in(flags), beam=flags["beam"], blank=blank, threads=threads
    )


def _decode_all(decoder: "Decoder", utterances: "Archive", nbest: int, progress: Progress) -> NbestLists:
    from manystream.runtime.recordings import as_token

    lists = {}
    for key, hypotheses in decoder.decode_all(utterances, nbest):
        lists[as_token(key)] = hypotheses
        progress.update(len(lists) / len(utterances), f"utterance {len(lists):,} of {len(utterances):,}")
    return lists


def _best_texts(lists: NbestLists) -> dict[str, str]:
    return {key: hypotheses[0].text for key, hypotheses in lists.items()}


def _tune(decoder: "Decoder", posteriors_path: str, references_path: str, flags: Flags) -> Figures:
    from manystream.decoding.posteriors import Archive

    utterances = Archive(posteriors_path)
    tuned = decoder.tune(utterances, read_references(references_path, utterances, flags))
    return {"before": tuned.before, "after": tuned.after}


@with_options(SHARED_FLAGS | declared_flags(SEARCHING))
def decode(
    posteriors: Annotated[str, typer.Argument(help=_POSTERIORS_HELP, metavar="POSTERIORS")],
    labels: Annotated[str, file_option(_LABELS_HELP)],
    output: Annotated[str | None, file_option(_OUTPUT_HELP, "--output", "-o")] = None,
    nbest: Annotated[int, typer.Option(help=_NBEST_HELP, metavar="N", min=1)] = 1,
    blank: Annotated[int | None, typer.Option(help=_BLANK_HELP, metavar="N")] = None,
    tune: Annotated[tuple[str, str] | None, typer.Option(help=TUNE_HELP, metavar="POSTERIORS REF")] = None,
    **flags: Any,
) -> None:
    """Search a CTC recogniser's stored output, with your language model or hot words."""
    from manystream.decoding.alphabet import read_labels
    from manystream.decoding.posteriors import Archive

    start_time = time.perf_counter()
    output = output_or_default(output, flags["as_json"])
    validate_options(SEARCHING, {name: flags[name] for name in SEARCHING})
    output_files = [output] if output and output != "-" else []
    check_text_outputs(output_files, [posteriors, labels, *other_inputs(flags, tune)])
    utterances = Archive(posteriors)
    label_names = read_labels(labels, encoding_in(flags))
    references = read_references(flags["ref"], utterances, flags) if flags["ref"] else None

    figures: Figures = {"utterances": len(utterances)}
    with Progress(not flags["quiet"]) as progress, reporting_interruption():
        decoder = _guided_decoder(label_names, blank, flags, progress)
        if tune:
            figures["tuning"] = _tune(decoder, tune[0], tune[1], flags)
        lists = _decode_all(decoder, utterances, nbest, progress)
        if output:
            as_json_lines = nbest > 1 or ".json" in Path(output).name.lower()
            write_lines(output, _lines(lists, as_json_lines))
        if references:
            without_model = None
            if decoder.weights.given():  # there are weights only if there is a model or hot words
                unguided = decoding.Decoder(label_names, beam=flags["beam"], blank=blank, threads=flags["threads"])
                without_model = _best_texts(_decode_all(unguided, utterances, 1, progress))
            figures |= error_figures(references, without_model, _best_texts(lists))

    figures["seconds"] = time.perf_counter() - start_time
    if output is None:
        figures["hypotheses"] = {key: list(map(_as_json, hypotheses)) for key, hypotheses in lists.items()}
    report_run(figures, decoder.weights, flags, output)
