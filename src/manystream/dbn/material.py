"""The framed images that a model learns from and is checked on."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from manystream.dbn.data.sets import ImageSet, read_set
from manystream.dbn.model import label_numbers
from manystream.dbn.options import MAX_UNITS
from manystream.dbn.steps import Examples
from manystream.dbn.storage import StoredModel
from manystream.kernels.devices import Device
from manystream.runtime.errors import DataError, OptionError

_MOST_HELD_OUT = 5000


def classes_of(found: ImageSet) -> list[str]:
    """Numbers in their order, and then words."""
    labels = found.labelled()
    classes = sorted(set(labels), key=lambda own: (0, len(own), own) if own.isdecimal() else (1, 0, own))
    if len(classes) < 2:
        raise DataError(f"{found.name}: every image has the label {classes[0]!r}; give at least two classes")
    if len(classes) > MAX_UNITS:
        raise DataError(f"{found.name}: {len(classes):,} classes, over the limit of {MAX_UNITS:,}; check the labels")
    return classes


def held_out(targets: np.ndarray) -> np.ndarray:
    """A twelfth, up to 5,000, whatever the seed. Each class keeps an example."""
    order = np.random.default_rng(0).permutation(len(targets))
    spare = np.delete(order, np.unique(targets[order], return_index=True)[1])
    chosen = np.zeros(len(targets), bool)
    chosen[spare[::-1][: min(_MOST_HELD_OUT, len(targets) // 12)]] = True
    return chosen


class Material(NamedTuple):
    images: np.ndarray
    targets: np.ndarray
    valid_images: np.ndarray
    valid_targets: np.ndarray
    checksum: int  # of the labelled images, before any were held out

    @classmethod
    def of(
        cls,
        model: StoredModel,
        found: ImageSet,
        valid: Any,
        valid_labels: Any,
        options: Mapping[str, Any],
        threads: int,
    ) -> "Material":
        def numbered(own: ImageSet) -> tuple[np.ndarray, np.ndarray]:
            targets = label_numbers(model.labels, own.labelled(), own.name)
            images = own.framed(model.frame, threads)
            return (images[targets >= 0], targets[targets >= 0]) if targets.min() < 0 else (images, targets)

        if valid is None and valid_labels is not None:
            raise OptionError("--valid-labels needs --valid; give the validation images too")
        checked = None if valid is None else numbered(read_set(valid, valid_labels, "test", options, model.frame))
        images, targets = numbered(found)
        checksum = zlib.crc32(targets.astype(np.int32).data, zlib.crc32(np.ascontiguousarray(images).data))
        if checked:
            return cls(images, targets, *checked, checksum)
        if (out := held_out(targets)).any():
            return cls(images[~out], targets[~out], images[out], targets[out], checksum)
        return cls(images, targets, images, targets, checksum)

    def on_device(self, device: Device, model: StoredModel, distortion: float) -> tuple[Examples, Examples]:
        how = model.frame.shape, model.features == "directions", distortion
        return Examples.of(device, *self[:2], *how), Examples.of(device, *self[2:4], *how)
