"""The outcome of checking a device against the reference implementation."""

from typing import NamedTuple


class Comparison(NamedTuple):
    """How far a device's result for one model is from the reference's, and how far it may be."""

    model: str
    precision: str
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance
