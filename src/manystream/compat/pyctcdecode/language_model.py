"""A language model with pyctcdecode's weights, and the folder in which that package keeps one."""

import json
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

import numpy as np

from manystream.compat.pyctcdecode import constants
from manystream.lm import loading
from manystream.lm.base import Model, predictor_of
from manystream.lm.ngram.table import NgramPredictor
from manystream.lm.ngram_model import NgramModel
from manystream.lm.text.reading import SPELLINGS
from manystream.runtime.errors import DataError, OptionError
from manystream.runtime.files import FilePath, nonblank_lines, read_text
from manystream.runtime.outputs import write_lines

_ATTRIBUTES_FILE = "attrs.json"
_UNIGRAMS_FILE = "unigrams.txt"
_ATTRIBUTE_TYPES = {"alpha": float, "beta": float, "unk_score_offset": float, "score_boundary": bool}


def visible_files(folder: FilePath) -> set[str]:
    """Return the names in a folder, without hidden files and those like __pycache__."""
    return {name for name in os.listdir(folder) if not name.startswith((".", "__"))}


class LanguageModel:
    """A model and its weights.

    `kenlm_model` is the path of a model of any kind, a loaded one, or a `kenlm.Model`.
    """

    def __init__(
        self,
        kenlm_model: Any,
        unigrams: Collection[str] | None = None,
        alpha: float = constants.DEFAULT_ALPHA,
        beta: float = constants.DEFAULT_BETA,
        unk_score_offset: float = constants.DEFAULT_UNK_LOGP_OFFSET,
        score_boundary: bool = constants.DEFAULT_SCORE_LM_BOUNDARY,
    ) -> None:
        self._path: str | None = None
        if isinstance(kenlm_model, Model):
            self.model = kenlm_model
        else:
            self._path = os.fsdecode(getattr(kenlm_model, "path", kenlm_model))
            self.model = loading.load(self._path)
        self.unigrams = set(unigrams).intersection(self.model.words) if unigrams else set()
        self.alpha = alpha
        self.beta = beta
        self.unk_score_offset = unk_score_offset
        self.score_boundary = score_boundary

    @property
    def order(self) -> int:
        return predictor_of(self.model).reach + 1

    @property
    def serializable_attrs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _ATTRIBUTE_TYPES}

    def reset_params(self, **params: Any) -> None:
        """Set those of the weights that are given and not None."""
        for name, expected_type in _ATTRIBUTE_TYPES.items():
            value = params.get(name)
            if value is None:
                continue
            if not isinstance(value, expected_type):
                raise OptionError(f"{name} cannot be {value!r}; give a {expected_type.__name__}")
            setattr(self, name, value)

    def with_unigrams_favoured(self) -> Model:
        """Return the model with `unk_score_offset` added to each n-gram that ends in a word outside `unigrams`."""
        table = predictor_of(self.model)
        left_out = set(self.model.words) - self.unigrams - set(SPELLINGS)
        if not (self.unigrams and left_out and isinstance(table, NgramPredictor)):
            return self.model
        offsets = np.zeros(len(self.model.words) + 1, np.float32)  # the last is the start mark's
        offsets[list(map(table.vocabulary.code, left_out))] = self.unk_score_offset
        return NgramModel(table.with_word_offsets(offsets))

    def save_to_dir(self, filepath: FilePath) -> None:
        """Write the weights, the unigrams and a copy of the model into a folder that exists."""
        write_lines(Path(filepath, _ATTRIBUTES_FILE), [json.dumps(self.serializable_attrs)])
        write_lines(Path(filepath, _UNIGRAMS_FILE), sorted(self.unigrams or self.model.words))
        if self._path:
            shutil.copy2(self._path, filepath)
        else:
            self.model._as_file().save(Path(filepath, "model.bin"))

    @staticmethod
    def parse_directory_contents(filepath: FilePath) -> dict[str, str]:
        """Return the paths of the three files in a saved model's folder."""
        names = visible_files(filepath)
        model_names = names - {_ATTRIBUTES_FILE, _UNIGRAMS_FILE}
        if len(model_names) != 1 or len(names) != 3:
            raise DataError(
                f"{filepath}: holds {sorted(names)}; it needs {_ATTRIBUTES_FILE}, {_UNIGRAMS_FILE} and one model"
            )
        return {
            "json_attrs": os.path.join(filepath, _ATTRIBUTES_FILE),
            "unigrams": os.path.join(filepath, _UNIGRAMS_FILE),
            "kenlm": os.path.join(filepath, model_names.pop()),
        }

    @classmethod
    def load_from_dir(cls, filepath: FilePath, unigram_encoding: str | None = None) -> Self:
        """Load what `save_to_dir` wrote."""
        paths = cls.parse_directory_contents(filepath)
        attributes = json.loads("".join(read_text(paths["json_attrs"])))
        if attributes.keys() != _ATTRIBUTE_TYPES.keys():
            raise DataError(f"{paths['json_attrs']}: needs just the keys {', '.join(_ATTRIBUTE_TYPES)}; save it again")
        unigrams = [line.strip() for _, line in nonblank_lines(paths["unigrams"], unigram_encoding or "utf-8")]
        return cls(paths["kenlm"], unigrams, **attributes)
