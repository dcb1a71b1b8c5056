"""An HMM's emissions: the log density of each observation in each state, and sums weighted by the posteriors.

All real numbers are float64. `width` is the number of states, padded to a multiple of `DOUBLE_LANES`. A state may be a
mixture of several components, and component m of state k has the column m · width + k. No log density is below
`sparse.NEVER`, which stands for log 0.
"""

from typing import NamedTuple, Protocol

from manystream.kernels import Array, Doubles

LINEAR, DIAGONAL, TRIANGULAR = range(3)


class Densities(NamedTuple):
    """The log density of each component, as a function of an observation x.

    With the structure LINEAR, it is constants + x · factors. Otherwise it is constants − |F x − shifts|², where the
    matrix F is DIAGONAL or lower TRIANGULAR.
    """

    structure: int
    constants: Doubles  # [column]
    factors: Doubles  # [feature, column]; if TRIANGULAR, a row for each entry of F's lower triangle, in row order
    shifts: Doubles  # [feature, column], or None if LINEAR


class EmissionKernels(Protocol):
    """The functions that `device.emission` has on every device."""

    def score(self, x: Array, densities: Densities, out: Array) -> None:
        """Set `out` [step, column] to the log density of each observation in `x` [step, feature]."""

    def mix(self, components: Array, out: Array) -> None:
        """Set `out` [step, width] to the log-sum of each state's log densities in `components` [step, column].

        Each entry of `components` is replaced by that component's share of its state's density, from 0 to 1.
        """

    def spread(self, posteriors: Array, shares: Array) -> None:
        """Multiply each component's entry in `shares` [step, column] by its state's in `posteriors` [step, width]."""

    def moments(self, x: Array, weights: Array, centres: Array, out: Array) -> None:
        """Add the moments of `x` [step, feature], weighted by `weights` [step, column], to `out` [moment, column].

        With d = x − centres, where `centres` is [feature, column], the first row of `out` gets Σ w. Then comes a row of
        Σ w · d for each feature, and a row of Σ w · d² for each feature. If `out` has more rows, they get
        Σ w · d_i · d_j for each j < i, ordered by i and then by j.
        """

    def look_up(self, symbols: Array, table: Array, out: Array) -> None:
        """Set each row of `out` [step, width] to the row of `table` [symbol, width] for that step's int32 symbol."""

    def tally(self, symbols: Array, weights: Array, table: Array) -> None:
        """Add each row of `weights` [step, width] to the row of `table` [symbol, width] for that step's symbol."""
