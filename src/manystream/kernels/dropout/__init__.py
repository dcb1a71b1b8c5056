"""Dropout whose mask is a hash of seed and position: the same on every device, and never stored."""

from typing import Protocol

from manystream.kernels import Floats, Ints

# The multipliers of MurmurHash3's 32-bit finaliser.
MIX_1 = 0x85EBCA6B
MIX_2 = 0xC2B2AE35
RESOLUTION = 1 << 16  # a hash is a whole number below this

_GOLDEN = 0x9E3779B9  # 2³² over the golden ratio


def site_key(site: int) -> int:
    """Return a key that gives each site, or place in a network where dropout is applied, masks of its own."""
    return site * _GOLDEN % (1 << 31)


class DropoutKernels(Protocol):
    """The functions that `device.dropout` has on every device."""

    def apply(self, matrix: Floats, out: Floats, rate: float, seed: Ints, site: int, period: int) -> None:
        """Copy `matrix` to `out` with a fraction `rate` of its entries zeroed, and the rest scaled up.

        The mask depends on seed[0] and `site`, and repeats every `period` rows.
        """
