"""Train a model from files, and choose the settings that the user left open."""

import math
import time
import warnings
from dataclasses import dataclass
from typing import Any, Unpack

from manystream.hmm import checks, notices
from manystream.hmm.builtin import BaumWelchHMM
from manystream.hmm.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from manystream.hmm.files import Observations, Paths, expand_folders, read_files
from manystream.hmm.gaussian import GaussianHMM
from manystream.hmm.mixture import GMMHMM
from manystream.hmm.monitor import ConvergenceMonitor
from manystream.hmm.options import TRAINING, TrainOptions
from manystream.hmm.selection import bounded_bic, feature_resolutions
from manystream.hmm.tables import ReadSettings
from manystream.hmm.words.recordings import holds_recordings
from manystream.runtime.devices import check_device
from manystream.runtime.errors import OptionError
from manystream.runtime.families import HMM
from manystream.runtime.files import FilePath
from manystream.runtime.options import flag, validate_options
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress
from manystream.runtime.wording import counted

_STATE_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20)  # tried in turn, if the user gives none
_PATIENCE = 2  # the search ends after so many of them in a row have not lowered the BIC
_GAUSSIAN_EMISSIONS = ("gaussian", "mixture")
_EMISSIONS_BY_OPTION = {
    "components": ("mixture",),
    "covariance": _GAUSSIAN_EMISSIONS,
    "variance_floor": _GAUSSIAN_EMISSIONS,
}
_MAX_COLUMNS_SHOWN = 8


@dataclass(frozen=True)
class TrainingResult:
    """The trained model. Its log-likelihood and BIC are those of the training data, summed over any words."""

    model: Any  # an HMM, or a `WordRecognizer` if the data was recordings
    log_likelihood: float
    bic: float
    iterations: int  # of the restart that was kept
    converged: bool  # false if training stopped because the iterations ran out
    seconds: float


class _ProgressMonitor(ConvergenceMonitor):
    """A monitor that also shows each iteration on the progress line."""

    def __init__(self, model: BaumWelchHMM, progress: Progress) -> None:
        super().__init__(model.tol, model.n_iter, verbose=False)
        self._states = counted(model.n_components, "state")
        self._progress = progress

    def report(self, log_prob: float) -> None:
        super().report(log_prob)
        self._progress.update(self.iter / self.n_iter, f"{self._states}, log-likelihood {log_prob:,.2f}")

    def without_progress(self) -> ConvergenceMonitor:
        """Return a plain monitor with the same history, which a finished model can keep."""
        monitor = ConvergenceMonitor(self.tol, self.n_iter, verbose=False)
        monitor.history = self.history
        monitor.iter = self.iter
        return monitor


def _new_model(emission: str, states: int, steps: int, options: dict[str, Any]) -> BaumWelchHMM:
    """Return an untrained model for data of so many steps, with the options turned into hmmlearn's arguments."""
    prior = 1 + options.get("prior", 0.01)  # a Dirichlet prior of 1 + c adds c to each count
    arguments = {
        "startprob_prior": prior,
        "transmat_prior": prior,
        "topology": options.get("topology", "ergodic"),
        "n_iter": options.get("max_iterations", 200),
        "tol": options.get("tolerance", 1e-6) * steps,
        "n_init": options.get("restarts", 3) if states > 1 else 1,
        "random_state": options.get("seed", 0),
        "device": options.get("device", "auto"),
        "threads": options.get("threads"),
    }
    if emission == "categorical":
        return CategoricalHMM(states, emissionprob_prior=prior, **arguments)
    if emission == "poisson":
        return PoissonHMM(states, **arguments)
    if emission == "multinomial":
        return MultinomialHMM(states, **arguments)
    # hmmlearn's `min_covar` and `covars_prior` depend on the data's units, so the relative floor replaces them.
    arguments |= {
        "covariance_type": options.get("covariance", "diag"),
        "min_covar": 0.0,
        "variance_floor": options.get("variance_floor", 1e-6),
    }
    if emission == "mixture":
        return GMMHMM(states, options.get("components", 2), **arguments)
    return GaussianHMM(states, covars_prior=0.0, **arguments)


def _fit(data: Observations, emission: str, states: int, options: dict[str, Any], progress: Progress) -> BaumWelchHMM:
    model = _new_model(emission, states, len(data.X), options)
    monitor = _ProgressMonitor(model, progress)
    model.monitor_ = monitor
    with notices.muted():  # they speak of hmmlearn's arguments, which this user has not given
        model.fit(data.X, data.lengths)
    model.monitor_ = monitor.without_progress()
    return model


def _fit_with_lowest_bic(
    data: Observations, emission: str, options: dict[str, Any], progress: Progress
) -> BaumWelchHMM:
    """Train models with more and more states until the BIC has stopped falling, and return the best."""
    resolutions = feature_resolutions(data.X)
    models = []
    bics = []
    for states in _STATE_COUNTS:
        with warnings.catch_warnings(action="ignore"):  # they would advise fewer states, which the BIC decides
            model = _fit(data, emission, states, options, progress)
        bic = bounded_bic(model, data.X, data.lengths, resolutions)
        progress.say(f"{counted(states, 'state')}: BIC {bic:,.1f} after {counted(model.monitor_.iter, 'iteration')}")
        models.append(model)
        bics.append(bic)
        best = bics.index(min(bics))
        if best < len(bics) - _PATIENCE:
            break
    return models[best]


def _requested_emission(options: dict[str, Any]) -> str | None:
    """Return the kind of emission that the options ask for, or None if the data must decide."""
    if "emission" in options:
        return options["emission"]
    return "mixture" if "components" in options else None


def _check_options_apply(emission: str, options: dict[str, Any]) -> None:
    for name, emissions in _EMISSIONS_BY_OPTION.items():
        if name in options and emission not in emissions:
            raise OptionError(f"{flag(name)} does not apply to {emission} emissions; leave it out")


def _usable_observations(data: Observations, emission: str, options: dict[str, Any]) -> Observations:
    """Check that this kind of emission can have the observations, and drop the features that a Gaussian cannot use."""
    x, _ = checks.observations(data.X, data.lengths)
    _new_model(emission, states=1, steps=1, options=options)._converted_rows(x)
    if emission in _GAUSSIAN_EMISSIONS:
        return data._without_constant_features()
    return data


def _summary(data: Observations, emission: str) -> str:
    if data.columns:
        features = ", ".join(data.columns[:_MAX_COLUMNS_SHOWN])
        if len(data.columns) > _MAX_COLUMNS_SHOWN:
            features += ", …"
    else:
        features = str(data.X.shape[1])
    return f"sequences: {len(data.lengths):,}; steps: {len(data.X):,}; features: {features}; {emission}"


def _train_on_recordings(data: Paths, path: FilePath | None, options: dict[str, Any], verbose: bool) -> TrainingResult:
    from manystream.hmm.words.training import train_words

    start_time = time.monotonic()
    with Progress(verbose) as progress:
        recognizer, frames = train_words(data, path, options, progress)
    if path is not None:
        recognizer.save(path)
    models = recognizer.models.values()
    log_likelihood = sum(model.monitor_.history[-1] for model in models)
    return TrainingResult(
        model=recognizer,
        log_likelihood=log_likelihood,
        bic=math.log(frames) * sum(model._free_parameter_count() for model in models) - 2 * log_likelihood,
        iterations=max(model.monitor_.iter for model in models),
        converged=all(model.monitor_._gain < model.monitor_.tol for model in models),
        seconds=time.monotonic() - start_time,
    )


def train(
    data: Paths, path: FilePath | None = None, *, verbose: bool = False, **options: Unpack[TrainOptions]
) -> TrainingResult:
    """Fit a model to CSV or NumPy files, or one for each word to recordings, and save it as `path` if that is given."""
    start_time = time.monotonic()
    checked_options = validate_options(TRAINING, options)
    lengths_path = checked_options.get("lengths")
    check_device(checked_options.get("device", "auto"))  # before the data is read
    if holds_recordings(data):
        return _train_on_recordings(data, path, checked_options, verbose)
    for name in ("labels", "channel"):
        if name in checked_options:
            raise OptionError(f"{flag(name)} applies only to recordings; leave it out")
    check_outputs([path], [*expand_folders(data), lengths_path], HMM)

    emission = _requested_emission(checked_options)
    settings = ReadSettings.from_options(checked_options)
    if emission is not None:
        settings = settings._replace(has_symbols=emission == "categorical")
    observations = read_files(data, settings, lengths_path)
    if emission is None:
        emission = "categorical" if observations.symbols else "gaussian"
    _check_options_apply(emission, checked_options)

    with Progress(verbose) as progress, observations._translate_row_errors():
        observations = _usable_observations(observations, emission, checked_options)
        progress.say(_summary(observations, emission))
        if "states" in checked_options:
            model = _fit(observations, emission, checked_options["states"], checked_options, progress)
        else:
            model = _fit_with_lowest_bic(observations, emission, checked_options, progress)

    if observations.columns:
        model.columns_ = observations.columns
    if observations.symbols:
        model.symbols_ = observations.symbols
    if path is not None:
        model.save(path)
    log_likelihood = model.score(observations.X, observations.lengths)
    return TrainingResult(
        model=model,
        log_likelihood=log_likelihood,
        bic=math.log(len(observations.X)) * model._free_parameter_count() - 2 * log_likelihood,
        iterations=model.monitor_.iter,
        converged=model.monitor_._gain < model.monitor_.tol,
        seconds=time.monotonic() - start_time,
    )
