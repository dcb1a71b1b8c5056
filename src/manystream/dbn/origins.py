"""Where a model's training images are, so that `compress` can find them again.

A model is made to be passed on, so it holds only their checksum. The paths are noted in the user's own cache.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from manystream.dbn.options import READING
from manystream.runtime import machine
from manystream.runtime.errors import OutputError
from manystream.runtime.files import FilePath
from manystream.runtime.options import checked_against

_TOPIC = "dbn-images"


class Origin(NamedTuple):
    paths: dict[str, Path]  # of "images", and perhaps "labels", "valid" and "valid_labels"
    reading: dict[str, Any]  # the options with which they were read


def remember(checksum: int, sources: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    given = {name: source for name, source in sources.items() if source is not None}
    if all(isinstance(source, str | os.PathLike) and source != "-" for source in given.values()):
        paths = {name: os.path.realpath(path) for name, path in given.items()}
        reading = {name: options[name] for name in READING if name in options}
        with suppress(OutputError):  # `compress` will ask for the images
            machine.remember(_TOPIC, {str(checksum): {"paths": paths, "reading": reading}})


def find(training: Mapping[str, Any], model: FilePath | None) -> Origin | None:
    """Return the files that a model was trained on, if they still exist.

    A model of release 1 holds their paths itself, relative to its folder.
    """
    folder = Path(model or "").resolve().parent
    with suppress(LookupError, TypeError, ValueError, AttributeError, OSError):  # a damaged note is no note
        record = training if "paths" in training else machine.recalled(_TOPIC)[str(training["checksum"])]
        paths = {name: folder / path for name, path in record["paths"].items()}
        if "images" in paths and all(path.is_file() or path.is_dir() for path in paths.values()):
            return Origin(paths, checked_against(READING, record["reading"]))
    return None
