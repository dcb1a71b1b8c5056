"""An RBM against scikit-learn's, with equal size, batch, rate and threads, to its pseudo-likelihood."""

from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

from manystream import dbn

from common import parser, save, timed
from dbn_data import Mnist, read_images


class Case(NamedTuple):
    batch: int
    learning_rate: float
    peer_epochs: int
    threads: int


CASES = [Case(100, 0.1, 5, 1), Case(100, 0.1, 5, 2), Case(10, 0.02, 2, 1)]


def fit_and_score(machine: Any, data: np.ndarray, held_out: np.ndarray) -> tuple[float, float]:
    """Return the seconds that a machine takes to fit, and its pseudo-likelihood.

    Every machine is scored by scikit-learn's code, which flips the same pixels for each.
    """
    seconds, _ = timed(lambda: machine.fit(data))
    scorer = BernoulliRBM(random_state=0)
    parameters = {name: value for name, value in vars(machine).items() if name.startswith(("comp", "intercept"))}
    vars(scorer).update(parameters)
    return seconds, float(scorer.score_samples(held_out).mean())


def race(case: Case, dtype: type, train: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    """Train the peer, and then ours for one more epoch at a time until it is as good."""
    shared: dict[str, Any] = {
        "n_components": 500,
        "batch_size": case.batch,
        "learning_rate": case.learning_rate,
        "random_state": 0,
    }
    with threadpool_limits(case.threads):
        peer = BernoulliRBM(n_iter=case.peer_epochs, **shared)
        peer_seconds, target = fit_and_score(peer, train.astype(dtype), held_out)
    row = {
        "batch": case.batch,
        "threads": case.threads,
        "data": dtype.__name__,
        "peer's seconds": peer_seconds,
        "peer's pseudo-likelihood": target,
    }
    for column, precision in (("speed-up in fp32", "fp32"), ("speed-up", None)):
        ours = dbn.RBM(n_iter=0, device="cpu", threads=case.threads, precision=precision, **shared)
        ours.partial_fit(train[: case.batch])  # compiles the kernels
        reached = -np.inf
        while reached < target:
            ours.set_params(n_iter=ours.n_iter + 1)
            seconds, reached = fit_and_score(ours, train.astype(dtype), held_out)
        row[column] = peer_seconds / seconds
    return row | {"ours": reached, "epochs": f"{ours.n_iter} for {case.peer_epochs}"}


def main() -> None:
    images, _ = read_images(Mnist(parser(__doc__).parse_args().data).train)
    pixels = images.reshape(-1, 784) > 127
    train = pixels[:30_000]
    held_out = np.tile(pixels[-10_000:], (5, 1)).astype(np.float32)
    rows = [race(case, dtype, train, held_out) for case in CASES for dtype in (np.float64, np.float32)]
    save("dbn_rbm", rows, scikit_learn=metadata.version("scikit-learn"))


if __name__ == "__main__":
    main()
