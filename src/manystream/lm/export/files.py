"""The set of files that `lm export` writes."""

from pathlib import Path

from manystream.lm.export.graphs import GraphWriter
from manystream.lm.export.numbering import numbering_of
from manystream.lm.rnn.storage import StoredModel
from manystream.runtime.errors import OptionError
from manystream.runtime.families import ONNX
from manystream.runtime.files import FilePath
from manystream.runtime.onnx_writing import MOST_BYTES
from manystream.runtime.outputs import check_outputs, check_text_outputs, is_standard_output, write_lines, writing

_GRAPH_NAMES = ("score.onnx", "score.int8.onnx", "step.onnx", "step.int8.onnx")
_TOKENS_NAME = "lm-tokens.txt"  # not tokens.txt, since the folder may be the recogniser's


def _check_exportable(model: StoredModel) -> None:
    config = model.config
    if config.reverse:
        raise OptionError("a right-to-left model cannot follow a recogniser; export one trained without --reverse")
    if config.direct:
        raise OptionError("direct weights cannot be exported; export a model trained without --direct")
    tied_copy = model.weights["embedding"].nbytes if config.tied else 0
    size = sum(array.nbytes for array in model.weights.values()) + tied_copy
    if size > MOST_BYTES:
        raise OptionError(
            f"the model would take {size / 1e9:.1f} GB, and an ONNX file holds 2; "
            "train it with a lower --max-vocab, --hidden or --ngram-vectors"
        )


def _paths(output: Path) -> list[Path]:
    """Return the paths of the graphs and of the tokens. NAME.onnx is the first graph's, and any other is a folder."""
    if output.suffix.lower() != ".onnx":
        with writing(output):
            output.mkdir(exist_ok=True)
        return [output / name for name in (*_GRAPH_NAMES, _TOKENS_NAME)]
    endings = [name.removeprefix("score.") for name in (*_GRAPH_NAMES[1:], _TOKENS_NAME)]
    return [output, *(output.with_suffix(f".{ending}") for ending in endings)]


def export(model: StoredModel, output: FilePath, tokens: FilePath | None = None) -> list[Path]:
    """Write both graphs, in float32 and in int8, and a list of their tokens. Return the files."""
    if is_standard_output(output):
        raise OptionError("an export has several files; give -o a folder, or a name that ends in .onnx")
    _check_exportable(model)
    numbering = numbering_of(model, tokens)
    paths = _paths(Path(output))
    scoring, scoring_int8, step, step_int8, token_list = paths
    check_outputs(paths[:-1], [tokens], ONNX)
    check_text_outputs([token_list], [tokens])
    GraphWriter(model, numbering, in_8_bits=False).write_scoring(scoring)
    GraphWriter(model, numbering, in_8_bits=True).write_scoring(scoring_int8)
    GraphWriter(model, numbering, in_8_bits=False).write_step(step)
    GraphWriter(model, numbering, in_8_bits=True).write_step(step_int8)
    write_lines(token_list, (f"{name} {token_id}" for token_id, name in sorted(numbering.names.items())))
    return paths
