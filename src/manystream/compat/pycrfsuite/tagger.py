import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from manystream.compat.pycrfsuite.items import converted, decoded_labels
from manystream.crf.data.items import Items
from manystream.crf.formats import crfsuite
from manystream.crf.loading import read_foreign, read_parameters
from manystream.crf.model import CRFModel
from manystream.crf.parameters import Parameters
from manystream.runtime.errors import DataError, InputError
from manystream.runtime.files import ANY_BYTES, FilePath
from manystream.runtime.outputs import creating


class ParsedDump(NamedTuple):
    """As in CRFsuite's dump, ids and header fields are strings, and weights have six decimals."""

    header: dict[str, str]
    labels: dict[str, str]
    attributes: dict[str, str]
    transitions: dict[tuple[str, str], float]
    state_features: dict[tuple[str, str], float]


def _weights(features: np.ndarray, sources: list[str], targets: list[str]) -> dict[tuple[str, str], float]:
    return {(sources[source], targets[target]): round(weight, 6) for _, source, target, weight in features.tolist()}


def _dump(info: ParsedDump) -> Iterator[str]:
    yield from ("FILEHEADER = {", *(f"  {name}: {value}" for name, value in info.header.items()), "}\n")
    for title, strings in (("LABELS", info.labels), ("ATTRIBUTES", info.attributes)):
        yield from (f"{title} = {{", *(f"  {number:>5}: {string}" for string, number in strings.items()), "}\n")
    for title, kind, weights in (("TRANSITIONS", 1, info.transitions), ("STATE_FEATURES", 0, info.state_features)):
        yield from (
            f"{title} = {{",
            *(f"  ({kind}) {a} --> {b}: {weight:f}" for (a, b), weight in weights.items()),
            "}\n",
        )


class NotOpenError(ValueError, RuntimeError):
    """python-crfsuite raises one or the other, depending on the method."""


class Tagger:
    """Opens CRFsuite's models and manystream's. Unlike python-crfsuite's, it pickles."""

    _model: CRFModel | None = None
    _items: Items | None = None
    _marginals: np.ndarray | None = None

    def open(self, name: FilePath) -> "closing[Tagger]":
        with open(name, "rb"):  # callers expect an OSError for a file that cannot be opened
            pass
        try:
            return self._use(read_parameters(os.fsdecode(name), ANY_BYTES)[0])
        except InputError as error:
            raise DataError(error) from None

    def open_inmemory(self, value: bytes) -> "closing[Tagger]":
        try:
            return self._use(read_foreign(bytes(value), "the bytes given", ANY_BYTES)[0])
        except InputError as error:
            raise DataError(error) from None

    def _use(self, parameters: Parameters) -> "closing[Tagger]":
        if parameters.templates:
            raise DataError("this model has templates; open it with manystream.crf.load, or export it as crfsuite")
        self._model, self._items, self._marginals = CRFModel(parameters), None, None
        return closing(self)

    def close(self) -> None:
        self._model, self._items, self._marginals = None, None, None

    @property
    def _opened(self) -> CRFModel:
        if self._model is None:
            raise NotOpenError("the tagger has no model; call open first")
        return self._model

    @property
    def _current(self) -> Any:
        """Until `set` is called, the sequence is empty."""
        return self._items or converted([])

    def _number_of(self, label: str) -> int:
        if label not in (labels := self._opened._parameters.labels):
            raise RuntimeError(f"the model has no label {label!r}; choose from labels()")
        return labels.index(label)

    def labels(self) -> list[str]:
        return self._opened.labels

    def set(self, xseq: Iterable[Any]) -> None:
        _ = self._opened
        self._items, self._marginals = converted(xseq), None

    def tag(self, xseq: Iterable[Any] | None = None) -> list[str]:
        if xseq is None:
            return self._opened.tag(self._current)
        items: Any = converted(xseq)  # kept in a local, so that threads may share the tagger for this call
        self._items, self._marginals = items, None
        return self._opened.tag(items)

    def probability(self, yseq: Sequence[str]) -> float:
        model, labels = self._opened, decoded_labels(yseq)
        if not self._current.length:
            return 0.0
        for label in labels:
            self._number_of(label)
        return model.probability(self._current, labels)

    def marginal(self, y: str, pos: int) -> float:
        if self._marginals is None:
            self._marginals = self._opened.marginals(self._current)
        if not len(self._marginals):
            return 0.0
        if not 0 <= pos < len(self._marginals):
            raise ValueError(f"position {pos} is outside the sequence of {len(self._marginals)} tokens")
        return self._marginals.item(pos, self._number_of(*decoded_labels([y])))

    def info(self) -> ParsedDump:
        parameters, labels = self._opened._parameters, self.labels()
        lexicon, states, steps = crfsuite.contents(parameters)
        fields, attributes = crfsuite.HEADER.unpack(next(crfsuite.write(parameters))), lexicon.strings()
        header = {
            name: f"0x{value:X}"
            if name.startswith("off_")
            else value.decode()
            if isinstance(value, bytes)
            else str(value)
            for name, value in zip(crfsuite.HEADER_FIELDS, fields, strict=True)
        }
        label_ids, ids = ({string: str(number) for number, string in enumerate(part)} for part in (labels, attributes))
        return ParsedDump(header, label_ids, ids, _weights(steps, labels, labels), _weights(states, attributes, labels))

    def dump(self, filename: FilePath | None = None) -> None:
        text = "".join(f"{line}\n" for line in _dump(self.info()))
        if filename is None:
            sys.stdout.write(text)
            return
        with creating(filename) as file:
            file.write(text.encode(errors="surrogateescape"))
