"""How likely each observation is in each state, and sums of observations weighted by posteriors. All in float64.

A row of scores has a column for each component. Component m of state k is column m · width + k, where the width is the
states padded to `DOUBLE_LANES`. No score is below `sparse.NEVER`.

- `score(x, densities, out)`
- `mix(components, out)` sets `out` to the log-sum over each state's components, and these to their shares of it.
- `spread(posteriors, shares)` multiplies the shares by their states' posteriors.
- `moments(x, weights, centres, out)`, with d = x − centres, adds Σ w to out[0], Σ w·d to the next rows and Σ w·d² to
  the next. If `out` has more rows, they get Σ w · d_i · d_j for each j < i, row by row.
- `look_up(symbols, table, out)` and `tally(symbols, weights, table)` read and add to a row for each symbol.
"""

from typing import NamedTuple, Protocol

from manystream.kernels import Array

LINEAR, DIAGONAL, TRIANGULAR = range(3)


class Densities(NamedTuple):
    """A linear score is constants + x · factors. The others are constants − |F x − shifts|².

    `factors` has a row for each feature, or for each entry of F's lower triangle, row by row.
    """

    form: int
    constants: Array
    factors: Array
    shifts: Array


class EmissionKernels(Protocol):
    """The functions that `device.emission` has on every device."""

    def score(self, x: Array, densities: Densities, out: Array) -> None: ...

    def mix(self, components: Array, out: Array) -> None: ...

    def spread(self, posteriors: Array, shares: Array) -> None: ...

    def moments(self, x: Array, weights: Array, centres: Array, out: Array) -> None: ...

    def look_up(self, symbols: Array, table: Array, out: Array) -> None: ...

    def tally(self, symbols: Array, weights: Array, table: Array) -> None: ...
