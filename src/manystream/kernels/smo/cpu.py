"""SMO on a CPU. A step makes two passes over the variables: one updates g and picks i, and the other picks j.

The passes have no branches. A variable that cannot rise, or cannot fall, gets a huge penalty on its g instead.
"""

from manystream.kernels import DOUBLE_LANES, Array, Doubles, Floats, Int64s
from manystream.kernels.native.compiler import inlined, not_inlined
from manystream.kernels.native.doubles import filled, if_greater, load_widened
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import Vector, lane_max, load, maximum, part_range, pointer_to, store
from manystream.kernels.smo import GRADIENT, HIGH, HUGE, LOW, MIN_CURVATURE


@inlined
def _index_of_best(best: Vector, indices: Vector) -> int:
    """Return the entry of `indices` in the lane where `best` is largest."""
    largest = best * 0.0 + lane_max(best)
    return int(lane_max(if_greater(largest, best, indices * 0.0, indices)))


@inlined
def _penalty(is_at_bound: bool) -> float:
    return HUGE if is_at_bound else 0.0


@not_inlined
def _solve_one(q: int, matrix: Floats, state: Doubles, tolerance: float, max_steps: int, scratch: Doubles) -> int:
    """Optimise one problem, and return the number of steps taken."""
    beta = state
    g = pointer_to(state, GRADIENT * q)
    low = pointer_to(state, LOW * q)
    high = pointer_to(state, HIGH * q)
    indices = scratch  # 0, 1, 2 ... as floats, to be carried in vectors
    diagonal = pointer_to(scratch, q)
    rise_penalty = pointer_to(scratch, 2 * q)
    fall_penalty = pointer_to(scratch, 3 * q)
    for t in range(q):
        indices[t] = t
        diagonal[t] = matrix[t * q + t]
        rise_penalty[t] = _penalty(beta[t] >= high[t])
        fall_penalty[t] = _penalty(beta[t] <= low[t])

    taken = 0
    step = 0.0
    row_i = row_j = matrix
    while True:
        # Apply the last step to g. Find the largest g that can rise, and the largest −g that can fall.
        best = filled(g, -HUGE)
        best_falling = filled(g, -HUGE)
        best_indices = filled(g, 0.0)
        for t in range(0, q, DOUBLE_LANES):
            new_g = load(g, t) - step * (load_widened(row_i, t) - load_widened(row_j, t))
            store(g, t, new_g)
            rising = new_g - load(rise_penalty, t)
            best_indices = if_greater(rising, best, load(indices, t), best_indices)
            best = maximum(rising, best)
            best_falling = maximum(0.0 - new_g - load(fall_penalty, t), best_falling)
        g_i = lane_max(best)
        violation = g_i + lane_max(best_falling)
        if taken >= max_steps or not violation >= tolerance:  # written so that NaN stops it too
            return taken
        i = _index_of_best(best, best_indices)
        row_i = pointer_to(matrix, i * q)

        # Find the partner j with the largest gain.
        best = filled(g, 0.0)
        best_indices = filled(g, 0.0)
        for t in range(0, q, DOUBLE_LANES):
            gap = maximum(0.0, g_i - load(g, t) - load(fall_penalty, t))
            gain = gap * gap / maximum(MIN_CURVATURE, diagonal[i] + load(diagonal, t) - 2.0 * load_widened(row_i, t))
            best_indices = if_greater(gain, best, load(indices, t), best_indices)
            best = maximum(gain, best)
        j = _index_of_best(best, best_indices)
        row_j = pointer_to(matrix, j * q)

        # Take the step. A variable that reaches its bound is set to it exactly.
        max_rise = high[i] - beta[i]
        max_fall = beta[j] - low[j]
        curvature = max(MIN_CURVATURE, diagonal[i] + diagonal[j] - 2.0 * row_i[j])
        step = min((g_i - g[j]) / curvature, max_rise, max_fall)
        beta[i] = high[i] if step == max_rise else beta[i] + step
        beta[j] = low[j] if step == max_fall else beta[j] - step
        for t in (i, j):
            rise_penalty[t] = _penalty(beta[t] >= high[t])
            fall_penalty[t] = _penalty(beta[t] <= low[t])
        taken += 1


@Kernel
def _solve(
    part: int,
    parts: int,
    count: int,
    q: int,
    matrices: Floats,
    states: Doubles,
    tolerances: Doubles,
    steps: Int64s,
    scratch: Doubles,
) -> None:
    first, last = part_range(count, part, parts)
    for problem in range(first, last):
        matrix = pointer_to(matrices, problem * q * q)
        state = pointer_to(states, problem * 4 * q)
        steps[problem] = _solve_one(q, matrix, state, tolerances[problem], steps[problem], scratch)


IN_DOUBLES_TOO = (_solve,)


def solve(matrices: Array, states: Array, tolerances: Array, steps: Array) -> None:
    count, _, q = states.shape
    scratch = Scratch(8 * q)  # four arrays of float64, counted in float32
    _solve.for_dtype_of(matrices).configured(pieces=count)(count, q, matrices, states, tolerances, steps, scratch)
