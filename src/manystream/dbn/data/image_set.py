"""A set of images that has been found, and how its images are brought into a frame."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from manystream.dbn.frame import Frame
from manystream.dbn.ink import ink_of
from manystream.runtime.batches import OnError
from manystream.runtime.errors import InputError

_BATCH = 256  # pictures that are in memory at a time
_MIN_CONTRAST = 16  # of 255


def stretch_contrast(ink: np.ndarray) -> np.ndarray:
    """Return ink stretched to run from 0 to 255.

    A blank image gives zeros and no error, because a user cannot take one record out of a large file.
    """
    above_paper = ink - ink.min(initial=255)
    if above_paper.max(initial=0) < _MIN_CONTRAST:
        return np.zeros_like(above_paper)
    return (above_paper * (255 / above_paper.max())).astype(np.uint8)


def _frame_all(pictures: Iterable[Any], to_ink: Callable[[Any], np.ndarray], frame: Frame, threads: int) -> np.ndarray:
    def frame_one(picture: Any) -> np.ndarray:
        ink = to_ink(picture)
        return frame.fit(ink) if ink.any() else np.zeros(frame.shape, np.uint8)

    remaining = iter(pictures)
    batches = []
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(islice(remaining, _BATCH)):
            batches.append(np.stack(list(pool.map(frame_one, batch))))
    return np.concatenate(batches)


class ImageSet(NamedTuple):
    """Images that came as one `array`, or `pictures` that are read one by one when they are needed."""

    name: str  # for messages
    labels: list[str] | None
    array: np.ndarray | None = None  # ink, as [image, y, x]
    pictures: Callable[[], Iterable[Any]] = tuple  # starts a pass over the pictures
    to_ink: Callable[[Any], np.ndarray] = ink_of  # reads one of them

    def count_images(self) -> int:
        """Return the number of images, which may take a pass over the pictures."""
        return sum(1 for _ in self.pictures()) if self.array is None else len(self.array)

    def require_labels(self) -> list[str]:
        """Return the labels, or raise `InputError` if the set has none."""
        if self.labels is None:
            raise InputError(f"{self.name}: has no labels; give them after the images, or put each class in a folder")
        return self.labels

    def framed(self, frame: Frame, threads: int) -> np.ndarray:
        """Return all the images in this frame, as bytes of [image, y, x]."""
        if self.array is None:
            return _frame_all(self.pictures(), self.to_ink, frame, threads)
        if frame.as_given and self.array.shape[1:] == frame.shape:
            return self.array
        return _frame_all(self.array, stretch_contrast, frame, threads)

    def framed_where_readable(self, frame: Frame, threads: int, on_error: OnError) -> tuple[np.ndarray, np.ndarray]:
        """Return the framed images without the bad pictures, and whether each image of the set is among them.

        `on_error` is given each bad picture's error, in order. If it is None, the first error is raised.
        """
        if on_error is None or self.array is not None:
            framed = self.framed(frame, threads)
            return framed, np.ones(len(framed), bool)
        errors: dict[int, InputError] = {}

        def ink_or_blank(numbered_picture: tuple[int, Any]) -> np.ndarray:
            index, picture = numbered_picture
            try:
                return self.to_ink(picture)
            except InputError as error:
                errors[index] = error
                return np.zeros((1, 1), np.uint8)

        framed = _frame_all(enumerate(self.pictures()), ink_or_blank, frame, threads)
        is_readable = np.ones(len(framed), bool)
        if not errors:
            return framed, is_readable
        for index in sorted(errors):
            on_error(errors[index])
            is_readable[index] = False
        if not is_readable.any():
            raise InputError(f"{self.name}: none of its pictures can be read; mend those named above")
        return framed[is_readable], is_readable
