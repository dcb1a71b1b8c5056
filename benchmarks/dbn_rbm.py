"""An RBM against scikit-learn's, with equal size, batch, rate and threads, to its pseudo-likelihood."""

import time
from importlib import metadata
from typing import Any

import numpy as np
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

from manystream import dbn

from common import parser, save
from dbn_data import Mnist, arrays

CASES = [(100, 0.1, 5, 1), (100, 0.1, 5, 2), (10, 0.02, 2, 1)]  # batch, rate, the peer's epochs, threads

pixels = arrays(Mnist(parser(__doc__).parse_args().data).train)[0].reshape(-1, 784) > 127
train, held_out = pixels[:30_000], np.tile(pixels[-10_000:], (5, 1)).astype(np.float32)


def measured(machine: Any, dtype: type) -> tuple[float, float]:
    """Seconds, and the pseudo-likelihood by scikit-learn's code, which flips the same pixels for each machine."""
    data, judge = train.astype(dtype), BernoulliRBM(random_state=0)
    started = time.perf_counter()
    machine.fit(data)
    seconds = time.perf_counter() - started
    vars(judge).update({name: value for name, value in vars(machine).items() if name.startswith(("comp", "intercept"))})
    return seconds, float(judge.score_samples(held_out).mean())


rows = []
for batch, rate, epochs, threads in CASES:
    shared = {"n_components": 500, "batch_size": batch, "learning_rate": rate, "random_state": 0}
    for dtype in (np.float64, np.float32):
        with threadpool_limits(threads):
            peer_seconds, to_reach = measured(BernoulliRBM(n_iter=epochs, **shared), dtype)
        row = {"batch": batch, "threads": threads, "data": dtype.__name__, "peer's seconds": peer_seconds}
        row["peer's pseudo-likelihood"] = to_reach
        for precision in ("fp32", None):
            ours = dbn.RBM(n_iter=0, device="cpu", threads=threads, precision=precision, **shared)
            ours.partial_fit(train[:batch])  # compiles the kernels
            reached = -np.inf
            while reached < to_reach:
                seconds, reached = measured(ours.set_params(n_iter=ours.n_iter + 1), dtype)
            row["speed-up in fp32" if precision else "speed-up"] = peer_seconds / seconds
        rows.append(row | {"ours": reached, "epochs": f"{ours.n_iter} for {epochs}"})
save("dbn_rbm", rows, scikit_learn=metadata.version("scikit-learn"))
