"""The learning curve."""

from manystream.runtime.files import FilePath
from manystream.runtime.plots import drawing


def draw_learning_curve(history: list[dict[str, float]], title: str, path: FilePath) -> None:
    with drawing(path, 7, 4) as figure:
        axes = figure.subplots()
        for key, label in (("train_perplexity", "training, with dropout"), ("valid_perplexity", "validation")):
            points = [entry for entry in history if key in entry]
            axes.plot([entry["epoch"] for entry in points], [entry[key] for entry in points], marker="o", label=label)
        axes.set(xlabel="epoch", ylabel="perplexity")
        axes.set_title(title, fontsize=10)
        axes.grid(alpha=0.3)
        axes.legend()
