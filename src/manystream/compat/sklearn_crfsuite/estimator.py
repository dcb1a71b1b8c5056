import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import IO, Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from manystream.compat.pycrfsuite import Tagger, Trainer
from manystream.compat.pycrfsuite.items import converted
from manystream.compat.pycrfsuite.tagger import ParsedDump
from manystream.compat.sklearn_crfsuite.metrics import flat_accuracy_score
from manystream.compat.sklearn_crfsuite.trainer import LinePerIterationTrainer
from manystream.crf.model import CRFModel
from manystream.runtime import families
from manystream.runtime.errors import DataError
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import check_writable, creating

_NOT_FOR_THE_TRAINER = ("algorithm", "verbose", "model_filename", "keep_tempfiles", "trainer_cls")
_RENAMED = {
    "min_freq": "feature.minfreq",
    "all_possible_states": "feature.possible_states",
    "all_possible_transitions": "feature.possible_transitions",
    "pa_type": "type",
}
_MISSING: Any = object()
Tokens = Iterable[Any]


class ModelFileName(NamedTuple):
    name: FilePath | None


def _from_dump(pick: Callable[[ParsedDump], Any]) -> Any:
    def find(self: "CRF") -> Any:
        if self.tagger_ is not None and self._info is None:
            self._info = self.tagger_.info()
        return self._info and pick(self._info)

    return property(find)


class CRF(BaseEstimator):
    """sklearn-crfsuite's estimator. An argument left as None has CRFsuite's default."""

    training_log_: Any = None
    _tagger: Tagger | None = None
    _info: ParsedDump | None = None
    _temporary: IO[bytes] | None = None
    keep_tempfiles: bool
    algorithm: str | None
    verbose: bool
    model_filename: FilePath | None
    trainer_cls: type[Trainer] | None

    def __init__(
        self, algorithm: str | None = None, min_freq: float | None = None, all_possible_states: bool | None = None,
        all_possible_transitions: bool | None = None, c1: float | None = None, c2: float | None = None,
        max_iterations: int | None = None, num_memories: int | None = None, epsilon: float | None = None,
        period: int | None = None, delta: float | None = None, linesearch: str | None = None,
        max_linesearch: int | None = None, calibration_eta: float | None = None, calibration_rate: float | None = None,
        calibration_samples: int | None = None, calibration_candidates: int | None = None,
        calibration_max_trials: int | None = None, pa_type: int | None = None, c: float | None = None,
        error_sensitive: bool | None = None, averaging: bool | None = None, variance: float | None = None,
        gamma: float | None = None, verbose: bool = False, model_filename: FilePath | None = None,
        keep_tempfiles: bool = False, trainer_cls: type[Trainer] | None = None,
    ) -> None:  # fmt: skip
        self.__dict__.update((name, value) for name, value in locals().items() if name != "self")

    def fit(
        self, X: Iterable[Tokens], y: Iterable[Sequence[str]], X_dev: Iterable[Tokens] | None = None,
        y_dev: Iterable[Sequence[str]] | None = None,
    ) -> "CRF":  # fmt: skip
        """The development data is only scored, in `training_log_`."""
        if (X_dev is None) != (y_dev is None):
            raise DataError("only one of X_dev and y_dev is given; give both or neither")
        if self.model_filename is not None:
            check_writable(self.model_filename, family=families.CRF)
        params = {
            _RENAMED.get(name, name.replace("calibration_", "calibration.")): getattr(self, name)
            for name in CRF._get_param_names()
            if getattr(self, name) is not None and name not in _NOT_FOR_THE_TRAINER
        }
        trainer = (self.trainer_cls or LinePerIterationTrainer)(
            algorithm=self.algorithm, params=params, verbose=self.verbose
        )
        for group, (sequences, labels) in enumerate([(X, y), (X_dev, y_dev)][: 1 + (X_dev is not None)]):
            for xseq, yseq in zip_longest(sequences, labels, fillvalue=_MISSING):  # type: ignore[arg-type]
                if xseq is _MISSING or yseq is _MISSING:
                    raise DataError("X and y differ in length; give a list of labels for each sequence")
                trainer.append(xseq, yseq, group)
        tagger = Tagger()
        # The clones in a parallel search share `model_filename`, so each reads its model from a file of its own.
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model.crfsuite")
            trainer.train(path, holdout=-1 if X_dev is None else 1)
            tagger.open(path)
            if self.model_filename is not None:
                with open(path, "rb") as trained, creating(self.model_filename, families.CRF) as file:
                    shutil.copyfileobj(trained, file)
        self.training_log_, self._tagger, self._info, self._temporary = trainer.logparser, tagger, None, None
        return self

    def predict(self, X: Iterable[Tokens]) -> np.ndarray:
        """Return an array of lists, or a two-dimensional array if all sequences have the same length."""
        return np.array(self._model.tag_many(self._converted(X)), object)

    def predict_single(self, xseq: Tokens) -> list[str]:
        return self._model.tag(converted(xseq))  # type: ignore[arg-type]

    def predict_marginals(self, X: Iterable[Tokens]) -> np.ndarray:
        labels, found = self._model.labels, self._model.marginals_many(self._converted(X))
        return np.array([[dict(zip(labels, row, strict=True)) for row in rows.tolist()] for rows in found], object)

    def predict_marginals_single(self, xseq: Tokens) -> list[dict[str, float]]:
        return self.predict_marginals([xseq])[0].tolist()

    def score(self, X: Iterable[Tokens], y: Iterable[Sequence[str]]) -> float:
        """The share of tokens that get their label."""
        return flat_accuracy_score(y, self.predict(X))

    @property
    def tagger_(self) -> Tagger | None:
        if self._tagger is None and self.model_filename is not None:
            (tagger := Tagger()).open(self.model_filename)
            self._tagger = tagger
        return self._tagger

    @property
    def modelfile(self) -> ModelFileName:
        """Name the model's file. Without `model_filename`, a temporary one is written on first use."""
        if self.model_filename is not None or self._tagger is None:
            return ModelFileName(self.model_filename)
        if self._temporary is None:
            self._temporary = tempfile.NamedTemporaryFile(suffix=".crfsuite", delete=not self.keep_tempfiles)  # noqa: SIM115
            self._model.save(self._temporary.name, "crfsuite")
        return ModelFileName(self._temporary.name)

    @property
    def classes_(self) -> list[str] | None:
        return None if self.tagger_ is None else self.tagger_.labels()

    size_ = _from_dump(lambda dump: int(dump.header["size"]))
    num_attributes_ = _from_dump(lambda dump: len(dump.attributes))
    attributes_ = _from_dump(lambda dump: list(dump.attributes))
    state_features_ = _from_dump(lambda dump: dump.state_features)
    transition_features_ = _from_dump(lambda dump: dump.transitions)

    @property
    def _model(self) -> CRFModel:
        if self.tagger_ is None:
            raise NotFittedError("this CRF has no model; call fit, or give model_filename")
        return self.tagger_._opened

    @staticmethod
    def _converted(X: Iterable[Tokens]) -> Iterable[Any]:
        return (converted(xseq, f"X[{index}]") for index, xseq in enumerate(X))

    def __sklearn_is_fitted__(self) -> bool:
        return self._tagger is not None or self.model_filename is not None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_info": None, "_temporary": None}
