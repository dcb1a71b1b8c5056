"""The splitter's policies on two CPU threads, one of which is slower because it computes each product several times."""

import atexit
import os
import random
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from manystream.runtime.machine import HOME_VARIABLE
from manystream.runtime.splitting import Curve, Splitter, Worker

from common import parser, save, timed

PIECES = 330  # in a batch; each is a product of [ROWS, SIDE] and [SIDE, SIDE]
ROWS = 24
SIDE = 512
LEARNING_ROUNDS = 12
ROUNDS = 50
POLICIES = {  # the policy, and whether workers take over each other's unfinished pieces
    "`proportional`": ("proportional", False),
    "`curve`": ("curve", False),
    "`search`": ("search", False),
    "default": (None, True),
}
NEVER = np.inf
CASES = {"steady": NEVER, "the batch in which it halves": PIECES // 3, "12 batches later": 0}  # `halving_after`
Runs = Mapping[Any, Callable[[], Any]]

left, right = (np.random.default_rng(0).standard_normal((rows, SIDE), np.float32) for rows in (ROWS * PIECES, SIDE))
out = np.zeros_like(left)


class Pair:
    """Two workers. Worker 1 is `slowdown` times slower, and worker 0's speed halves after `halving_after` pieces."""

    def __init__(self, slowdown: int) -> None:
        self.slowdown = slowdown
        self.halving_after = NEVER

    def work(self, worker: int, pieces: range) -> None:
        for piece in pieces:
            if worker == 0:
                self.halving_after -= 1
                repeats = 2 if self.halving_after < 0 else 1
            else:
                repeats = self.slowdown
            for _ in range(repeats):
                np.matmul(left[piece * ROWS :][:ROWS], right, out=out[piece * ROWS :][:ROWS])

    def cut_at(self, cut: int) -> None:
        """Do a batch with a fixed split, in which worker 0 has the pieces before `cut`."""
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.work, 1, range(cut, PIECES))
            self.work(0, range(cut))


def time_in_turns(pair: Pair, runs: Runs, halving_after: float, rounds: int) -> dict[Any, np.ndarray]:
    """Return each run's seconds in each round."""
    times: dict[Any, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name in random.sample(list(runs), len(runs)):  # a run is slower after one in which a core has idled
            pair.halving_after = halving_after
            times[name].append(timed(runs[name])[0])
    return {name: np.array(seconds) for name, seconds in times.items()}


def best_cut(pair: Pair, halving_after: float) -> int:
    """Return the fastest fixed split, from a coarse sweep and a fine one around its best."""
    best = PIECES // 2
    for reach, step, rounds in ((PIECES // 2, 15, 1), (14, 2, 5)):
        cuts = range(max(0, best - reach), min(PIECES, best + reach) + 1, step)
        times = time_in_turns(pair, {cut: partial(pair.cut_at, cut) for cut in cuts}, halving_after, rounds)
        best = min(times, key=lambda cut: np.median(times[cut]))
    return best


def race(slowdown: int, case: str, halving_after: float) -> dict[str, Any]:
    """Return the time of an even split and of each policy, as a multiple of the best fixed split's."""
    pair = Pair(slowdown)
    workers = [Worker(name, name, Curve(0, 1e-3)) for name in ("first", "second")]
    splitters = {}
    for name, (policy, takes_over) in POLICIES.items():
        splitter = Splitter(f"{slowdown} {case} {name}", workers, policy, takes_over)
        splitters[name] = partial(splitter.run, [1] * PIECES, pair.work)
    all_runs: Runs = {
        "best": partial(pair.cut_at, best_cut(pair, halving_after)),
        "even": partial(pair.cut_at, PIECES // 2),
        **splitters,
    }
    time_in_turns(pair, splitters, NEVER, LEARNING_ROUNDS)
    if halving_after in (0, NEVER):
        time_in_turns(pair, splitters, halving_after, LEARNING_ROUNDS)
        times = time_in_turns(pair, all_runs, halving_after, ROUNDS)
    else:  # each time the halving comes as a surprise, after batches at full speed
        rounds = []
        for _ in range(ROUNDS // 2):
            time_in_turns(pair, splitters, NEVER, 2)
            rounds.append(time_in_turns(pair, all_runs, halving_after, 1))
        times = {name: np.concatenate([round_times[name] for round_times in rounds]) for name in all_runs}
    best = times.pop("best")
    ratios = {name: np.median(seconds / best) for name, seconds in times.items()}
    return {"speeds": f"{slowdown}:1, {case}", "best by sweep, ms": 1000 * np.median(best)} | ratios


def main() -> None:
    parser(__doc__).parse_args()
    home = tempfile.TemporaryDirectory()
    atexit.register(home.cleanup)
    os.environ[HOME_VARIABLE] = home.name  # so that nothing is known at the start
    with threadpool_limits(1):
        save("split_policies", [race(slowdown, *case) for slowdown in (2, 10) for case in CASES.items()])


if __name__ == "__main__":
    main()
