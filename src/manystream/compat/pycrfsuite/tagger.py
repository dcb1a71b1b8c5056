"""A stand-in for python-crfsuite's `Tagger`."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from manystream.compat.pycrfsuite.dump import ParsedDump, dump_of, format_dump
from manystream.compat.pycrfsuite.items import as_items, decode_label, decode_labels
from manystream.crf.data.items import Items
from manystream.crf.loading import read_foreign, read_parameters
from manystream.crf.model import CRFModel
from manystream.crf.parameters import Parameters
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import ANY_BYTES, FilePath
from manystream.runtime.outputs import creating


class NotOpenError(ValueError, RuntimeError):
    """The tagger has no model. python-crfsuite raises one or the other of these types, depending on the method."""


class Tagger:
    """Tags sequences with a model of CRFsuite or of manystream. Unlike python-crfsuite's, it can be pickled.

    It remembers the last sequence that `set` or `tag` was given, and the other methods refer to that sequence.
    """

    _model: CRFModel | None = None
    _items: Items | None = None
    _marginals: np.ndarray | None = None  # [token, label] for `_items`, computed on first use

    def open(self, name: FilePath) -> "closing[Tagger]":
        """Load a model file, and return a context that closes the tagger when it ends."""
        with open(name, "rb"):  # callers expect an OSError for a file that cannot be opened
            pass
        try:
            return self._use(read_parameters(os.fsdecode(name), ANY_BYTES)[0])
        except InputError as error:
            raise DataError(error) from None

    def open_inmemory(self, value: bytes) -> "closing[Tagger]":
        """Do what `open` does, given the bytes of a CRFsuite model."""
        try:
            return self._use(read_foreign(bytes(value), "the bytes given", ANY_BYTES)[0])
        except InputError as error:
            raise DataError(error) from None

    def close(self) -> None:
        """Forget the model and the current sequence."""
        self._model = None
        self._items = None
        self._marginals = None

    def labels(self) -> list[str]:
        """Return the model's labels."""
        return self._open_model.labels

    def set(self, xseq: Iterable[Any]) -> None:
        """Make `xseq` the current sequence."""
        _ = self._open_model  # raises if there is none
        self._items = as_items(xseq)
        self._marginals = None

    def tag(self, xseq: Iterable[Any] | None = None) -> list[str]:
        """Return the most probable labels of `xseq`, which becomes the current sequence, or of the current one."""
        if xseq is None:
            return self._open_model.tag(self._current_items)
        items = as_items(xseq)  # kept in a local, so that threads may share the tagger for this call
        self._items = items
        self._marginals = None
        return self._open_model.tag(items)

    def probability(self, yseq: Sequence[str]) -> float:
        """Return the probability that the current sequence has these labels."""
        model = self._open_model
        labels = decode_labels(yseq)
        if not self._current_items.length:
            return 0.0
        for label in labels:
            self._label_index(label)  # raises python-crfsuite's error for an unknown label
        return model.probability(self._current_items, labels)

    def marginal(self, y: str, pos: int) -> float:
        """Return the probability that the current sequence's token at `pos` has the label `y`."""
        if self._marginals is None:
            self._marginals = self._open_model.marginals(self._current_items)
        if not len(self._marginals):
            return 0.0
        if not 0 <= pos < len(self._marginals):
            raise ValueError(f"position {pos} is outside the sequence, whose length is {len(self._marginals)}")
        return self._marginals.item(pos, self._label_index(decode_label(y)))

    def info(self) -> ParsedDump:
        """Return the model's header, labels, attributes and weights."""
        return dump_of(self._open_model._parameters)

    def dump(self, filename: FilePath | None = None) -> None:
        """Write the model as text to a file, or to standard output."""
        text = format_dump(self.info())
        if filename is None:
            sys.stdout.write(text)
            return
        with creating(filename) as file:
            file.write(text.encode(errors="surrogateescape"))

    def _use(self, parameters: Parameters) -> "closing[Tagger]":
        if parameters.templates:
            raise DataError("this model has templates; open it with manystream.crf.load, or export it as crfsuite")
        self._model = CRFModel(parameters)
        self._items = None
        self._marginals = None
        return closing(self)

    @property
    def _open_model(self) -> CRFModel:
        if self._model is None:
            raise NotOpenError("the tagger has no model; call open first")
        return self._model

    @property
    def _current_items(self) -> Items:
        """The current sequence, which is empty until one is given."""
        return self._items or as_items([])

    def _label_index(self, label: str) -> int:
        labels = self._open_model._parameters.labels
        if label not in labels:
            raise RuntimeError(f"the model has no label {label!r}; choose from labels()")
        return labels.index(label)
