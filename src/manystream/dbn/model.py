"""A trained recogniser."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple, Unpack

import numpy as np

from manystream.dbn.data.sets import ImageSet, read_set
from manystream.dbn.decoder import Decoder, DeviceDecoder
from manystream.dbn.evaluation import Evaluation
from manystream.dbn.frame import Frame
from manystream.dbn.ink import ink_of
from manystream.dbn.layers import widened
from manystream.dbn.lines import split
from manystream.dbn.options import READING, ReadOptions
from manystream.dbn.storage import StoredModel
from manystream.kernels import glyphs
from manystream.kernels.devices import open_device
from manystream.kernels.glyphs.cpu import directions
from manystream.kernels.native.memory import empty
from manystream.kernels.native.team import parallel
from manystream.runtime.batches import OnError
from manystream.runtime.devices import pick_device, pick_threads
from manystream.runtime.errors import DataError, InputError, require_range
from manystream.runtime.files import FilePath
from manystream.runtime.options import checked_against

_AT_A_TIME = 1024
_SQUARE_SCRIPTS = re.compile("[\u3040-\u9fff\uac00-\ud7a3]")


class Candidate(NamedTuple):
    label: str
    probability: float


class Recognizer:
    """On the CPU, threads may share one, and it can be pickled.

    An image is a path, an open file, a Pillow image or an array. A set of images is what `train` takes.
    """

    def __init__(self, stored: StoredModel, threads: int | None = None, decoder: Any = None) -> None:
        self._stored, self._threads, self._decoder = stored, pick_threads(threads), decoder or Decoder(stored.layers)
        self._windows = glyphs.blur_windows(stored.frame.shape) if stored.features == "directions" else None

    @property
    def labels(self) -> list[str]:
        return list(self._stored.labels)

    def save(self, path: FilePath) -> None:
        self._stored.as_file().save(path)

    def export_onnx(self, path: FilePath) -> None:
        """The graph takes `normalize`d images, and gives their probabilities."""
        from manystream.dbn.onnx_graph import export

        export(self._stored, path)

    def normalize(self, image: Any) -> np.ndarray:
        """Cropped, scaled and centred as the training images were: bytes, with 0 for the paper."""
        return self._stored.frame.place(ink_of(image))

    def _inputs(self, framed: np.ndarray) -> np.ndarray:
        pixels = framed.reshape(len(framed), -1) * np.float32(1 / 255)
        if self._windows is None:
            return pixels
        features = empty((len(framed), glyphs.FEATURES))
        with parallel(self._threads if len(framed) > 64 else 1):
            directions(widened(pixels), self._stored.frame.shape, self._windows, features)
        return features

    def _blocks(self, framed: np.ndarray) -> Iterable[np.ndarray]:
        for at in range(0, len(framed), _AT_A_TIME):
            yield self._decoder.many(self._inputs(framed[at : at + _AT_A_TIME]), self._threads)

    def _candidates(self, framed: np.ndarray, top: int) -> list[Candidate]:
        require_range("--top", top, 1, 10**9)
        chances = self._decoder.one(self._inputs(framed[None])[0])
        best = np.argsort(-chances, kind="stable")[:top].tolist()
        return [Candidate(self._stored.labels[index], float(chances[index])) for index in best]

    def recognize(self, image: Any, top: int = 3) -> list[Candidate]:
        """The likeliest labels of one character, best first."""
        return self._candidates(self.normalize(image), top)

    def recognize_line(self, image: Any, top: int = 3) -> list[list[Candidate]]:
        """The same for each of a row of characters that do not touch, from left to right."""
        ink, labels = ink_of(image), self._stored.labels
        square = 2 * sum(bool(_SQUARE_SCRIPTS.fullmatch(label)) for label in labels) > len(labels)
        return [
            self._candidates(self._stored.frame.place(ink[:, left:right]), top) for left, right in split(ink, square)
        ]

    def _read(self, images: Any, labels: Any, options: Any) -> ImageSet:
        return read_set(images, labels, "test", checked_against(READING, options), self._stored.frame)

    def _framed(self, images: Any, options: Any) -> np.ndarray:
        return self._read(images, None, options).framed(self._stored.frame, self._threads)

    def predict_proba(self, images: Any, **options: Unpack[ReadOptions]) -> np.ndarray:
        """[image, label], for a set of images."""
        return np.concatenate(list(self._blocks(self._framed(images, options))))

    def predict(self, images: Any, **options: Unpack[ReadOptions]) -> list[str]:
        blocks = self._blocks(self._framed(images, options))
        return [self._stored.labels[index] for block in blocks for index in block.argmax(axis=1).tolist()]

    def evaluate(
        self, images: Any, labels: Any = None, *, on_error: OnError = None, **options: Unpack[ReadOptions]
    ) -> Evaluation:
        """A label that the model lacks counts as an error, with a warning.

        With `on_error`, a picture that cannot be read is left out, and that function is given its error.
        """
        found = self._read(images, labels, options)
        targets = label_numbers(self._stored.labels, found.labelled(), found.name)
        framed, is_read = framed_where_readable(found, self._stored.frame, self._threads, on_error)
        return self._evaluation(framed, targets[is_read])

    def _evaluation(self, framed: np.ndarray, targets: np.ndarray) -> Evaluation:
        return Evaluation.of(self._stored, framed, targets, self._blocks(framed))


def framed_where_readable(
    found: ImageSet, frame: Frame, threads: int, on_error: OnError
) -> tuple[np.ndarray, np.ndarray]:
    """Return the framed images without the bad pictures, and for each of the set's images whether it is among them."""
    errors: dict[int, InputError] = {}

    def to_ink(numbered: tuple[int, Any]) -> np.ndarray:
        number, picture = numbered
        try:
            return found.to_ink(picture)
        except InputError as error:
            if on_error is None:
                raise
            errors[number] = error
            return np.zeros((1, 1), np.uint8)

    framed = found._replace(pictures=lambda: enumerate(found.pictures()), to_ink=to_ink).framed(frame, threads)
    is_read = np.ones(len(framed), bool)
    if on_error is None or not errors:
        return framed, is_read
    for number in sorted(errors):
        on_error(errors[number])
        is_read[number] = False
    if not is_read.any():
        raise InputError(f"{found.name}: none of its pictures can be read; mend those named above")
    return framed[is_read], is_read


def label_numbers(known: list[str], labels: list[str], name: str) -> np.ndarray:
    """−1 for a label that is not known. An accent is the same however it is encoded, as macOS's folders need."""
    numbers = {unicodedata.normalize("NFC", label): number for number, label in enumerate(known)}
    numbers |= {label: number for number, label in enumerate(known)}
    targets = np.array([numbers.get(label, numbers.get(unicodedata.normalize("NFC", label), -1)) for label in labels])
    if targets.max() < 0:
        raise DataError(
            f"{name}: its labels, such as {labels[0]!r}, are none of the model's, such as {known[0]!r}; use those"
        )
    if missing := int((targets < 0).sum()):
        example = labels[targets.argmin()]
        warnings.warn(
            f"{name}: {missing:,} images have a label that the model lacks, such as {example!r}", stacklevel=3
        )
    return targets


def load(path: FilePath, *, device: str = "auto", threads: int | None = None) -> Recognizer:
    """The device is the CPU unless it is "cuda"."""
    on_gpu = device != "auto" and pick_device(device) == "cuda"
    stored = StoredModel.load(path)
    return Recognizer(stored, threads, DeviceDecoder(open_device("cuda", 1), stored.layers) if on_gpu else None)
