"""A trained recogniser."""

from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import numpy as np

from manystream.dbn.data.image_set import ImageSet
from manystream.dbn.data.labels import label_numbers
from manystream.dbn.data.sets import read_set
from manystream.dbn.decoder import Decoder, DeviceDecoder
from manystream.dbn.evaluation import Evaluation
from manystream.dbn.ink import ink_of
from manystream.dbn.layers import pad_to_lanes
from manystream.dbn.options import READING, ReadOptions
from manystream.dbn.pages.text import Candidate, Reading
from manystream.dbn.storage import StoredModel
from manystream.kernels import glyphs
from manystream.kernels.devices import open_device
from manystream.kernels.glyphs.cpu import directions
from manystream.kernels.native.memory import empty
from manystream.kernels.native.team import parallel
from manystream.runtime.batches import OnError
from manystream.runtime.devices import pick_device, pick_threads
from manystream.runtime.errors import require_range
from manystream.runtime.files import FilePath
from manystream.runtime.options import validate_options

_BATCH = 1024  # images that go through the network at a time
_MAX_IMAGES_FOR_ONE_THREAD = 64
_TINY = np.float32(1e-37)


class Recognizer:
    """Recognises handwritten characters. On the CPU, threads may share one, and it can be pickled.

    An image is a path, an open file, a Pillow image or an array. A set of images is what `train` takes.
    """

    def __init__(
        self, stored: StoredModel, threads: int | None = None, decoder: Decoder | DeviceDecoder | None = None
    ) -> None:
        self._stored = stored
        self._threads = pick_threads(threads)
        self._decoder = decoder or Decoder(stored.layers)
        self._windows = glyphs.blur_windows(stored.frame.shape) if stored.features == "directions" else None

    @property
    def labels(self) -> list[str]:
        """The classes, in the order of the columns of `predict_proba`."""
        return list(self._stored.labels)

    def save(self, path: FilePath) -> None:
        """Write the model to a file that `load` reads."""
        self._stored.as_file().save(path)

    def export_onnx(self, path: FilePath) -> None:
        """Write the model as an ONNX graph, which takes images from `normalize` and gives their probabilities."""
        from manystream.dbn.onnx_graph import export

        export(self._stored, path)

    def normalize(self, image: Any) -> np.ndarray:
        """Return an image cropped, scaled and centred as the training images were, as bytes with 0 for the paper."""
        return self._stored.frame.fit(ink_of(image))

    def recognize(self, image: Any, top: int = 3) -> list[Candidate]:
        """Return the `top` likeliest labels of a picture that is known to hold one character, best first."""
        return self._candidates(self.normalize(image), top)

    def read(self, image: Any, top: int = 3, *, line: bool = False) -> Reading:
        """Return the text in a picture of a character, a row or a page, with `top` candidates for each character.

        With `line`, all the writing is taken for one row.
        """
        from manystream.dbn.pages.reader import PageReader

        require_range("--top", top, 1, 10**9)
        return PageReader(self._stored, self._joint_probabilities, self._threads).read(image, top, line)

    def predict_proba(self, images: Any, **options: Unpack[ReadOptions]) -> np.ndarray:
        """Return the probabilities for a set of images, as [image, label]."""
        return np.concatenate(list(self._probabilities(self._read_framed(images, options))))

    def predict(self, images: Any, **options: Unpack[ReadOptions]) -> list[str]:
        """Return the likeliest label of each of a set of images."""
        labels = self._stored.labels
        batches = self._probabilities(self._read_framed(images, options))
        return [labels[index] for batch in batches for index in batch.argmax(axis=1).tolist()]

    def evaluate(
        self, images: Any, labels: Any = None, *, on_error: OnError = None, **options: Unpack[ReadOptions]
    ) -> Evaluation:
        """Score the model on a labelled set of images. A label that the model lacks is an error, and gives a warning.

        With `on_error`, a picture that cannot be read is left out, and that function is given its error.
        """
        image_set = self._read(images, labels, options)
        targets = label_numbers(self._stored.labels, image_set.require_labels(), image_set.name)
        framed, is_readable = image_set.framed_where_readable(self._stored.frame, self._threads, on_error)
        return self._evaluate_framed(framed, targets[is_readable])

    def _read(self, images: Any, labels: Any, options: Mapping[str, Any]) -> ImageSet:
        return read_set(images, labels, "test", validate_options(READING, options), self._stored.frame)

    def _read_framed(self, images: Any, options: Mapping[str, Any]) -> np.ndarray:
        return self._read(images, None, options).framed(self._stored.frame, self._threads)

    def _network_inputs(self, framed: np.ndarray) -> np.ndarray:
        """Return the pixels or the gradient features of framed images, as [image, input]."""
        pixels = framed.reshape(len(framed), -1) * np.float32(1 / 255)
        if self._windows is None:
            return pixels
        features = empty((len(framed), glyphs.FEATURES))
        with parallel(self._threads if len(framed) > _MAX_IMAGES_FOR_ONE_THREAD else 1):
            directions(pad_to_lanes(pixels), self._stored.frame.shape, self._windows, features)
        return features

    def _outputs(self, framed: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the network's outputs for framed images, a batch of [image, output] at a time."""
        for start in range(0, len(framed), _BATCH):
            yield self._decoder.decode_many(self._network_inputs(framed[start : start + _BATCH]), self._threads)

    def _joint_probabilities(self, framed: np.ndarray) -> np.ndarray:
        """Return the probability that each framed image is a character and has each label, as [image, label]."""
        no_images = np.zeros((0, self._stored.outputs), np.float32)
        return np.concatenate([no_images, *self._outputs(framed)])[:, : len(self._stored.labels)]

    def _given_a_character(self, outputs: np.ndarray) -> np.ndarray:
        """Return the probabilities of the labels, for images that are known to be characters."""
        if not self._stored.knows_non_characters:
            return outputs
        joint = outputs[..., :-1] + _TINY
        return joint / joint.sum(axis=-1, keepdims=True)

    def _probabilities(self, framed: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the probabilities of framed characters, a batch of [image, label] at a time."""
        return map(self._given_a_character, self._outputs(framed))

    def _candidates(self, framed: np.ndarray, top: int) -> list[Candidate]:
        require_range("--top", top, 1, 10**9)
        probabilities = self._given_a_character(self._decoder.decode_one(self._network_inputs(framed[None])[0]))
        best = np.argsort(-probabilities, kind="stable")[:top].tolist()
        return [Candidate(self._stored.labels[index], float(probabilities[index])) for index in best]

    def _evaluate_framed(self, framed: np.ndarray, targets: np.ndarray) -> Evaluation:
        return Evaluation.of(self._stored, framed, targets, self._probabilities(framed))


def load(path: FilePath, *, device: str = "auto", threads: int | None = None) -> Recognizer:
    """Read a model file. The model runs on the CPU unless `device` is "cuda"."""
    on_gpu = device != "auto" and pick_device(device) == "cuda"
    stored = StoredModel.load(path)
    decoder = DeviceDecoder(open_device("cuda", 1), stored.layers) if on_gpu else None
    return Recognizer(stored, threads, decoder)
