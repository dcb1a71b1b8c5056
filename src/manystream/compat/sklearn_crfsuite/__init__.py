"""A stand-in for sklearn-crfsuite. Import it with `from manystream.compat import sklearn_crfsuite`."""

from manystream.compat.sklearn_crfsuite import metrics, scorers, trainer, utils
from manystream.compat.sklearn_crfsuite.estimator import CRF

__all__ = ["CRF", "metrics", "scorers", "trainer", "utils"]
