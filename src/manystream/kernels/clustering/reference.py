import numpy as np


def merit(text: np.ndarray, classes: np.ndarray, class_count: int, price: float) -> float:
    """The log likelihood of a circular text, constants aside, less `price` for each word in each token's class."""
    labels = classes[text]
    pairs = np.bincount(labels * class_count + np.roll(labels, -1))
    tokens, sizes = np.bincount(labels, minlength=class_count), np.bincount(classes, minlength=class_count)
    return pairs @ np.log(pairs.clip(1)) - 2 * tokens @ np.log(tokens.clip(1)) - price * tokens @ sizes


def exchange(text: np.ndarray, classes: np.ndarray, class_count: int, price: float, sweeps: int) -> None:
    """Move each word in turn to its best class. Word 0 keeps class 0 to itself, and no class is emptied."""
    for word in list(range(1, len(classes))) * sweeps:
        if np.sum(classes == classes[word]) > 1:
            merits = []
            for candidate in range(1, class_count):
                classes[word] = candidate
                merits.append(merit(text, classes, class_count, price))
            classes[word] = 1 + np.argmax(merits)
