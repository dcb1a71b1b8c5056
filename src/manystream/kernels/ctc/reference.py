from collections import defaultdict
from collections.abc import Sequence

import numpy as np


def texts(frames: np.ndarray, labels: Sequence[str], blank: int) -> dict[str, float]:
    """Return the log probability of every text, summed over its alignments: the search with no pruning and no model."""
    paths = {("", blank): 0.0}  # by the text so far, and the last frame's label
    for scores in frames:
        longer: dict[tuple[str, int], float] = defaultdict(lambda: -np.inf)
        for (text, last), score in paths.items():
            for label, own in enumerate(scores):
                key = text if label in (blank, last) else text + labels[label], label
                longer[key] = np.logaddexp(longer[key], score + own)
        paths = longer
    totals: dict[str, float] = defaultdict(lambda: -np.inf)
    for (text, _), score in paths.items():
        totals[" ".join(text.split())] = np.logaddexp(totals[" ".join(text.split())], score)
    return dict(totals)
