"""Pictures, which need the `plots` extra."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from manystream.runtime.errors import OptionError
from manystream.runtime.files import FilePath
from manystream.runtime.outputs import replacing

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def _format(path: FilePath) -> str:
    return Path(path).suffix[1:].lower()


def check_plot(path: FilePath, flag: str = "--plot") -> None:
    if _format(path) not in _FORMATS:
        raise OptionError(f"{flag} {os.fspath(path)}: unknown picture format; end the name in .png, .svg or .pdf")
    if find_spec("matplotlib") is None:
        raise OptionError(f'{flag} needs Matplotlib; run pip install matplotlib, or pip install ".[plots]" in a clone')


def plain_lettering() -> dict[str, Any]:
    """Return the properties that draw a user's text as it is. Chinese needs a font that Matplotlib does not bring."""
    from matplotlib import font_manager

    marks = ("CJK", "WenQuanYi", "YaHei", "SimHei", "PingFang", "Heiti", "AR PL", "Fallback")
    fonts = sorted({font.name for font in font_manager.fontManager.ttflist if any(mark in font.name for mark in marks)})
    return {"family": ["DejaVu Sans", *fonts[:4]], "parse_math": False}


@contextmanager
def drawing(path: FilePath, width: float, height: float) -> Iterator[Any]:
    """A figure of this many inches, saved at the end."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
    yield figure
    picture = io.BytesIO()  # given a file, Pillow does not notice a full disk in a JPEG's last block
    figure.savefig(picture, format=_format(path))
    with replacing(path) as temporary:
        temporary.write_bytes(picture.getvalue())
