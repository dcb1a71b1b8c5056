"""Convert python-crfsuite's sequences, in which an item is the set of one token's attributes."""

from array import array
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from manystream.crf.data.items import Items, items_of
from manystream.kernels.strings.lexicon import as_text


class ItemSequence:
    """A sequence's attributes, converted once for use many times."""

    # Kernels take the values in single precision. If that rounds any, they are also kept here as they were given.
    _exact_values: array | None = None

    def __init__(self, pyseq: Iterable[Any]) -> None:
        if isinstance(pyseq, ItemSequence):
            self._items: Items = pyseq._items
            self._exact_values = pyseq._exact_values
            return
        exact = items_of(pyseq, "pyseq", "d")
        rounded = None if exact.values is None else array("f", np.asarray(exact.values, np.float32).tobytes())
        self._items = exact._replace(values=rounded)
        if rounded != exact.values:
            self._exact_values = exact.values

    def items(self) -> list[dict[str, float]]:
        """Return a dictionary from attribute to value for each token."""
        text, starts, rounded = self._items
        attributes = as_text(text).split("\0")[:-1]
        values = self._exact_values or rounded or [1.0] * starts[-1]
        pairs = list(zip(attributes, values, strict=True))
        return [dict(pairs[first:last]) for first, last in pairwise(starts)]

    def __len__(self) -> int:
        return self._items.length

    def __repr__(self) -> str:
        return f"<ItemSequence of size {len(self)}>"


def as_items(xseq: Any, location: str = "xseq") -> Items:
    """Return a sequence in the form that models take. `location` names it in an error message."""
    return xseq._items if isinstance(xseq, ItemSequence) else items_of(xseq, location)


def decode_label(label: Any) -> Any:
    """Turn a label that is bytes into a string, and leave anything else for the caller to check."""
    return as_text(label) if isinstance(label, bytes) else label


def decode_labels(yseq: Any) -> Any:
    """Do what `decode_label` does, for each label of a sequence."""
    if not isinstance(yseq, Iterable):
        return yseq
    return [as_text(label) if isinstance(label, bytes) else label for label in yseq]
