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

MODEL = "dbn"
CHECKPOINT = "dbn-checkpoint"
VERSIONS = {MODEL: 1, CHECKPOINT: 1}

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
            "layers": [[layer.unit, layer.inputs] for layer in self.layers],
            "training": {key: value for key, value in self.training.items() if key not in _PRIVATE_KEYS},
            "summary": self.summary,
        }
        arrays: dict[str, np.ndarray] = {}
        for index, layer in enumerate(self.layers):
            arrays |= {f"{index}.{name}": array for name, array in layer.arrays.items()}
        return ModelFile(kind, VERSIONS[kind], header, arrays)

    @classmethod
    def from_file(cls, file: ModelFile) -> "StoredModel":
        """Return the contents of a model file or a checkpoint. Each layer is checked, but not how they fit together."""
        header = file.header
        layers = [_read_layer(file, index, unit, inputs) for index, (unit, inputs) in enumerate(header["layers"])]
        frame_fields = header["frame"] | {"centre": tuple(header["frame"]["centre"])}
        frame = Frame(**frame_fields)
        return cls(header["labels"], frame, header["features"], layers, header["training"], header["summary"])

    @classmethod
    def load(cls, path: FilePath) -> "StoredModel":
        """Read a finished model, and check all of it."""
        with translate_read_errors(path):
            file = ModelFile.load(path, VERSIONS)
            if file.kind == CHECKPOINT:
                raise InputError(f"{path}: is a checkpoint of an unfinished run; repeat its command to finish it")
            model = cls.from_file(file)
            model._check()
            return model

    def _layers_connect(self) -> bool:
        """Return whether the layers lead from the inputs to the labels, with a softmax only at the end."""
        for below, above in pairwise(self.layers):
            if below.outputs != above.inputs or below.unit == "softmax":
                return False
        top = self.layers[-1]
        return self.layers[0].inputs == self.inputs and top.outputs == len(self.labels) and top.unit == "softmax"

    def _check(self) -> None:
        if not (
            _is_valid_frame(self.frame)
            and 0 <= self.training["distortion"] <= _MAX_DISTORTION
            and all(isinstance(label, str) for label in self.labels)
            and self._layers_connect()
        ):
            raise ValueError("its layers, frame and labels do not fit together")
