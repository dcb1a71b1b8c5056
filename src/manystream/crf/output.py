"""Tagged sequences, as text in the form that crf_test prints, or as records for JSON."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from manystream.crf.data.block import Block
from manystream.crf.decoding import Decoded
from manystream.kernels.strings import fields
from manystream.kernels.strings.lexicon import as_bytes, as_text

# The levels of detail, which are those of crf_test's -v.
LABELS_ONLY = 0
PATH_MARGINALS = 1  # adds the path's probability, and the marginal of each of its labels
ALL_MARGINALS = 2  # adds the marginals of all the labels as well


class Style(NamedTuple):
    """What tagged text shows."""

    detail: int = LABELS_ONLY
    nbest: int = 0  # how many ranked paths; 0 gives the best path with no rank


def render(block: Block, decoded: Decoded, labels: list[str], style: Style) -> Iterator[bytes | memoryview]:
    """Yield a block's tagged text as UTF-8. CoNLL-U keeps its form, unless there are probabilities to show."""
    if style.detail or style.nbest:
        yield from map(as_bytes, _with_probabilities(block, decoded, labels, style))
    elif block.rewrite:
        yield as_bytes(block.rewrite([labels[label] for label in decoded.path.tolist()]))
    else:
        label_words = block.words.ids(labels, add=True)[decoded.path]
        yield fields.join(block.words, np.column_stack([block.printed, label_words]), block.starts).data


def _with_probabilities(block: Block, decoded: Decoded, labels: list[str], style: Style) -> Iterator[str]:
    """Yield the text of each path: a heading with its probability, a line for each token, and a blank line."""
    as_one_sequence = np.array([0, len(block.cells)])
    input_lines = as_text(fields.join(block.words, block.printed, as_one_sequence).tobytes()).split("\n")
    all_marginals_format = "".join(f"\t{label.replace('%', '%%')}/%.6f" for label in labels)
    for index, (first, last) in enumerate(pairwise(block.starts.tolist())):
        marginals = decoded.marginals[first:last]
        if style.detail >= ALL_MARGINALS:
            endings = [all_marginals_format % tuple(row) for row in marginals.tolist()]
        else:
            endings = [""] * (last - first)
        if style.nbest:
            paths = decoded.alternatives[index]
        else:
            paths = [(decoded.path[first:last], decoded.log_probabilities[index])]
        for rank, (path, log_probability) in enumerate(paths):
            tags = [labels[label] for label in path.tolist()]
            if style.detail:
                path_marginals = marginals[np.arange(len(path)), path].tolist()
                tags = list(map("{}/{:.6f}".format, tags, path_marginals))
            heading = f"# {rank}" if style.nbest else "#"
            body = "".join(map("{}\t{}{}\n".format, input_lines[first:last], tags, endings))
            yield f"{heading} {math.exp(log_probability):.6f}\n{body}\n"


def records(block: Block, decoded: Decoded, labels: list[str], marginals: bool) -> Iterator[dict[str, Any]]:
    """Yield what `CRFModel.predict_file` gives for each sequence of a block."""
    names = np.array(labels, object)
    for index, (first, last) in enumerate(pairwise(block.starts.tolist())):
        record: dict[str, Any] = {"labels": names[decoded.path[first:last]].tolist()}
        if marginals:
            record["probability"] = math.exp(decoded.log_probabilities[index])
            record["marginals"] = decoded.marginals[first:last].tolist()
        if decoded.alternatives:
            record["nbest"] = [
                {"labels": names[path].tolist(), "probability": math.exp(log_probability)}
                for path, log_probability in decoded.alternatives[index]
            ]
        yield record
