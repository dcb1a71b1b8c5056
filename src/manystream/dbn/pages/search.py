"""Find the best way through a lattice. Scores are log probabilities, less penalties for odd shapes."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from manystream.dbn.pages.lattice import Lattice

UNREADABLE = -1  # in place of a candidate
_SKIPPED = -2

_UNREADABLE_COST = 3.5  # for a blot with the ink of a usual character
_STROKES_PER_CHARACTER = 2.5
_SKIP_COST = 10.0  # for each upright stroke's worth of ink that is left out
_MAX_SKIPPED_STROKES = 0.35
_WIDTH_COST = 1.2  # for each height by which a character is wide
# These are in heights of a character.
_WIDE = 0.9
_SHORT = 0.65
_NARROW_SQUARE = 0.8


class Penalties(NamedTuple):
    """What a character pays for its shape."""

    cut: float  # for starting at a cut through ink. It may be a bonus, since fewer characters mean fewer doubts
    cut_cost: float  # and for each stroke's worth that the cut crosses
    join: float  # for having parts that do not touch
    gap: float  # and for each height of a character between them
    smallness: float  # for each height by which it is short, or narrow for a square one


def penalties_for(knows_non_characters: bool, are_square: bool, widest_blot: float) -> Penalties:
    """Return the penalties for a row whose widest blot has this many heights of a character.

    A network that has seen only whole characters is sure of anything, so shapes must decide. And where no blot is too
    wide for one character, the writer keeps them apart.
    """
    if are_square:
        return Penalties(cut=1, cut_cost=0, join=0, gap=0, smallness=3 if knows_non_characters else 8)
    if not knows_non_characters:
        return Penalties(cut=1, cut_cost=2, join=0, gap=40, smallness=20)
    cut = float(np.interp(widest_blot, [1.2, 1.5], [1.0, -0.4]))
    return Penalties(cut, cut_cost=0.9, join=0.2, gap=9, smallness=8)


class Step(NamedTuple):
    """One character of a reading."""

    left_cut: int
    right_cut: int
    candidate: int  # or UNREADABLE


def _candidate_scores(
    lattice: Lattice, probabilities: np.ndarray, height: int, penalties: Penalties, are_square: bool
) -> np.ndarray:
    heights, widths = ((lattice.boxes[:, 2:] - lattice.boxes[:, :2]) / height).T
    shortfall = np.maximum(_NARROW_SQUARE - widths if are_square else _SHORT - heights, 0)
    scores = np.log(np.maximum(probabilities, 1e-30)) - penalties.smallness * shortfall
    scores -= _WIDTH_COST * np.maximum(widths - _WIDE, 0)
    scores -= np.where(lattice.is_clean, 0, penalties.cut + penalties.cut_cost * lattice.cut_costs)[lattice.spans[:, 0]]
    return scores - np.where(lattice.gaps < 0, 0, penalties.join + penalties.gap * lattice.gaps / height)


def best_reading(
    lattice: Lattice, probabilities: np.ndarray, height: int, penalties: Penalties, are_square: bool
) -> tuple[float, list[Step]]:
    """Return the best score and its characters. `probabilities` are those of each candidate's likeliest label."""
    scores = _candidate_scores(lattice, probabilities, height, penalties, are_square)
    arcs = list(zip(*lattice.spans.T.tolist(), range(len(scores)), scores.tolist(), strict=True))
    strokes_before = lattice.strokes_before.tolist()
    for first, stop in pairwise(np.flatnonzero(lattice.is_clean).tolist()):
        strokes = strokes_before[stop] - strokes_before[first]
        if strokes <= _MAX_SKIPPED_STROKES:
            arcs.append((first, stop, _SKIPPED, -_SKIP_COST * strokes))
        else:
            arcs.append((first, stop, UNREADABLE, -_UNREADABLE_COST * max(1, strokes / _STROKES_PER_CHARACTER)))

    best = [0.0] + [-np.inf] * (len(strokes_before) - 1)
    last_steps: dict[int, Step] = {}
    for first, stop, candidate, score in sorted(arcs):
        if best[first] + score > best[stop]:
            best[stop] = best[first] + score
            last_steps[stop] = Step(first, stop, candidate)
    steps = []
    stop = len(best) - 1
    while stop:
        steps.append(last_steps[stop])
        stop = steps[-1].left_cut
    return best[-1], [step for step in reversed(steps) if step.candidate != _SKIPPED]
