"""Baum-Welch, Viterbi and variational Bayes against hmmlearn's two implementations, from the same parameters."""

import statistics
import time
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np
from hmmlearn import hmm as peer
from hmmlearn import vhmm as peer_vhmm
from threadpoolctl import threadpool_limits

from manystream import hmm

from common import gpu_name, gpu_parser, save, timed

ROUNDS = 3
CASES = [  # sequences, steps, states, features, covariance, topology
    (2000, 100, 16, 13, "diag", "ergodic"),
    (2000, 100, 16, 1, "diag", "ergodic"),
    (2000, 100, 16, 13, "full", "ergodic"),
    (2000, 100, 16, 13, "diag", "left to right"),
    (1, 1_000_000, 4, 1, "diag", "ergodic"),
    (1, 1_000_000, 4, 13, "diag", "ergodic"),
]
VARIATIONAL_SEQUENCES, VARIATIONAL_STEPS, VARIATIONAL_STATES = 1000, 100, 16


def model_of(module: Any, seed: int, states: int, features: int, covariance: str, topology: str, **more: Any) -> Any:
    """Seed 0 makes the data. Training starts from another, whose means are off by half a deviation."""
    model, random = (
        module.GaussianHMM(states, covariance, init_params="", tol=-np.inf, **more),
        np.random.default_rng(0),
    )
    model.means_ = random.normal(0, 1 if features > 1 else states / 2, (states, features))
    model.means_ += np.random.default_rng(seed).normal(0, 0.5, model.means_.shape) * seed
    model.covars_ = np.ones((states, features)) if covariance == "diag" else np.array([np.eye(features)] * states)
    stay, moves, model.startprob_ = 0.5 if seed else 0.85, random.dirichlet(np.ones(states), states), np.eye(states)[0]
    if topology == "ergodic":
        model.startprob_ = np.full(states, 1 / states)
    else:
        moves = np.eye(states)[np.minimum(np.arange(states) + 1, states - 1)]
    model.transmat_ = stay * np.eye(states) + (1 - stay) * moves
    return model


def race(sequences: int, steps: int, *shape: Any, rounds: int, **ours: dict[str, Any]) -> dict[str, Any]:
    source, lengths = model_of(hmm, 0, *shape), [steps] * sequences
    x = np.concatenate([source.sample(steps, seed)[0] for seed in range(sequences)])
    makers = {way: partial(model_of, peer, 1, *shape, implementation=way) for way in ("log", "scaling")}
    makers |= {name: partial(model_of, hmm, 1, *shape, **options) for name, options in ours.items()}
    first = next(iter(ours))
    for name in ours:  # compiles the kernels
        makers[name](n_iter=1).fit(x, lengths).decode(x, lengths)
    fits, decodes, models, paths = {name: [] for name in makers}, {name: [] for name in makers}, {}, {}
    for again in range(rounds):
        for name, make in makers.items():
            if name != "log" or not again:  # the slower by far
                seconds, models[name] = timed(partial(make().fit, x, lengths))
                fits[name].append(seconds)
                seconds, (_, paths[name]) = timed(partial(models[name].decode, x, lengths))
                decodes[name].append(seconds)
    fit, decode = ({name: statistics.median(own) for name, own in times.items()} for times in (fits, decodes))
    found, wanted = models[first], models["log"]
    row = {"data": "{:,} × {:,}; {} states, {} features, {}, {}".format(sequences, steps, *shape)}
    row |= {f"`{way}` seconds": fit[way] for way in ("log", "scaling")} | {"our seconds": fit[first]}
    row |= {f"Baum-Welch, {name}": min(fit["log"], fit["scaling"]) / fit[name] for name in ours}
    row["Viterbi"] = min(decode["log"], decode["scaling"]) / decode[first]
    row["log-likelihood gap"] = abs(found.monitor_.history[-1] / wanted.monitor_.history[-1] - 1)
    row["parameter gap"] = max(
        float(np.abs(getattr(found, name) - getattr(wanted, name)).max()) for name in ("transmat_", "means_", "covars_")
    )
    return row | {"other states": int((paths[first] != paths["log"]).sum())}


def variational_model(module: Any, emission: str, **arguments: Any) -> Any:
    """`emission` is "categorical" or a type of covariance."""
    if emission == "categorical":
        return module.VariationalCategoricalHMM(VARIATIONAL_STATES, tol=-np.inf, **arguments)
    return module.VariationalGaussianHMM(VARIATIONAL_STATES, emission, tol=-np.inf, **arguments)


def variational_race(emission: str) -> dict[str, Any]:
    """Time ten iterations from the same priors and posteriors, in CPU seconds on one thread."""
    source, lengths = (
        model_of(hmm, 0, VARIATIONAL_STATES, 13, "diag", "ergodic"),
        [VARIATIONAL_STEPS] * VARIATIONAL_SEQUENCES,
    )
    x = np.concatenate([source.sample(steps, seed)[0] for seed, steps in enumerate(lengths)])
    if emission == "categorical":
        x = (x[:, :5] > 0) @ 2 ** np.arange(5)[:, None]
    start = variational_model(hmm.vhmm, emission, n_iter=1, random_state=0).fit(x, lengths)  # compiles the kernels
    models = {way: variational_model(peer_vhmm, emission, implementation=way) for way in ("log", "scaling")}
    models["ours"] = variational_model(hmm.vhmm, emission, threads=1, device="cpu")
    names, seconds = [name for name in vars(start) if name.endswith(("_prior_", "_posterior_"))], {}
    for way, model in models.items():
        vars(model).update({name: getattr(start, name) for name in names})
        model.set_params(init_params="", n_iter=10).monitor_.n_iter = 10
        started = time.process_time()
        model.fit(x, lengths)
        seconds[way] = time.process_time() - started
    shape = "32 symbols" if emission == "categorical" else f"13 features, {emission}"
    row = {"data": f"{len(lengths):,} × {VARIATIONAL_STEPS}; {VARIATIONAL_STATES} states, {shape}"}
    row |= {f"`{way}` seconds": seconds[way] for way in ("log", "scaling")} | {"our seconds": seconds["ours"]}
    row["speed-up"] = min(seconds["log"], seconds["scaling"]) / seconds["ours"]
    row["lower bound gap"] = abs(models["ours"].monitor_.history[-1] / models["log"].monitor_.history[-1] - 1)
    return row


parser = gpu_parser(__doc__)
parser.add_argument("--variational", action="store_true", help="measure only the variational models")
flags = parser.parse_args()
with threadpool_limits(1):
    versions = {"hmmlearn": metadata.version("hmmlearn")}
    if flags.gpu:
        row = race(2000, 100, 64, 13, "diag", "ergodic", rounds=1, GPU={"device": "cuda"})
        save("hmm_gpu", [row], gpu_name(), **versions)
    else:
        save("hmm_variational", [variational_race(own) for own in ("categorical", "diag", "full")], **versions)
    if not flags.gpu and not flags.variational:
        ways = {"1 thread": {"threads": 1, "device": "cpu"}, "2 threads": {"threads": 2, "device": "cpu"}}
        save("hmm_training", [race(*case, rounds=ROUNDS, **ways) for case in CASES], **versions)
