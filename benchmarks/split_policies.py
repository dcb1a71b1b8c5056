"""The splitter's policies on two CPU threads, one of which is slower because it computes each product several times."""

import os
import random
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from manystream.runtime.machine import HOME_VARIABLE
from manystream.runtime.splitting import Curve, Splitter, Worker

from common import parser, save, timed

PIECES, ROWS, SIDE, LEARNING, ROUNDS = 330, 24, 512, 12, 50
WAYS = {f"`{name}`": (name, False) for name in ("proportional", "curve", "search")} | {"default": (None, True)}
left, right = (np.random.default_rng(0).standard_normal((rows, SIDE), np.float32) for rows in (ROWS * PIECES, SIDE))
out = np.zeros_like(left)


class Pair:
    """Worker 0's speed halves once it has done `halving_after` pieces."""

    def __init__(self, slower: int) -> None:
        self.slower, self.halving_after = slower, np.inf

    def work(self, worker: int, pieces: range) -> None:
        for piece in pieces:
            self.halving_after -= not worker
            for _ in range(self.slower if worker else 2 if self.halving_after < 0 else 1):
                np.matmul(left[piece * ROWS :][:ROWS], right, out=out[piece * ROWS :][:ROWS])

    def cut_at(self, cut: int) -> None:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.work, 1, range(cut, PIECES))
            self.work(0, range(cut))


def in_turns(pair: Pair, runs: dict[Any, Callable[[], Any]], halving_after: float, rounds: int) -> dict[Any, Any]:
    times: dict[Any, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name in random.sample(list(runs), len(runs)):  # a run is slower after one in which a core has idled
            pair.halving_after = halving_after
            times[name].append(timed(runs[name])[0])
    return {name: np.array(own) for name, own in times.items()}


def best_cut(pair: Pair, halving_after: float) -> int:
    """A coarse sweep, and a fine one around its best."""
    best = PIECES // 2
    for reach, step, rounds in ((PIECES // 2, 15, 1), (14, 2, 5)):
        cuts = range(max(0, best - reach), min(PIECES, best + reach) + 1, step)
        times = in_turns(pair, {cut: partial(pair.cut_at, cut) for cut in cuts}, halving_after, rounds)
        best = min(times, key=lambda cut: np.median(times[cut]))
    return best


def race(slower: int, case: str, halving_after: float) -> dict[str, Any]:
    pair, runs = Pair(slower), {}
    workers = [Worker(name, name, Curve(0, 1e-3)) for name in ("first", "second")]
    for name, way in WAYS.items():
        runs[name] = partial(Splitter(f"{slower} {case} {name}", workers, *way).run, [1] * PIECES, pair.work)
    fixed = {"best": partial(pair.cut_at, best_cut(pair, halving_after)), "even": partial(pair.cut_at, PIECES // 2)}
    in_turns(pair, runs, np.inf, LEARNING)
    if halving_after in (0, np.inf):
        in_turns(pair, runs, halving_after, LEARNING)
        times = in_turns(pair, fixed | runs, halving_after, ROUNDS)
    else:  # each time it comes as a surprise, after batches at full speed
        rounds = [
            (in_turns(pair, runs, np.inf, 2), in_turns(pair, fixed | runs, halving_after, 1))[1]
            for _ in range(ROUNDS // 2)
        ]
        times = {name: np.concatenate([own[name] for own in rounds]) for name in rounds[0]}
    best = times.pop("best")
    ratios = {name: np.median(own / best) for name, own in times.items()}
    return {"speeds": f"{slower}:1, {case}", "best by sweep, ms": 1000 * np.median(best)} | ratios


parser(__doc__).parse_args()
os.environ[HOME_VARIABLE] = (home := tempfile.TemporaryDirectory()).name  # so that nothing is known at the start
cases = {"steady": np.inf, "the batch in which it halves": PIECES // 3, "12 batches later": 0}
with threadpool_limits(1):
    save("split_policies", [race(slower, *case) for slower in (2, 10) for case in cases.items()])
