"""The options of support vector machines. The Python functions and the command line both take them from here."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypedDict

from manystream.runtime import options as common
from manystream.runtime.files import FilePath
from manystream.runtime.options import Metavar, declarations

MAX_CLASSES = 2000
CACHE_SIZE = 1024  # megabytes
KernelName = Literal["linear", "poly", "rbf", "sigmoid", "precomputed"]  # in the order of LIBSVM's numbers
Precision = Literal["auto", "int16", "fp32", "fp64"]


class ReadOptions(TypedDict, total=False):
    """Keyword arguments of `read`."""

    label_column: Annotated[
        str,
        "The column of a CSV file that holds the label, by name or counting from 1. "
        "Default: the column named 'label', or the only one that could hold labels.",
        Metavar("COLUMN"),
    ]
    encoding: common.Encoding


class TrainOptions(ReadOptions, total=False):
    """Keyword arguments of `train`."""

    kernel: Annotated[KernelName, "The kernel function. Default: rbf."]
    c: Annotated[
        str | float | Sequence[float],
        "C, the cost of a training error. Give several, as in 1,10,100, to compare them. Default: 1.",
        Metavar("X"),
    ]
    gamma: Annotated[
        str | float | Sequence[float],
        "The kernel's gamma: a number, several numbers to compare, 'scale' for 1 / (features * variance), or 'auto' "
        "for 1 / features. Default: scale.",
        Metavar("X"),
    ]
    degree: Annotated[int, "The degree of the polynomial kernel. Default: 3.", 0, 1000]
    coef0: Annotated[float, "The constant term of the polynomial and sigmoid kernels. Default: 0.", -1e30, 1e30]
    scale: Annotated[
        bool,
        "Scale each feature to a range of 1. The model scales later data in the same way. "
        "Default: only for a table, and only if it helps.",
    ]
    class_weight: Annotated[
        str | Mapping[object, float],
        "Multiply C by a factor for each class, as in cat=2,dog=0.5. 'balanced' gives all classes equal total weight.",
        Metavar("FACTORS"),
    ]
    weights: Annotated[FilePath, "Multiply C by a factor for each sample, from this file of one number a line."]
    probability: Annotated[bool, "Also learn to predict probabilities, by five-fold cross-validation."]
    folds: Annotated[
        int,
        "Cross-validate with this many folds. Default: 5 if there are several values of C or gamma, and else none.",
        2,
        1000,
    ]
    tolerance: Annotated[
        float, "Stop when no optimality condition is violated by more than this. Default: 0.001.", 1e-12, 10
    ]
    max_iterations: Annotated[
        int,
        "Stop after this many iterations for a pair of classes. Default: 10 million, or 100 for each sample if more.",
        1,
        10**15,
    ]
    cache_size: Annotated[
        float, f"Memory for caching rows of the kernel matrix. Default: {CACHE_SIZE}.", Metavar("MB"), 0, 10**9
    ]
    precision: Annotated[
        Precision,
        "Number format in which matrices are multiplied. Default: auto, the fastest whose error is within --tolerance.",
    ]
    format: Annotated[Literal["manystream", "libsvm"], "Format of the model file. Default: manystream."]
    seed: Annotated[common.Seed32, "It decides the folds of cross-validation."]
    device: common.DeviceForLargeJobs
    threads: common.Threads


READING = declarations(ReadOptions)
TRAINING = declarations(TrainOptions)
