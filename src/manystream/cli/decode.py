"""`manystream decode`"""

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
    error_figures,
    model_files,
    other_inputs,
    output_or_default,
    read_references,
    report_run,
    weights_in,
)
from manystream.cli.shared import declared_flags, file_option, reporting_interruption, with_options
from manystream.runtime.options import checked_against
from manystream.runtime.outputs import check_text_outputs, write_lines
from manystream.runtime.progress import Progress
from manystream.transcription.options import SEARCHING

if TYPE_CHECKING:
    from manystream.decoding import Decoder, Hypothesis

Found = Mapping[str, Sequence["Hypothesis"]]


def _as_json(hypothesis: "Hypothesis") -> dict[str, Any]:
    return vars(hypothesis) | {"words": [word._asdict() for word in hypothesis.words]}


def _lines(found: Found, as_lists: bool) -> Iterator[str]:
    for key, hypotheses in found.items():
        if as_lists:
            yield json.dumps({"id": key, "hypotheses": list(map(_as_json, hypotheses))}, ensure_ascii=False)
        else:
            yield f"{key} {hypotheses[0].text}".rstrip()


def _guided_decoder(labels: list[str], blank: int | None, flags: dict[str, Any], progress: Progress) -> "Decoder":
    from manystream.decoding.guide import load_models
    from manystream.decoding.hotwords import read_phrases
    from manystream.transcription.text_model import UserText

    device, threads, encoding = flags["device"] or "auto", flags["threads"], flags["encoding"] or "utf-8"
    phrases, models = read_phrases(flags["hotwords"], encoding), load_models(model_files(flags), device, threads)
    if flags["text"]:
        text = UserText(flags["text"], encoding)
        models.append(text.model(device, threads, progress))
        phrases += text.terms()
    return decoding.Decoder(
        labels, models, hotwords=phrases, weights=weights_in(flags), beam=flags["beam"], blank=blank, threads=threads
    )


def _decoded(decoder: "Decoder", utterances: Mapping[str, Any], nbest: int, progress: Progress) -> Found:
    from manystream.vad.recordings import as_token

    found = {}
    for key, hypotheses in decoder.decode_all(utterances, nbest):
        found[as_token(key)] = hypotheses
        progress.update(len(found) / len(utterances), f"utterance {len(found):,} of {len(utterances):,}")
    return found


def _best(found: Found) -> dict[str, str]:
    return {key: hypotheses[0].text for key, hypotheses in found.items()}


@with_options(SHARED_FLAGS | declared_flags(SEARCHING))
def decode(
    posteriors: Annotated[
        str, typer.Argument(help="An .npz of frames x labels for each utterance, or .npy files.", metavar="POSTERIORS")
    ],
    labels: Annotated[str, file_option("The columns' labels: one a line, tokens.txt, vocab.json or a JSON list.")],
    output: Annotated[
        str | None, file_option("Lines of 'id words', or with .jsonl, lists with word frames.", "--output", "-o")
    ] = None,
    nbest: Annotated[int, typer.Option(help="Write this many texts for each, as JSON Lines.", metavar="N", min=1)] = 1,
    blank: Annotated[int | None, typer.Option(help="The blank's column. Default: found by name.", metavar="N")] = None,
    tune: Annotated[tuple[str, str] | None, typer.Option(help=TUNE_HELP, metavar="POSTERIORS REF")] = None,
    **flags: Any,
) -> None:
    """Search a CTC recogniser's stored output, with your language model or hot words."""
    from manystream.decoding.alphabet import read_labels
    from manystream.decoding.posteriors import Archive

    started, output = time.perf_counter(), output_or_default(output, flags["as_json"])
    checked_against(SEARCHING, {name: flags[name] for name in SEARCHING})
    check_text_outputs([output] if output and output != "-" else [], [posteriors, labels, *other_inputs(flags, tune)])
    archive, names = Archive(posteriors), read_labels(labels, flags["encoding"] or "utf-8")
    references = read_references(flags["ref"], archive, flags) if flags["ref"] else None
    figures: dict[str, Any] = {"utterances": len(archive)}
    with Progress(not flags["quiet"]) as progress, reporting_interruption():
        decoder = _guided_decoder(names, blank, flags, progress)
        if tune:
            tuned = decoder.tune(others := Archive(tune[0]), read_references(tune[1], others, flags))
            figures["tuning"] = {"before": tuned.before, "after": tuned.after}
        found = _decoded(decoder, archive, nbest, progress)
        if output:
            write_lines(output, _lines(found, nbest > 1 or ".json" in Path(output).name.lower()))
        if references:
            alone = decoding.Decoder(names, beam=flags["beam"], blank=blank, threads=flags["threads"])
            plain = _best(_decoded(alone, archive, 1, progress)) if decoder.weights.given() else None
            figures |= error_figures(references, plain, _best(found))
    figures["seconds"] = time.perf_counter() - started
    if output is None:
        figures["hypotheses"] = {key: list(map(_as_json, own)) for key, own in found.items()}
    report_run(figures, decoder.weights, flags, output)
