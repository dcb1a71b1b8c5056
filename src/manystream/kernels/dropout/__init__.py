"""Dropout whose mask is a hash of seed and position: the same on every device, and never stored."""

from typing import Protocol

from manystream.kernels import Array

# The multipliers of MurmurHash3's 32-bit finaliser, and 2³² over the golden ratio to set sites apart.
MIX_1, MIX_2, GOLDEN = 0x85EBCA6B, 0xC2B2AE35, 0x9E3779B9
RESOLUTION = 1 << 16


def site_key(site: int) -> int:
    return site * GOLDEN % (1 << 31)


class DropoutKernels(Protocol):
    """The functions that `device.dropout` has on every device."""

    def apply(self, matrix: Array, out: Array, rate: float, seed: Array, site: int, period: int) -> None:
        """Zero a fraction `rate` of the entries and scale up the rest. The mask repeats every `period` rows."""
