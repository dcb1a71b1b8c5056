"""Two passes of vectors for each step. A variable that cannot move one way has a far number added to its g."""

from manystream.kernels import DOUBLE_LANES, Array, Doubles, Floats, Int64s
from manystream.kernels.native.doubles import filled, if_greater, load_widened
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import (
    Vector,
    inlined,
    lane_max,
    load,
    maximum,
    not_inlined,
    part_range,
    pointer_to,
    store,
)
from manystream.kernels.smo import FAR, FLATTEST


@inlined
def _place_of_best(best: Vector, places: Vector) -> int:
    return int(lane_max(if_greater(best * 0.0 + lane_max(best), best, places * 0.0, places)))


@not_inlined
def _solve_one(q: int, matrix: Floats, beta: Doubles, tolerance: float, most: int, room: Doubles) -> int:
    g, low, high = pointer_to(beta, q), pointer_to(beta, 2 * q), pointer_to(beta, 3 * q)
    places, diagonal, no_rise, no_fall = room, pointer_to(room, q), pointer_to(room, 2 * q), pointer_to(room, 3 * q)
    for t in range(q):
        places[t], diagonal[t] = t, matrix[t * q + t]
        no_rise[t], no_fall[t] = FAR * (beta[t] >= high[t]), FAR * (beta[t] <= low[t])
    step, taken, row, other = 0.0, 0, matrix, matrix
    while True:
        best, lowest, chosen = filled(g, -FAR), filled(g, -FAR), filled(g, 0.0)
        for at in range(0, q, DOUBLE_LANES):
            own = load(g, at) - step * (load_widened(row, at) - load_widened(other, at))
            store(g, at, own)
            rising = own - load(no_rise, at)
            chosen, best = if_greater(rising, best, load(places, at), chosen), maximum(rising, best)
            lowest = maximum(0.0 - own - load(no_fall, at), lowest)
        top = lane_max(best)
        if taken >= most or not top + lane_max(lowest) >= tolerance:
            return taken
        i = _place_of_best(best, chosen)
        row, best, chosen = pointer_to(matrix, i * q), filled(g, 0.0), filled(g, 0.0)
        for at in range(0, q, DOUBLE_LANES):
            gap = maximum(0.0, top - load(g, at) - load(no_fall, at))
            gain = gap * gap / maximum(FLATTEST, diagonal[i] + load(diagonal, at) - 2.0 * load_widened(row, at))
            chosen, best = if_greater(gain, best, load(places, at), chosen), maximum(gain, best)
        j = _place_of_best(best, chosen)
        up, down, other = high[i] - beta[i], beta[j] - low[j], pointer_to(matrix, j * q)
        step = min((top - g[j]) / max(FLATTEST, diagonal[i] + diagonal[j] - 2.0 * row[j]), up, down)
        beta[i] = high[i] if step == up else beta[i] + step
        beta[j] = low[j] if step == down else beta[j] - step
        for t in (i, j):
            no_rise[t], no_fall[t] = FAR * (beta[t] >= high[t]), FAR * (beta[t] <= low[t])
        taken += 1


@Kernel
def _solve(
    part: int, parts: int, count: int, q: int, matrices: Floats, states: Doubles, tolerances: Doubles, steps: Int64s,
    room: Doubles,
) -> None:  # fmt: skip
    first, last = part_range(count, part, parts)
    for p in range(first, last):
        steps[p] = _solve_one(
            q, pointer_to(matrices, p * q * q), pointer_to(states, 4 * p * q), tolerances[p], steps[p], room
        )


def solve(matrices: Array, states: Array, tolerances: Array, steps: Array) -> None:
    count, q = len(states), states.shape[2]
    _solve.for_dtype_of(matrices).configured(pieces=count)(
        count, q, matrices, states, tolerances, steps, Scratch(8 * q)
    )
