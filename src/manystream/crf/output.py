"""Tagged sequences as text, in crf_test's form."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from manystream.crf.data.block import Block
from manystream.crf.decoding import Decoded
from manystream.kernels.strings import fields
from manystream.kernels.strings.lexicon import as_bytes, as_text


class Style(NamedTuple):
    detail: int = 0  # 1: the path's probability and each label's marginal; 2: all marginals too
    nbest: int = 0


def render(block: Block, decoded: Decoded, labels: list[str], style: Style) -> Iterator[Any]:
    """Buffers of UTF-8. CoNLL-U keeps its form unless there are probabilities to show."""
    if any(style):
        yield from map(as_bytes, _with_probabilities(block, decoded, labels, style))
    elif block.rewrite:
        yield as_bytes(block.rewrite([labels[label] for label in decoded.path.tolist()]))
    else:
        words = block.words.ids(labels, add=True)[decoded.path]
        yield fields.join(block.words, np.column_stack([block.printed, words]), block.starts).data


def _with_probabilities(block: Block, decoded: Decoded, labels: list[str], style: Style) -> Iterator[str]:
    rows = as_text(fields.join(block.words, block.printed, np.array([0, len(block.cells)])).tobytes()).split("\n")
    every_label = "".join(f"\t{label.replace('%', '%%')}/%.6f" for label in labels)
    for index, (first, last) in enumerate(pairwise(block.starts.tolist())):
        marginals = decoded.marginals[first:last]
        ends = [every_label % tuple(row) for row in marginals.tolist()] if style.detail > 1 else [""] * (last - first)
        best = [(decoded.path[first:last], decoded.log_probabilities[index])]
        for rank, (path, score) in enumerate(decoded.alternatives[index] if style.nbest else best):
            chosen = [labels[label] for label in path.tolist()]
            if style.detail:
                chosen = list(map("{}/{:.6f}".format, chosen, marginals[np.arange(len(path)), path].tolist()))
            heading = f"# {rank} " if style.nbest else "# "
            yield "".join(
                [f"{heading}{math.exp(score):.6f}\n", *map("{}\t{}{}\n".format, rows[first:last], chosen, ends), "\n"]
            )


def records(block: Block, decoded: Decoded, labels: list[str], marginals: bool) -> Iterator[dict[str, Any]]:
    names = np.array(labels, object)
    for index, (first, last) in enumerate(pairwise(block.starts.tolist())):
        record: dict[str, Any] = {"labels": names[decoded.path[first:last]].tolist()}
        if marginals:
            record["probability"] = math.exp(decoded.log_probabilities[index])
            record["marginals"] = decoded.marginals[first:last].tolist()
        if decoded.alternatives:
            paths = decoded.alternatives[index]
            record["nbest"] = [
                {"labels": names[path].tolist(), "probability": math.exp(score)} for path, score in paths
            ]
        yield record
