"""Draw the learning curve of a training run."""

from manystream.runtime.files import FilePath
from manystream.runtime.plots import drawing

_CURVE_LABELS = {"train_perplexity": "training, with dropout", "valid_perplexity": "validation"}


def draw_learning_curve(history: list[dict[str, float]], title: str, path: FilePath) -> None:
    """Write a plot of perplexity against epochs. `history` has an entry for each validation."""
    with drawing(path, 7, 4) as figure:
        axes = figure.subplots()
        for key, label in _CURVE_LABELS.items():
            epochs = [entry["epoch"] for entry in history if key in entry]
            perplexities = [entry[key] for entry in history if key in entry]
            axes.plot(epochs, perplexities, marker="o", label=label)
        axes.set(xlabel="epoch", ylabel="perplexity")
        axes.set_title(title, fontsize=10)
        axes.grid(alpha=0.3)
        axes.legend()
