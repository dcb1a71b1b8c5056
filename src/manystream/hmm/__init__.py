"""Hidden Markov models, with hmmlearn's classes. The names here are public, and the other modules are not."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from manystream.runtime.exports import on_first_use

if TYPE_CHECKING:
    from manystream.hmm import base, vhmm
    from manystream.hmm.base import BaseHMM
    from manystream.hmm.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
    from manystream.hmm.files import Observations, read
    from manystream.hmm.gaussian import GaussianHMM
    from manystream.hmm.loading import load
    from manystream.hmm.mixture import GMMHMM
    from manystream.hmm.monitor import ConvergenceMonitor
    from manystream.hmm.options import TrainOptions
    from manystream.hmm.training import TrainingResult, train

__all__ = [
    "GMMHMM",
    "BaseHMM",
    "CategoricalHMM",
    "ConvergenceMonitor",
    "GaussianHMM",
    "MultinomialHMM",
    "Observations",
    "PoissonHMM",
    "TrainOptions",
    "TrainingResult",
    "base",
    "load",
    "read",
    "train",
    "vhmm",
]
_exported = on_first_use(
    __name__,
    base="BaseHMM",
    discrete="CategoricalHMM MultinomialHMM PoissonHMM",
    files="Observations read",
    gaussian="GaussianHMM",
    loading="load",
    mixture="GMMHMM",
    monitor="ConvergenceMonitor",
    options="TrainOptions",
    training="TrainingResult train",
)


def __getattr__(name: str) -> Any:
    return import_module(f"{__name__}.{name}") if name in ("base", "vhmm") else _exported(name)
