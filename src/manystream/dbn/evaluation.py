"""How well a model does on labelled images, in figures and in pictures."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from manystream.dbn.intervals import error_interval
from manystream.dbn.storage import StoredModel
from manystream.kernels.glyphs import GRID
from manystream.runtime.files import FilePath
from manystream.runtime.plots import check_plot, drawing, literal_text_properties
from manystream.runtime.wording import counted

_CLASSES_DRAWN = 40
_MISTAKES_DRAWN = 40
_MISTAKES_PER_ROW = 8
_FILTERS_DRAWN = 100
_FILTERS_PER_ROW = 10


def _lettering() -> dict[str, Any]:
    return literal_text_properties() | {"fontsize": 8}


def _target_ranks(probabilities: np.ndarray, targets: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Return the rank of each true label from 0, or infinity if the model lacks it. Only the guess wins its ties."""
    target_probabilities = probabilities[np.arange(len(targets)), targets, None]
    ranks = (probabilities >= target_probabilities).sum(axis=1) - 1
    ranks[guesses == targets] = 0
    return np.where(targets < 0, np.inf, ranks)


def _strongest_filters(model: StoredModel) -> np.ndarray:
    """Return the input weights of the first hidden layer's strongest units, as pictures of [unit, y, x]."""
    first, second = model.layers[:2]
    is_factored = first.unit == "linear"
    filters = (first.weights @ second.weights if is_factored else first.weights).T
    filters = filters[np.argsort(-np.linalg.norm(filters, axis=1))[:_FILTERS_DRAWN]]
    if model.features == "directions":  # the eight directions go in two rows of four squares
        return filters.reshape(-1, 2, 4, GRID, GRID).swapaxes(2, 3).reshape(-1, 2 * GRID, 4 * GRID)
    return filters.reshape(-1, *model.frame.shape)


def _tile(pictures: np.ndarray, per_row: int) -> np.ndarray:
    """Return one picture with these in rows. The gaps between them are NaN, which is not drawn."""
    missing = -len(pictures) % per_row
    tiles = np.pad(pictures, ((0, missing), (0, 1), (0, 1)), constant_values=np.nan)
    return np.block([list(row) for row in tiles.reshape(-1, per_row, *tiles.shape[1:])])


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's results on a set of labelled images. The private arrays have an entry for each image."""

    _model: StoredModel = field(repr=False)
    _framed: np.ndarray = field(repr=False)
    _targets: np.ndarray = field(repr=False)  # −1 for a label that the model lacks
    _guesses: np.ndarray = field(repr=False)
    _ranks: np.ndarray = field(repr=False)  # of the true label, from 0
    _confidence: np.ndarray = field(repr=False)  # the probability of the guess
    images: int
    errors: int
    error_rate: float

    @classmethod
    def of(
        cls, model: StoredModel, framed: np.ndarray, targets: np.ndarray, batches: Iterable[np.ndarray]
    ) -> "Evaluation":
        """Score the probabilities of the framed images, which arrive in batches of [image, label]."""
        summaries = []
        count = 0
        for probabilities in batches:
            batch_targets = targets[count : count + len(probabilities)]
            batch_guesses = probabilities.argmax(axis=1)
            batch_ranks = _target_ranks(probabilities, batch_targets, batch_guesses)
            summaries.append((batch_guesses, batch_ranks, probabilities.max(axis=1)))
            count += len(probabilities)
        guesses, ranks, confidence = map(np.concatenate, zip(*summaries, strict=True))
        errors = int((guesses != targets).sum())
        return cls(model, framed, targets, guesses, ranks, confidence, count, errors, errors / count)

    @property
    def error_interval(self) -> tuple[float, float]:
        """The 95% confidence interval of `error_rate`."""
        return error_interval(self.errors, self.images)

    def accuracy(self, top: int = 1) -> float:
        """Return the fraction of images whose label is among the `top` candidates."""
        return float((self._ranks < top).mean())

    def confusions(self) -> dict[tuple[str, str], int]:
        """Return how often each (true label, wrong guess) occurred, commonest first. Unknown labels are left out."""
        labels = self._model.labels
        is_confused = (self._guesses != self._targets) & (self._targets >= 0)
        pairs = zip(self._targets[is_confused].tolist(), self._guesses[is_confused].tolist(), strict=True)
        return dict(Counter((labels[target], labels[guess]) for target, guess in pairs).most_common())

    def _confusion_matrix(self) -> tuple[list[str], np.ndarray]:
        """Return the labels that take part in most mistakes, and their counts as [true label, guess]."""
        labels = self._model.labels
        is_known = self._targets >= 0
        pairs = np.stack([self._targets[is_known], self._guesses[is_known]])
        mistakes_by_class = np.bincount(pairs[:, pairs[0] != pairs[1]].ravel(), minlength=len(labels))
        shown = np.sort(np.argsort(-mistakes_by_class, kind="stable")[:_CLASSES_DRAWN])
        shown_pairs = pairs[:, np.isin(pairs, shown).all(axis=0)]
        rows, columns = np.searchsorted(shown, shown_pairs)
        counts = np.zeros((len(shown), len(shown)), int)
        np.add.at(counts, (rows, columns), 1)
        return [labels[index] for index in shown], counts

    def draw_confusion(self, path: FilePath) -> None:
        """Draw the confusion matrix of the 40 classes that take part in most mistakes."""
        check_plot(path, "--confusion")
        labels, counts = self._confusion_matrix()
        shades = np.log1p(counts)
        inches = 3 + len(labels) / 4
        rotation = 90 if max(map(len, labels)) > 2 else 0
        with drawing(path, inches, inches) as figure:
            title = f"{self.error_rate:.2%} errors"
            axes = figure.add_subplot(xlabel="recognised as", ylabel="true label", title=title)
            axes.imshow(shades, cmap="Blues")
            axes.set_xticks(range(len(labels)), labels, rotation=rotation, **_lettering())
            axes.set_yticks(range(len(labels)), labels, **_lettering())
            for y, x in np.argwhere(counts):
                colour = "white" if shades[y, x] > 0.6 * shades.max() else "black"
                axes.text(x, y, counts[y, x], ha="center", va="center", fontsize=7, color=colour)

    def draw_mistakes(self, path: FilePath) -> None:
        """Draw the 40 mistakes that the model was surest of."""
        check_plot(path, "--mistakes")
        labels = [*self._model.labels, "?"]  # so that a target of −1 reads "?"
        wrong = np.flatnonzero(self._guesses != self._targets)
        worst = wrong[np.argsort(-self._confidence[wrong], kind="stable")][:_MISTAKES_DRAWN]
        rows = max(1, math.ceil(len(worst) / _MISTAKES_PER_ROW))
        lettering = _lettering()
        with drawing(path, 9, 0.4 + 1.3 * rows) as figure:
            figure.suptitle(f"{counted(self.errors, 'mistake')}: image number, true label → recognised as", fontsize=10)
            for cell, index in enumerate(worst, 1):
                axes = figure.add_subplot(rows, _MISTAKES_PER_ROW, cell, xticks=[], yticks=[])
                axes.imshow(self._framed[index], cmap="gray_r")
                target = labels[self._targets[index]]
                guess = labels[self._guesses[index]]
                axes.set_title(f"{index + 1}\n{target} → {guess} ({self._confidence[index]:.0%})", **lettering)

    def draw_filters(self, path: FilePath) -> None:
        """Draw the weights of the first layer's strongest units. Gradient features get a square for each direction."""
        check_plot(path, "--filters")
        filters = _strongest_filters(self._model)
        peaks = np.maximum(1e-20, np.abs(filters).max(axis=(1, 2), keepdims=True))
        sheet = _tile(filters / peaks, _FILTERS_PER_ROW)
        height, width = sheet.shape
        with drawing(path, 8, 8 * height / width) as figure:
            figure.add_subplot(xticks=[], yticks=[]).imshow(sheet, cmap="gray", vmin=-1, vmax=1)
