"""Every option, declared once: type, help text and range feed both the functions and the command line."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from manystream.runtime.options import declarations

MAX_UNITS = 65_536  # in a layer, and so also classes


class ReadOptions(TypedDict, total=False):
    shape: Annotated[str, "Height and width of images stored as flat rows, such as 20x16. Default: square."]
    label_column: Annotated[str, "In a CSV file: first, last, a name or a number. Default: by the header or values."]
    encoding: Annotated[str, "Encoding of a CSV or label file. Default: utf-8."]


class _RunOptions(ReadOptions, total=False):
    epochs: Annotated[float, "Passes over the labelled images. Default: to suit the data.", 1e-6, 10**6]
    max_time: Annotated[float, "Fit the schedule into this many seconds.", 0.001, 10**9]
    batch: Annotated[int, "Images in a step. Default: to suit the trainer and the device.", 1, 10**9]
    learning_rate: Annotated[float, "The highest learning rate, for adam and momentum.", 1e-9, 1000]
    seed: Annotated[int, "Default: 0.", 0, 2**63 - 1]
    device: Annotated[Literal["auto", "cpu", "cuda"], "Default: auto, a GPU if there is one."]
    precision: Annotated[Literal["fp32", "int16", "bf16", "fp16"], "Of matrix products. Default: the fastest."]
    threads: Annotated[int, "CPU threads. Default: the cores, up to 16.", 1, 1024]


class TrainOptions(_RunOptions, total=False):
    """Keyword arguments of `train`. Whatever is left out, or None, is picked to suit the data and device."""

    size: Annotated[int, "Crop, scale and centre the images in a square of this side.", 8, 128]
    features: Annotated[Literal["pixels", "directions"], "Default: pixels, or directions with over 100 classes."]
    distortion: Annotated[float, "Strength of the affine and elastic distortion; 0 is none. Default: 1.", 0, 5]
    hidden: Annotated[str | Sequence[int], "Units in each hidden layer, such as 500,500,2000."]
    units: Annotated[Literal["relu", "sigmoid"], "Default: relu."]

    pretrain_epochs: Annotated[float, "For each layer's Boltzmann machine; 0 is none.", 0, 10**6]
    gibbs_steps: Annotated[int, "The k of contrastive divergence. Default: 1.", 1, 1000]
    persistent: Annotated[bool, "Keep the Gibbs chains from step to step."]

    trainer: Annotated[Literal["adam", "momentum", "cg", "cg-classic", "rprop"], "Default: adam."]
    dropout: Annotated[float, "The share of hidden units left out of each step.", 0, 0.95]
    input_dropout: Annotated[float, "The same for the inputs.", 0, 0.95]
    resume: Annotated[bool, "Continue from the checkpoint, or start afresh. Default: the same command continues."]
    checkpoint_every: Annotated[float, "Seconds between checkpoints. Default: 30.", 0, 10**9]


class CompressOptions(_RunOptions, total=False):
    """Keyword arguments of `compress`."""

    sparsity: Annotated[float, "The share of weights to prune. Default: 0.9, or none with --rank.", 0, 0.9999]
    max_size: Annotated[str | int, "Prune until the file fits: bytes, or such as 300k or 2MB."]
    rank: Annotated[int, "Factor each layer that this rank makes smaller.", 1, MAX_UNITS]
    bits: Annotated[int, "For each weight: 8 or 32. Default: 8.", 8, 32]


READING, TRAINING, COMPRESSING = map(declarations, (ReadOptions, TrainOptions, CompressOptions))
