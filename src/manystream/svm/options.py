"""Every option, declared once: type, help text and range feed both the functions and the command line."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypedDict

from manystream.runtime.files import FilePath
from manystream.runtime.options import declarations

MAX_CLASSES, CACHE_SIZE = 2000, 1024
KernelName = Literal["linear", "poly", "rbf", "sigmoid", "precomputed"]  # in the order of LIBSVM's numbers
Precision = Literal["auto", "int16", "fp32", "fp64"]


class ReadOptions(TypedDict, total=False):
    label_column: Annotated[
        str, "In a CSV file, by name or counting from 1. Default: one named label, or the only fit."
    ]
    encoding: Annotated[str, "Default: utf-8."]


class TrainOptions(ReadOptions, total=False):
    """Keyword arguments of `train`."""

    kernel: Annotated[KernelName, "Default: rbf."]
    c: Annotated[
        str | float | Sequence[float], "The cost of an error. Several, as in 1,10,100, are compared. Default: 1."
    ]
    gamma: Annotated[
        str | float | Sequence[float],
        "One or several numbers; scale, 1 / (features · variance); or auto, 1 / features. Default: scale.",
    ]
    degree: Annotated[int, "Of the polynomial. Default: 3.", 0, 1000]
    coef0: Annotated[float, "Added in the polynomial and sigmoid kernels. Default: 0.", -1e30, 1e30]
    scale: Annotated[bool, "Give each feature a range of 1, as the model remembers. Default: in a table, if it helps."]
    class_weight: Annotated[str | Mapping[object, float], "balanced, or factors of C, as in cat=2,dog=0.5."]
    weights: Annotated[FilePath, "A factor of C for each sample, one on a line."]
    probability: Annotated[bool, "Also fit probabilities, by five-fold cross-validation."]
    folds: Annotated[int, "Cross-validate. Default: 5 when there are several C or gamma, and otherwise not.", 2, 1000]
    tolerance: Annotated[float, "Of the optimality conditions. Default: 0.001.", 1e-12, 10]
    max_iterations: Annotated[int, "For each pair of classes. Default: 10 million, or 100 a sample.", 1, 10**15]
    cache_size: Annotated[float, f"MB of kernel rows. Default: {CACHE_SIZE}.", 0, 10**9]
    precision: Annotated[Precision, "Of the products. Default: auto, the fastest that keeps within the tolerance."]
    format: Annotated[Literal["manystream", "libsvm"], "Of the model file. Default: manystream."]
    seed: Annotated[int, "Of the folds. Default: 0.", 0, 2**32 - 1]
    device: Annotated[Literal["auto", "cpu", "cuda"], "Default: auto, a GPU if there is one and the job is large."]
    threads: Annotated[int, "CPU threads. Default: the cores, up to 16.", 1, 1024]


READING, TRAINING = declarations(ReadOptions), declarations(TrainOptions)
