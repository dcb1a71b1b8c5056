"""The file of a fitted `DBNClassifier`.

One of images is an ordinary model, which `dbn.load` and the commands open too. Any other has a kind of its own. Both
have the key "classifier" in their header, with what only the estimator needs.
"""

import numbers
from typing import Any, NamedTuple

import numpy as np

from manystream.dbn import storage
from manystream.dbn.data.labels import labels_as_text
from manystream.dbn.frame import Frame
from manystream.dbn.layers import Layer
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors

_UNSAVED_PARAMETERS = ("device", "threads", "verbose", "precision")  # they belong to one run, and not to the model
_CLASS_KINDS = "biufUO"


class Fitted(NamedTuple):
    """What fitting gives. The network sees (row − offset) / spread."""

    classes: np.ndarray
    layers: list[Layer]
    offset: np.ndarray
    spread: np.ndarray
    frame: Frame | None  # if the rows are images with 0 for the paper
    feature_names: list[str] | None


def save(fitted: Fitted, parameters: dict[str, Any], path: FilePath) -> None:
    """Write a classifier with these arguments of its constructor."""
    kept = {name: value for name, value in parameters.items() if name not in _UNSAVED_PARAMETERS}
    if not isinstance(kept["random_state"], numbers.Integral):  # a generator's state is not saved
        kept["random_state"] = None
    if fitted.frame:
        labels = labels_as_text(fitted.classes, "classes_")
        file = storage.StoredModel(
            labels, fitted.frame, "pixels", fitted.layers, {"distortion": kept["distortion"]}
        ).as_file()
    else:
        file = ModelFile(storage.TABLE, storage.TABLE_VERSIONS[storage.TABLE], *storage.layers_as_file(fitted.layers))
    classes = fitted.classes.astype(str) if fitted.classes.dtype.kind not in _CLASS_KINDS else fitted.classes
    file.header["classifier"] = {
        "parameters": {name: np.asarray(value).tolist() for name, value in kept.items()},
        "classes": np.array(classes.tolist()).tolist(),
        "classes_dtype": classes.dtype.str,
        "feature_names": fitted.feature_names,
    }
    file.arrays |= {"offset": fitted.offset, "spread": fitted.spread}
    file.save(path)


def load(path: FilePath) -> tuple[Fitted, dict[str, Any]]:
    """Return what `save` was given. A damaged file raises an `InputError`."""
    file = ModelFile.load(path, storage.VERSIONS | storage.TABLE_VERSIONS)
    if "classifier" not in file.header:
        raise InputError(f"{path}: was not saved by a DBNClassifier; open it with dbn.load")
    with translate_read_errors(path):
        record = file.header["classifier"]
        frame = None if file.kind == storage.TABLE else storage.StoredModel.load(path).frame
        layers = storage.read_layers(file)
        offset, spread = file.arrays["offset"], file.arrays["spread"]
        dtype = np.dtype(record["classes_dtype"])
        if dtype.kind not in _CLASS_KINDS or dtype.itemsize > 1 << 20:
            raise ValueError("its classes have an unknown type")
        classes = np.array(record["classes"], dtype)
        is_scaling_valid = offset.shape == spread.shape == (layers[0].inputs,) and np.isfinite(offset / spread).all()
        if classes.ndim != 1 or not is_scaling_valid or not storage.layers_connect(layers, len(offset), len(classes)):
            raise ValueError("its layers, scaling and classes do not fit together")
        parameters = {
            name: tuple(value) if isinstance(value, list) else value for name, value in record["parameters"].items()
        }
        return Fitted(classes, layers, offset, spread, frame, record["feature_names"]), parameters
