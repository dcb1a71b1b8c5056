"""How well a model does on labelled images, in figures and in pictures."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from manystream.dbn.storage import StoredModel
from manystream.kernels.glyphs import GRID
from manystream.runtime.files import FilePath
from manystream.runtime.plots import check_plot, drawing, plain_lettering

_MOST_CLASSES_DRAWN, _MISTAKES_DRAWN, _FILTERS_DRAWN = 40, 40, 100


def _lettering() -> dict[str, Any]:
    return plain_lettering() | {"fontsize": 8}


@dataclass(frozen=True, eq=False)
class Evaluation:
    _model: StoredModel = field(repr=False)
    _framed: np.ndarray = field(repr=False)
    _targets: np.ndarray = field(repr=False)
    _guesses: np.ndarray = field(repr=False)
    _ranks: np.ndarray = field(repr=False)  # of the true label, from 0
    _confidence: np.ndarray = field(repr=False)
    images: int
    errors: int
    error_rate: float

    @classmethod
    def of(
        cls, model: StoredModel, framed: np.ndarray, targets: np.ndarray, blocks: Iterable[np.ndarray]
    ) -> "Evaluation":
        columns, done = [], 0
        for chances in blocks:
            own, guesses, done = targets[done : done + len(chances)], chances.argmax(axis=1), done + len(chances)
            ranks = (chances >= chances[np.arange(len(own)), own, None]).sum(axis=1) - 1
            columns.append((guesses, np.where(own < 0, np.inf, ranks * (guesses != own)), chances.max(axis=1)))
        guesses, ranks, confidence = map(np.concatenate, zip(*columns, strict=True))
        errors = int((guesses != targets).sum())
        return cls(model, framed, targets, guesses, ranks, confidence, done, errors, errors / done)

    def accuracy(self, top: int = 1) -> float:
        """The share of images whose label is among the `top` candidates."""
        return float((self._ranks < top).mean())

    def confusions(self) -> dict[tuple[str, str], int]:
        """How often each known label was taken for each other, commonest first."""
        wrong, labels = (self._guesses != self._targets) & (self._targets >= 0), self._model.labels
        pairs = zip(self._targets[wrong].tolist(), self._guesses[wrong].tolist(), strict=True)
        return dict(Counter((labels[true], labels[guess]) for true, guess in pairs).most_common())

    def draw_confusion(self, path: FilePath) -> None:
        """Of the 40 classes that take part in most mistakes."""
        check_plot(path, "--confusion")
        known = self._targets >= 0
        pairs = np.stack([self._targets[known], self._guesses[known]])
        involved = np.bincount(pairs[:, pairs[0] != pairs[1]].ravel(), minlength=len(self._model.labels))
        shown = np.sort(np.argsort(-involved, kind="stable")[:_MOST_CLASSES_DRAWN])
        counts = np.zeros((len(shown), len(shown)), int)
        np.add.at(counts, tuple(np.searchsorted(shown, pairs[:, np.isin(pairs, shown).all(axis=0)])), 1)
        names, shades = [self._model.labels[index] for index in shown], np.log1p(counts)
        with drawing(path, 3 + len(shown) / 4, 3 + len(shown) / 4) as figure:
            axes = figure.add_subplot(
                xlabel="recognised as", ylabel="true label", title=f"{self.error_rate:.2%} errors"
            )
            axes.imshow(shades, cmap="Blues")
            axes.set_xticks(range(len(shown)), names, rotation=90 * (max(map(len, names)) > 2), **_lettering())
            axes.set_yticks(range(len(shown)), names, **_lettering())
            for y, x in np.argwhere(counts):
                colour = "white" if shades[y, x] > 0.6 * shades.max() else "black"
                axes.text(x, y, counts[y, x], ha="center", va="center", fontsize=7, color=colour)

    def draw_mistakes(self, path: FilePath) -> None:
        """The 40 that the model was surest of."""
        check_plot(path, "--mistakes")
        wrong, labels = np.flatnonzero(self._guesses != self._targets), [*self._model.labels, "?"]
        worst, lettering = (
            wrong[np.argsort(-self._confidence[wrong], kind="stable")][:_MISTAKES_DRAWN],
            _lettering(),
        )
        rows = max(1, math.ceil(len(worst) / 8))
        with drawing(path, 9, 0.4 + 1.3 * rows) as figure:
            figure.suptitle(f"{self.errors:,} mistakes: image number, true label → recognised as", fontsize=10)
            for place, at in enumerate(worst, 1):
                axes = figure.add_subplot(rows, 8, place, xticks=[], yticks=[])
                axes.imshow(self._framed[at], cmap="gray_r")
                verdict = f"{labels[self._targets[at]]} → {labels[self._guesses[at]]} ({self._confidence[at]:.0%})"
                axes.set_title(f"{at + 1}\n{verdict}", **lettering)

    def draw_filters(self, path: FilePath) -> None:
        """The weights of the first layer's strongest units. Gradient features get a square for each direction."""
        check_plot(path, "--filters")
        first, second = self._model.layers[:2]
        filters = (first.weights @ second.weights if first.unit == "linear" else first.weights).T
        filters = filters[np.argsort(-np.linalg.norm(filters, axis=1))[:_FILTERS_DRAWN]]
        if self._model.features == "directions":
            tiles = filters.reshape(-1, 2, 4, GRID, GRID).swapaxes(2, 3).reshape(-1, 2 * GRID, 4 * GRID)
        else:
            tiles = filters.reshape(-1, *self._model.frame.shape)
        tiles = tiles / np.maximum(1e-20, np.abs(tiles).max(axis=(1, 2), keepdims=True))
        tiles = np.pad(tiles, ((0, -len(tiles) % 10), (0, 1), (0, 1)), constant_values=np.nan)
        sheet = np.block([list(row) for row in tiles.reshape(-1, 10, *tiles.shape[1:])])
        with drawing(path, 8, 8 * sheet.shape[0] / sheet.shape[1]) as figure:
            figure.add_subplot(xticks=[], yticks=[]).imshow(sheet, cmap="gray", vmin=-1, vmax=1)
