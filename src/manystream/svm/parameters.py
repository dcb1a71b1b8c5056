"""The numbers that make up a trained model. `Model` predicts with them, and each file format reads and writes them."""

from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
from scipy import sparse

from manystream.svm.features import Matrix, Scaling
from manystream.svm.gram import KernelFunction


class FileLayout(TypedDict, total=False):
    """How the training file was laid out, so that files to predict can be read in the same way."""

    first_index: int  # only for a LIBSVM file: whether its features count from 0 or from 1
    label_place: int  # only for a table: how many features come before the labels
    columns: list[str]  # the headings of the features, if the table has distinct headings
    label: str  # the heading of the labels


@dataclass
class Parameters:
    """A one-against-one SVM. Its pairs of classes are in the order (0, 1), (0, 2), ... (1, 2), ...

    A pair's decision value for a sample x is Σ weights[pair, v] · K(vectors[v], x) + intercepts[pair].
    """

    kernel: KernelFunction
    classes: np.ndarray  # the labels
    counts: np.ndarray  # [class]: the number of support vectors
    vectors: Matrix  # the support vectors, sorted by class. With a precomputed kernel, each is just a column index
    weights: Matrix  # CSR [pair, support vector]
    intercepts: np.ndarray  # [pair]
    sigmoids: np.ndarray | None = None  # [pair, 2]: Platt's A and B
    scaling: Scaling | None = None
    features: int | None = None  # the width of the training data, which a LIBSVM model does not record
    precision: str = "auto"
    layout: FileLayout = field(default_factory=FileLayout)

    @property
    def width(self) -> int:
        """The number of features, as far as it is known."""
        return self.features or self.vectors.shape[1]

    def dual_coefficients(self) -> np.ndarray:
        """Return the weights as LIBSVM lays them out: [class − 1, support vector].

        A support vector's column has its weight against each class but the one that it belongs to.
        """
        class_count = len(self.classes)
        entries = self.weights.tocoo()
        class_of_vector = np.arange(class_count).repeat(self.counts)
        first_classes, second_classes = np.triu_indices(class_count, 1)
        first = first_classes[entries.row]
        second = second_classes[entries.row]
        rows = np.where(class_of_vector[entries.col] == first, second - 1, first)
        coefficients = np.zeros((class_count - 1, len(class_of_vector)))
        coefficients[rows, entries.col] = entries.data
        return coefficients


def count_pairs(class_count: int) -> int:
    """Return the number of pairs of classes."""
    return class_count * (class_count - 1) // 2


def weights_by_pair(coefficients: np.ndarray, counts: np.ndarray) -> Matrix:
    """Return `Parameters.weights` from LIBSVM's coefficients [support vector, class − 1]."""
    if counts.min() < 0:
        raise ValueError("a count of support vectors is negative")
    class_count = len(counts)
    vectors, columns = coefficients.nonzero()
    vector_classes = np.arange(class_count).repeat(counts)[vectors]
    opponents = np.where(columns >= vector_classes, columns + 1, columns)
    first = np.minimum(vector_classes, opponents)
    second = np.maximum(vector_classes, opponents)
    pairs = first * (2 * class_count - first - 1) // 2 + second - first - 1
    shape = count_pairs(class_count), counts.sum()
    return sparse.csr_array((coefficients[vectors, columns], (pairs, vectors)), shape)
