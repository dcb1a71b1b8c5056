from array import array
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from manystream.crf.data.items import Items, items_of
from manystream.kernels.strings.lexicon import as_text


class ItemSequence:
    """A sequence's attributes, converted once for use many times."""

    _values: array | None = None  # as they were given; kernels take them rounded to single precision

    def __init__(self, pyseq: Iterable[Any]) -> None:
        if isinstance(pyseq, ItemSequence):
            self._items: Items = pyseq._items
            self._values = pyseq._values
            return
        exact = items_of(pyseq, "pyseq", "d")
        rounded = None if exact.values is None else array("f", np.asarray(exact.values, np.float32).tobytes())
        self._items = exact._replace(values=rounded)
        if rounded != exact.values:
            self._values = exact.values

    def items(self) -> list[dict[str, float]]:
        text, starts, rounded = self._items
        values = self._values or rounded or [1.0] * starts[-1]
        pairs = list(zip(as_text(text).split("\0")[:-1], values, strict=True))
        return [dict(pairs[first:last]) for first, last in pairwise(starts)]

    def __len__(self) -> int:
        return self._items.length

    def __repr__(self) -> str:
        return f"<ItemSequence of size {len(self)}>"


def converted(xseq: Any, place: str = "xseq") -> Items:
    return xseq._items if isinstance(xseq, ItemSequence) else items_of(xseq, place)


def decoded_labels(yseq: Any) -> Any:
    """Turn labels that are bytes into strings, and leave anything else for the caller to check."""
    if not isinstance(yseq, Iterable):
        return yseq
    return [as_text(label) if isinstance(label, bytes) else label for label in yseq]
