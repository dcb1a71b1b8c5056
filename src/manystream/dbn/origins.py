"""Where a model's training images are, so that `compress` can find them again.

A model is made to be passed on, so it holds only their checksum. The paths are noted in the user's cache folder.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from manystream.dbn.data.sets import is_path
from manystream.dbn.options import READING
from manystream.runtime import machine
from manystream.runtime.errors import OutputError
from manystream.runtime.files import FilePath
from manystream.runtime.options import validate_options

_TOPIC = "dbn-images"


class Origin(NamedTuple):
    """The files that a model was trained on."""

    paths: dict[str, Path]  # under "images", and perhaps "labels", "valid" and "valid_labels"
    reading: dict[str, Any]  # the options with which they were read


def remember(checksum: int, sources: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    """Note the paths of the data that has this checksum. Do nothing if some of it came from memory or from a pipe."""
    used = {name: source for name, source in sources.items() if source is not None}
    if not all(is_path(source) and source != "-" for source in used.values()):
        return
    paths = {name: os.path.realpath(path) for name, path in used.items()}
    reading = {name: options[name] for name in READING if name in options}
    with suppress(OutputError):  # `compress` will ask for the images
        machine.store(_TOPIC, {str(checksum): {"paths": paths, "reading": reading}})


def find(training: Mapping[str, Any], model_path: FilePath | None) -> Origin | None:
    """Return the files that a model was trained on, if they still exist. `training` is the model's record of its run.

    A model of release 1 holds their paths itself, relative to its folder.
    """
    folder = Path(model_path or "").resolve().parent
    with suppress(LookupError, TypeError, ValueError, AttributeError, OSError):  # a damaged note counts as none
        note = training if "paths" in training else machine.load(_TOPIC)[str(training["checksum"])]
        paths = {name: folder / path for name, path in note["paths"].items()}
        if "images" in paths and all(path.is_file() or path.is_dir() for path in paths.values()):
            return Origin(paths, validate_options(READING, note["reading"]))
    return None
