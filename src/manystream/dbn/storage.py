"""What a model file holds."""

import math
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from manystream.dbn.frame import Frame
from manystream.dbn.layers import Layer
from manystream.kernels.glyphs import FEATURES, MAX_SIDE
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.runtime.patterns import lazy_pattern

MODEL = "dbn"
CHECKPOINT = "dbn-checkpoint"
VERSIONS = {MODEL: 2, CHECKPOINT: 2}
TABLE = "dbn-table"  # a `DBNClassifier` of rows that are no images
TABLE_VERSIONS = {TABLE: 1}
_VERSION_WITHOUT_NON_CHARACTERS = 1
_SQUARE_CHARACTER = lazy_pattern("[\u3040-\u9fff\uac00-\ud7a3]")  # Chinese, Japanese or Korean

_MAX_DISTORTION = 5
_PRIVATE_KEYS = ("paths", "reading")  # with which a model of release 1 says where its images were


def _read_layer(file: ModelFile, index: int, unit: str, inputs: int) -> Layer:
    layer = Layer(
        unit,
        inputs,
        values=file.arrays[f"{index}.values"],
        bias=file.arrays[f"{index}.bias"],
        scales=file.arrays.get(f"{index}.scales"),
        kept=file.arrays.get(f"{index}.kept"),
    )
    layer.check()
    return layer


def read_layers(file: ModelFile) -> list[Layer]:
    """Return a file's layers. Each is checked, but not how they fit together."""
    return [_read_layer(file, index, unit, inputs) for index, (unit, inputs) in enumerate(file.header["layers"])]


def layers_as_file(layers: list[Layer]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the part of a header and the arrays that `read_layers` reads."""
    arrays: dict[str, np.ndarray] = {}
    for index, layer in enumerate(layers):
        arrays |= {f"{index}.{name}": array for name, array in layer.arrays.items()}
    return {"layers": [[layer.unit, layer.inputs] for layer in layers]}, arrays


def layers_connect(layers: list[Layer], inputs: int, outputs: int) -> bool:
    """Return whether the layers lead from so many inputs to so many outputs, with a softmax only at the end."""
    for below, above in pairwise(layers):
        if below.outputs != above.inputs or below.unit == "softmax":
            return False
    return layers[0].inputs == inputs and layers[-1].outputs == outputs and layers[-1].unit == "softmax"


def _is_valid_frame(frame: Frame) -> bool:
    y, x = frame.centre
    return (
        all(isinstance(side, int) for side in frame.shape)
        and all(1 <= length <= MAX_SIDE for length in (*frame.shape, frame.box))
        and all(0 <= length <= MAX_SIDE for length in (y, x, frame.stroke))
    )


@dataclass
class StoredModel:
    """A recogniser's data. In a checkpoint, `layers` are only those whose pre-training is over."""

    labels: list[str]
    frame: Frame
    features: str  # "pixels" or "directions"
    layers: list[Layer]
    training: dict[str, Any] = field(default_factory=dict)  # the distortion, and the images' checksum
    summary: dict[str, Any] = field(default_factory=dict)  # figures for `manystream info`
    knows_non_characters: bool = False  # whether the last layer has one more output, for what is no character

    @property
    def outputs(self) -> int:
        """The number of outputs of the last layer."""
        return len(self.labels) + self.knows_non_characters

    @property
    def has_square_characters(self) -> bool:
        """Whether most labels are of a script such as Chinese, whose characters fill squares and have gaps inside."""
        return 2 * sum(1 for label in self.labels if _SQUARE_CHARACTER.fullmatch(label)) > len(self.labels)

    @property
    def inputs(self) -> int:
        """The number of inputs of the first layer."""
        return FEATURES if self.features == "directions" else math.prod(self.frame.shape)

    def as_file(self, kind: str = MODEL) -> ModelFile:
        """Return the model ready to save. No path of the user's is passed on in it."""
        header = {
            "labels": self.labels,
            "frame": asdict(self.frame),
            "features": self.features,
            "training": {key: value for key, value in self.training.items() if key not in _PRIVATE_KEYS},
            "summary": self.summary,
        }
        layer_header, arrays = layers_as_file(self.layers)
        version = VERSIONS[kind] if self.knows_non_characters else _VERSION_WITHOUT_NON_CHARACTERS
        return ModelFile(kind, version, header | layer_header, arrays)

    @classmethod
    def from_file(cls, file: ModelFile) -> "StoredModel":
        """Return the contents of a model file or a checkpoint. Each layer is checked, but not how they fit together."""
        header = file.header
        layers = read_layers(file)
        frame_fields = header["frame"] | {"centre": tuple(header["frame"]["centre"])}
        frame = Frame(**frame_fields)
        model = cls(header["labels"], frame, header["features"], layers, header["training"], header["summary"])
        model.knows_non_characters = file.version > _VERSION_WITHOUT_NON_CHARACTERS
        return model

    @classmethod
    def load(cls, path: FilePath) -> "StoredModel":
        """Read a finished model, and check all of it."""
        with translate_read_errors(path):
            file = ModelFile.load(path, VERSIONS | TABLE_VERSIONS)
            if file.kind == TABLE:
                raise InputError(f"{path}: classifies rows of a table, not images; open it with DBNClassifier.load")
            if file.kind == CHECKPOINT:
                raise InputError(f"{path}: is a checkpoint of an unfinished run; repeat its command to finish it")
            model = cls.from_file(file)
            model._check()
            return model

    def _check(self) -> None:
        if not (
            _is_valid_frame(self.frame)
            and 0 <= self.training["distortion"] <= _MAX_DISTORTION
            and all(isinstance(label, str) for label in self.labels)
            and layers_connect(self.layers, self.inputs, self.outputs)
        ):
            raise ValueError("its layers, frame and labels do not fit together")
