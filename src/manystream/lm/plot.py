"""The learning curve."""

import os
from importlib.util import find_spec
from pathlib import Path

from manystream.runtime.errors import OptionError
from manystream.runtime.files import FilePath, replacing

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def _format(path: FilePath) -> str:
    return Path(path).suffix[1:].lower()


def check_plot(path: FilePath) -> None:
    if _format(path) not in _FORMATS:
        raise OptionError(f"--plot {os.fspath(path)}: unknown picture format; end the name in .png, .svg or .pdf")
    if find_spec("matplotlib") is None:
        raise OptionError('--plot needs Matplotlib; run pip install matplotlib, or pip install ".[plots]" in a clone')


def draw_learning_curve(history: list[dict[str, float]], title: str, path: FilePath) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    for key, label in (("train_perplexity", "training, with dropout"), ("valid_perplexity", "validation")):
        points = [entry for entry in history if key in entry]
        axes.plot([entry["epoch"] for entry in points], [entry[key] for entry in points], marker="o", label=label)
    axes.set(xlabel="epoch", ylabel="perplexity")
    axes.set_title(title, fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend()
    with replacing(path) as temporary:
        figure.savefig(temporary, format=_format(path))
