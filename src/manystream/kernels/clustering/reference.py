"""The exchange algorithm, with everything counted again for each move that is tried."""

import numpy as np


def _sum_x_log_x(counts: np.ndarray) -> float:
    return float(counts @ np.log(counts.clip(1)))


def _objective(text: np.ndarray, classes: np.ndarray, class_count: int, size_penalty: float) -> float:
    """Return the log likelihood of a circular text, constants aside, less the penalty for the classes' sizes."""
    token_classes = classes[text]
    bigrams = np.bincount(token_classes * class_count + np.roll(token_classes, -1))
    tokens = np.bincount(token_classes, minlength=class_count)
    members = np.bincount(classes, minlength=class_count)
    return _sum_x_log_x(bigrams) - 2 * _sum_x_log_x(tokens) - size_penalty * int(tokens @ members)


def exchange(text: np.ndarray, classes: np.ndarray, class_count: int, size_penalty: float, sweeps: int) -> None:
    """Move each word in turn to its best class. The package's docstring explains the arguments."""
    for _ in range(sweeps):
        for word in range(1, len(classes)):
            if np.sum(classes == classes[word]) == 1:
                continue
            objectives = []
            for candidate in range(1, class_count):
                classes[word] = candidate
                objectives.append(_objective(text, classes, class_count, size_penalty))
            classes[word] = 1 + np.argmax(objectives)
