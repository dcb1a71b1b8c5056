"""The options of deep belief networks. The Python functions and the command line both take them from here."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from manystream.runtime import options as common
from manystream.runtime.files import FilePath
from manystream.runtime.options import Metavar, declarations

MAX_UNITS = 65_536  # in a layer, which also limits the number of classes


class ReadOptions(TypedDict, total=False):
    """Keyword arguments of every function that reads a set of images."""

    shape: Annotated[
        str, "Height and width of images that are stored as flat rows, such as 20x16. Default: square.", Metavar("HxW")
    ]
    label_column: Annotated[
        str,
        "The column of a CSV file that holds the label: first, last, a name or a number. Default: detected.",
        Metavar("COLUMN"),
    ]
    encoding: common.Encoding


class _RunOptions(ReadOptions, total=False):
    """What training and compression, which retrains, have in common."""

    epochs: Annotated[float, "Passes over the labelled images. Default: more for a smaller set.", 1e-6, 10**6]
    max_time: common.MaxTime
    batch: Annotated[int, "Images in each batch. Default: chosen for the optimiser and the device.", 1, 10**9]
    learning_rate: Annotated[float, "The peak learning rate of the adam and momentum optimisers.", 1e-9, 1000]
    seed: common.Seed
    device: common.DeviceForAnyJob
    precision: common.Precision
    threads: common.Threads


class TrainOptions(_RunOptions, total=False):
    """Keyword arguments of `train`. Whatever is left out, or None, is picked to suit the data and device."""

    size: Annotated[int, "Crop, scale and centre each image in a square of N by N pixels.", 8, 128]
    features: Annotated[
        Literal["pixels", "directions"],
        "The network's input: the pixels, or the image's gradients in eight directions. "
        "Default: directions, or pixels for up to 100 classes if non-characters are not learnt.",
    ]
    distortion: Annotated[
        float, "Strength of the random affine and elastic distortion of the images. 0 turns it off. Default: 1.", 0, 5
    ]
    non_characters: Annotated[
        bool,
        "Also learn what is not a character, which reading rows and pages relies on. Default: yes, unless there is no "
        "distortion.",
    ]
    init: Annotated[FilePath, "Adapt this model to the images, which may be few. New labels are added to it."]
    hidden: Annotated[str | Sequence[int], "Units in each hidden layer, such as 500,500,2000.", Metavar("SIZES")]
    units: Annotated[Literal["relu", "sigmoid"], "The activation function of the hidden units. Default: relu."]

    pretrain_epochs: Annotated[
        float, "Epochs for which each layer is pre-trained as a Boltzmann machine. 0 skips pre-training.", 0, 10**6
    ]
    gibbs_steps: Annotated[int, "Gibbs sampling steps for each update: the k of CD-k. Default: 1.", 1, 1000]
    persistent: Annotated[bool, "Use persistent contrastive divergence, which keeps the Gibbs chains between updates."]

    trainer: Annotated[
        Literal["adam", "momentum", "cg", "cg-classic", "rprop"],
        "The optimiser for fine-tuning. cg is conjugate gradients. Default: adam.",
    ]
    dropout: Annotated[float, "The fraction of hidden units that are dropped at random during training.", 0, 0.95]
    input_dropout: Annotated[float, "The fraction of inputs that are dropped at random during training.", 0, 0.95]
    resume: common.Resume
    checkpoint_every: Annotated[common.CheckpointEvery, "Default: 30."]


class CompressOptions(_RunOptions, total=False):
    """Keyword arguments of `compress`."""

    sparsity: Annotated[float, "The fraction of the weights to prune. Default: 0.9, or 0 with --rank.", 0, 0.9999]
    max_size: Annotated[
        str | int, "Prune until the file is no larger than this: a number of bytes, 300k or 2MB.", Metavar("SIZE")
    ]
    rank: Annotated[int, "Replace a layer by two factors of this rank, wherever that makes it smaller.", 1, MAX_UNITS]
    bits: Annotated[int, "Bits in which each weight is stored: 8 or 32. Default: 8.", 8, 32]


READING = declarations(ReadOptions)
TRAINING = declarations(TrainOptions)
COMPRESSING = declarations(CompressOptions)
