"""The framed images that a model is trained and validated on."""

import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from manystream.dbn.data.image_set import ImageSet
from manystream.dbn.data.labels import label_numbers
from manystream.dbn.data.sets import read_set
from manystream.dbn.options import MAX_UNITS
from manystream.dbn.steps import Examples
from manystream.dbn.storage import StoredModel
from manystream.kernels.devices import Device
from manystream.runtime.errors import DataError, OptionError

_HOLD_OUT_ONE_IN = 12
_MAX_HELD_OUT = 5000
# Examples of cut-up rows. An epoch takes only some of them, since a network would learn a small pool by heart.
_MADE_PER_IMAGE = 3
_MAX_MADE = 120_000
_MADE_PER_EPOCH = 0.6  # for each labelled image


def _label_order(label: str) -> tuple[int, int, str]:
    """Return a key that sorts numbers by their value, and puts other labels after them."""
    return (0, len(label), label) if label.isdecimal() else (1, 0, label)


def classes_of(image_set: ImageSet, known: Sequence[str] = ()) -> list[str]:
    """Return the `known` labels and then the other distinct labels of a set, in the order of the network's outputs."""
    name = image_set.name
    composed = {unicodedata.normalize("NFC", label) for label in known}
    new = {label for label in set(image_set.require_labels()) if unicodedata.normalize("NFC", label) not in composed}
    classes = [*known, *sorted(new, key=_label_order)]
    if len(classes) < 2:
        raise DataError(f"{name}: every image has the label {classes[0]!r}; give at least two classes")
    if len(classes) > MAX_UNITS:
        raise DataError(f"{name}: {len(classes):,} classes, over the limit of {MAX_UNITS:,}; check the labels")
    return classes


def _choose_held_out(targets: np.ndarray) -> np.ndarray:
    """Return whether each example is held out. The user's seed has no effect, and each class keeps one to train on."""
    order = np.random.default_rng(0).permutation(len(targets))
    _, first_of_each_class = np.unique(targets[order], return_index=True)
    candidates = np.delete(order, first_of_each_class)
    count = min(_MAX_HELD_OUT, len(targets) // _HOLD_OUT_ONE_IN)
    is_held_out = np.zeros(len(targets), bool)
    is_held_out[candidates[::-1][:count]] = True
    return is_held_out


def _images_and_targets(model: StoredModel, image_set: ImageSet, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a set's framed images and their classes, without the images whose label the model lacks."""
    targets = label_numbers(model.labels, image_set.require_labels(), image_set.name)
    images = image_set.framed(model.frame, threads)
    is_known = targets >= 0
    if is_known.all():
        return images, targets
    return images[is_known], targets[is_known]


class Dataset(NamedTuple):
    """Images as bytes of [image, y, x], and the index of each one's class."""

    images: np.ndarray
    targets: np.ndarray
    valid_images: np.ndarray
    valid_targets: np.ndarray
    checksum: int  # of the labelled images, before any were held out

    @classmethod
    def of(
        cls, model: StoredModel, image_set: ImageSet, valid: Any, valid_labels: Any, options: Mapping[str, Any],
        threads: int,
    ) -> "Dataset":  # fmt: skip
        """Bring a training set into the model's frame, and read the set `valid` or hold some images out.

        A set that is too small to spare any is validated on its training images.
        """
        validation = None
        if valid is not None:
            valid_set = read_set(valid, valid_labels, "test", options, model.frame)
            validation = _images_and_targets(model, valid_set, threads)
        elif valid_labels is not None:
            raise OptionError("--valid-labels needs --valid; give the validation images too")

        images, targets = _images_and_targets(model, image_set, threads)
        checksum = zlib.crc32(np.ascontiguousarray(images).data)
        checksum = zlib.crc32(targets.astype(np.int32).data, checksum)
        if validation is not None:
            valid_images, valid_targets = validation
            return cls(images, targets, valid_images, valid_targets, checksum)
        held_out = _choose_held_out(targets)
        if not held_out.any():
            return cls(images, targets, images, targets, checksum)
        return cls(images[~held_out], targets[~held_out], images[held_out], targets[held_out], checksum)

    def on_device(self, device: Device, model: StoredModel, distortion: float) -> tuple[Examples, Examples]:
        """Return the training examples and the validation examples, on the device.

        For a model that knows what is no character, examples of that follow the labelled images.
        """
        images, targets = self.images, self.targets
        weights = None
        if model.knows_non_characters:
            from manystream.dbn.non_characters import make_examples

            count = min(_MADE_PER_IMAGE * len(images), _MAX_MADE)
            made = make_examples(images, targets, model.frame, model.has_square_characters, len(model.labels), count)
            made_weight = min(1, _MADE_PER_EPOCH * len(images) / max(1, len(made[1])))
            weights = np.append(np.ones(len(images)), np.full(len(made[1]), made_weight))
            images, targets = np.concatenate([images, made[0]]), np.concatenate([targets, made[1]])
        shape = model.frame.shape
        directions = model.features == "directions"
        training = Examples.of(device, images, targets, shape, directions, distortion)
        validation = Examples.of(device, self.valid_images, self.valid_targets, shape, directions, distortion)
        return training._replace(weights=weights), validation
