"""What a model file holds."""

import math
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

from manystream.dbn.frame import Frame
from manystream.dbn.layers import Layer
from manystream.kernels.glyphs import FEATURES, MAX_SIDE
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors

MODEL, CHECKPOINT = "dbn", "dbn-checkpoint"
VERSIONS = {MODEL: 1, CHECKPOINT: 1}


@dataclass
class StoredModel:
    """In a checkpoint, `layers` are only those whose pre-training is over."""

    labels: list[str]
    frame: Frame
    features: str
    layers: list[Layer]
    training: dict[str, Any] = field(default_factory=dict)  # the distortion, and the images' checksum
    summary: dict[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> int:
        return FEATURES if self.features == "directions" else math.prod(self.frame.shape)

    def as_file(self, kind: str = MODEL) -> ModelFile:
        """A model of release 1 says where its images were. That is not passed on."""
        header = vars(self) | {"frame": asdict(self.frame), "layers": [[own.unit, own.inputs] for own in self.layers]}
        header["training"] = {name: value for name, value in self.training.items() if name not in ("paths", "reading")}
        arrays = {
            f"{index}.{name}": array for index, own in enumerate(self.layers) for name, array in own.arrays.items()
        }
        return ModelFile(kind, VERSIONS[kind], header, arrays)

    @classmethod
    def from_file(cls, file: ModelFile) -> "StoredModel":
        header, layers = file.header, []
        for index, (unit, inputs) in enumerate(header["layers"]):
            required, optional = (f"{index}.values", f"{index}.bias"), (f"{index}.scales", f"{index}.kept")
            layers.append(
                Layer(unit, inputs, *(file.arrays[name] for name in required), *map(file.arrays.get, optional))
            )
            layers[-1].check()
        frame = Frame(**header["frame"] | {"centre": tuple(header["frame"]["centre"])})
        return cls(header["labels"], frame, header["features"], layers, header["training"], header["summary"])

    @classmethod
    def load(cls, path: FilePath) -> "StoredModel":
        with translate_read_errors(path):
            file = ModelFile.load(path, VERSIONS)
            if file.kind == CHECKPOINT:
                raise InputError(f"{path}: is a checkpoint of an unfinished run; repeat its command to finish it")
            model = cls.from_file(file)
            model._check()
            return model

    def _check(self) -> None:
        frame, layers = self.frame, self.layers
        (y, x), lengths = frame.centre, (*frame.shape, frame.box)
        if not (
            all(isinstance(side, int) for side in frame.shape)
            and all(1 <= length <= MAX_SIDE for length in lengths)
            and all(0 <= length <= MAX_SIDE for length in (y, x, frame.stroke))
            and 0 <= self.training["distortion"] <= 5
            and all(isinstance(label, str) for label in self.labels)
            and all(len(below.bias) == above.inputs and below.unit != "softmax" for below, above in pairwise(layers))
            and (layers[0].inputs, len(layers[-1].bias), layers[-1].unit) == (self.inputs, len(self.labels), "softmax")
        ):
            raise ValueError("its layers, frame and labels do not fit together")
