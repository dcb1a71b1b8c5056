"""A stand-in for `sklearn_crfsuite.utils`."""

from collections.abc import Iterable
from itertools import chain
from typing import TypeVar

Label = TypeVar("Label")


def flatten(y: Iterable[Iterable[Label]]) -> list[Label]:
    """Return the labels of all sequences in one list."""
    return list(chain.from_iterable(y))
