"""Train from files, and choose what the user left open."""

import math
import time
import warnings
from dataclasses import dataclass
from typing import Any, Unpack

from manystream.hmm import notices
from manystream.hmm.base import BaseHMM
from manystream.hmm.checks import observations
from manystream.hmm.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from manystream.hmm.files import Observations, Paths, listed, read_files
from manystream.hmm.gaussian import GaussianHMM
from manystream.hmm.mixture import GMMHMM
from manystream.hmm.monitor import ConvergenceMonitor
from manystream.hmm.options import TRAINING, TrainOptions
from manystream.hmm.selection import bounded_bic, resolution
from manystream.runtime.devices import pick_device
from manystream.runtime.errors import OptionError
from manystream.runtime.families import HMM
from manystream.runtime.files import FilePath
from manystream.runtime.options import checked_against, flag
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress

_STATES_TRIED, _PATIENCE = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20), 2
_SUITED = {"components": ["mixture"], "covariance": ["gaussian", "mixture"], "variance_floor": ["gaussian", "mixture"]}


@dataclass(frozen=True)
class TrainingResult:
    model: BaseHMM
    log_likelihood: float
    bic: float
    iterations: int
    converged: bool
    seconds: float


class _Shown(ConvergenceMonitor):
    def __init__(self, model: BaseHMM, progress: Progress) -> None:
        super().__init__(model.tol, model.n_iter, False)
        self._states, self._progress = model.n_components, progress

    def report(self, log_prob: float) -> None:
        super().report(log_prob)
        self._progress.update(self.iter / self.n_iter, f"{self._states} states, log-likelihood {log_prob:,.2f}")


def _model(emission: str, states: int, steps: int, options: dict[str, Any]) -> BaseHMM:
    prior = 1 + options.get("prior", 0.01)
    shared = {"startprob_prior": prior, "transmat_prior": prior, "topology": options.get("topology", "ergodic")}
    shared |= {"n_iter": options.get("max_iterations", 200), "tol": options.get("tolerance", 1e-6) * steps}
    shared |= {"n_init": options.get("restarts", 3) if states > 1 else 1, "random_state": options.get("seed", 0)}
    shared |= {"device": options.get("device", "auto"), "threads": options.get("threads")}
    if emission == "categorical":
        return CategoricalHMM(states, emissionprob_prior=prior, **shared)
    if emission in ("poisson", "multinomial"):
        return (PoissonHMM if emission == "poisson" else MultinomialHMM)(states, **shared)
    # hmmlearn's min_covar and covars_prior are in the data's units. The floor is not.
    shared |= {"covariance_type": options.get("covariance", "diag"), "min_covar": 0.0}
    shared["variance_floor"] = options.get("variance_floor", 1e-6)
    if emission == "mixture":
        return GMMHMM(states, options.get("components", 2), **shared)
    return GaussianHMM(states, covars_prior=0.0, **shared)


def _fitted(data: Observations, emission: str, states: int, options: dict[str, Any], progress: Progress) -> BaseHMM:
    model = _model(emission, states, len(data.X), options)
    model.monitor_ = _Shown(model, progress)
    with notices.muted():  # they speak of hmmlearn's arguments
        return model.fit(data.X, data.lengths)


def _best(data: Observations, emission: str, options: dict[str, Any], progress: Progress) -> BaseHMM:
    """Add states until the BIC has stopped falling."""
    tried: list[tuple[float, BaseHMM]] = []
    steps = resolution(data.X)
    for states in _STATES_TRIED:
        with warnings.catch_warnings(action="ignore"):  # they would advise fewer states, which the BIC decides
            model = _fitted(data, emission, states, options, progress)
        bic = bounded_bic(model, data.X, data.lengths, steps)
        tried.append((bic, model))
        progress.say(f"{states} state{'s' * (states > 1)}: BIC {bic:,.1f} after {model.monitor_.iter} iterations")
        best = min(tried, key=lambda candidate: candidate[0])
        if all(candidate is not best for candidate in tried[-_PATIENCE:]):
            break
    return best[1]


def train(
    data: Paths, path: FilePath | None = None, *, verbose: bool = False, **options: Unpack[TrainOptions]
) -> TrainingResult:
    """Fit a model to CSV or NumPy files, and save it as `path`."""
    started, given = time.monotonic(), checked_against(TRAINING, options)
    if given.get("device") == "cuda":
        pick_device("cuda")
    check_outputs([path], [*listed(data), given.get("lengths")], HMM)
    emission = given.get("emission") or ("mixture" if "components" in given else None)
    read = read_files(data, given | ({"as_text": emission == "categorical"} if emission else {}), None)
    emission = emission or ("categorical" if read.symbols else "gaussian")
    for name, suited in _SUITED.items():
        if name in given and emission not in suited:
            raise OptionError(f"{flag(name)} does not apply to {emission} emissions; leave it out")
    with Progress(verbose) as progress, read._naming_lines():
        _model(emission, 1, 1, given)._prepared(observations(read.X, read.lengths)[0])
        if emission in ("gaussian", "mixture"):
            read = read._without_constants()
        features = ", ".join(read.columns[:8] + ["…"] * (len(read.columns) > 8)) if read.columns else read.X.shape[1]
        progress.say(f"sequences: {len(read.lengths):,}; steps: {len(read.X):,}; features: {features}; {emission}")
        if "states" in given:
            model = _fitted(read, emission, given["states"], given, progress)
        else:
            model = _best(read, emission, given, progress)
    shown, model.monitor_ = model.monitor_, ConvergenceMonitor(model.tol, model.n_iter, False)
    model.monitor_.history, model.monitor_.iter = shown.history, shown.iter
    model.__dict__.update({name: own for name, own in (("columns_", read.columns), ("symbols_", read.symbols)) if own})
    if path is not None:
        model.save(path)
    score, converged = model.score(read.X, read.lengths), shown._gain < shown.tol
    bic = math.log(len(read.X)) * model._free_parameters() - 2 * score
    return TrainingResult(model, score, bic, shown.iter, converged, time.monotonic() - started)
