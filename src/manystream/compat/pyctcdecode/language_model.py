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
from manystream.runtime.files import FilePath, filled_lines, read_text
from manystream.runtime.outputs import write_lines

_SETTINGS, _UNIGRAMS = "attrs.json", "unigrams.txt"
_TYPES = {"alpha": float, "beta": float, "unk_score_offset": float, "score_boundary": bool}


def visible_files(folder: FilePath) -> set[str]:
    return {name for name in os.listdir(folder) if not name.startswith((".", "__"))}


class LanguageModel:
    """`kenlm_model` is the path of a model of any kind, a loaded one, or a `kenlm.Model` of an ARPA file."""

    def __init__(
        self,
        kenlm_model: Any,
        unigrams: Collection[str] | None = None,
        alpha: float = constants.DEFAULT_ALPHA,
        beta: float = constants.DEFAULT_BETA,
        unk_score_offset: float = constants.DEFAULT_UNK_LOGP_OFFSET,
        score_boundary: bool = constants.DEFAULT_SCORE_LM_BOUNDARY,
    ) -> None:
        is_loaded = isinstance(kenlm_model, Model)
        self._path = None if is_loaded else os.fsdecode(getattr(kenlm_model, "path", kenlm_model))
        self.model: Model = kenlm_model if self._path is None else loading.load(self._path)
        self.unigrams = set(unigrams or ()).intersection(self.model.words if unigrams else ())
        self.alpha, self.beta, self.unk_score_offset, self.score_boundary = (
            alpha,
            beta,
            unk_score_offset,
            score_boundary,
        )

    @property
    def order(self) -> int:
        return predictor_of(self.model).reach + 1

    @property
    def serializable_attrs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _TYPES}

    def reset_params(self, **params: Any) -> None:
        for name, kind in _TYPES.items():
            if (value := params.get(name)) is not None:
                if not isinstance(value, kind):
                    raise OptionError(f"{name} cannot be {value!r}; give a {kind.__name__}")
                setattr(self, name, value)

    def with_unigrams_favoured(self) -> Model:
        """Return the model with `unk_score_offset` added to each n-gram that ends in a word outside `unigrams`."""
        table = predictor_of(self.model)
        left_out = set(self.model.words) - self.unigrams - set(SPELLINGS)
        if not (self.unigrams and left_out and isinstance(table, NgramPredictor)):
            return self.model
        offsets = np.zeros(len(self.model.words) + 1, np.float32)  # the last is the start mark's
        offsets[list(map(table.vocabulary.code, left_out))] = self.unk_score_offset
        trie = table.trie._replace(scores=table.trie.scores + offsets[table.trie.words])
        return NgramModel(NgramPredictor(table.vocabulary, table.tokenizer, trie))

    def save_to_dir(self, filepath: FilePath) -> None:
        write_lines(Path(filepath, _SETTINGS), [json.dumps(self.serializable_attrs)])
        write_lines(Path(filepath, _UNIGRAMS), sorted(self.unigrams or self.model.words))
        if self._path:
            shutil.copy2(self._path, filepath)
        else:
            self.model._as_file().save(Path(filepath, "model.bin"))

    @staticmethod
    def parse_directory_contents(filepath: FilePath) -> dict[str, str]:
        names = visible_files(filepath)
        if len(models := names - {_SETTINGS, _UNIGRAMS}) != 1 or len(names) != 3:
            raise DataError(f"{filepath}: holds {sorted(names)}; it needs {_SETTINGS}, {_UNIGRAMS} and one model")
        parts = {"json_attrs": _SETTINGS, "unigrams": _UNIGRAMS, "kenlm": models.pop()}
        return {part: os.path.join(filepath, name) for part, name in parts.items()}

    @classmethod
    def load_from_dir(cls, filepath: FilePath, unigram_encoding: str | None = None) -> Self:
        settings_file, unigram_file, model_file = cls.parse_directory_contents(filepath).values()
        settings = json.loads("".join(read_text(settings_file)))
        if settings.keys() != _TYPES.keys():
            raise DataError(f"{settings_file}: needs just the keys {', '.join(_TYPES)}; save it again")
        unigrams = [line.strip() for _, line in filled_lines(unigram_file, unigram_encoding or "utf-8")]
        return cls(model_file, unigrams, **settings)
