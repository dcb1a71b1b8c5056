"""The CTC search with no pruning and no model, against which the real one is tested."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np


def texts(frames: np.ndarray, labels: Sequence[str], blank: int) -> dict[str, float]:
    """Return the log probability of every text, summed over its alignments. `frames` is [frames, labels]."""
    prefixes = {("", blank): 0.0}  # by the text so far, and the last frame's label
    for frame in frames:
        extended: dict[tuple[str, int], float] = defaultdict(lambda: -np.inf)
        for (text, last_label), score in prefixes.items():
            for label, label_score in enumerate(frame):
                new_text = text if label in (blank, last_label) else text + labels[label]
                extended[new_text, label] = np.logaddexp(extended[new_text, label], score + label_score)
        prefixes = extended
    totals: dict[str, float] = defaultdict(lambda: -np.inf)
    for (text, _), score in prefixes.items():
        tidy_text = " ".join(text.split())
        totals[tidy_text] = np.logaddexp(totals[tidy_text], score)
    return dict(totals)
