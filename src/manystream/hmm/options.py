"""The options of hidden Markov models. The Python functions and the command line both take them from here."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from manystream.runtime import options as common
from manystream.runtime.files import FilePath
from manystream.runtime.options import Metavar, declarations

MAX_STATES = 4096


class ReadOptions(TypedDict, total=False):
    """Keyword arguments of `read`."""

    columns: Annotated[
        str | Sequence[str],
        "The columns that hold the features, by name or counting from 1, such as x,y or 2,3.",
        Metavar("COLUMNS"),
    ]
    sequence_column: Annotated[
        str,
        "A new sequence starts wherever this column's value changes. Default: the column named 'sequence', if any.",
        Metavar("COLUMN"),
    ]
    lengths: Annotated[
        FilePath, "A text or NumPy file with the length of each sequence. Default: each data file is one sequence."
    ]
    encoding: common.Encoding


class TrainOptions(ReadOptions, total=False):
    """Keyword arguments of `train`."""

    labels: Annotated[
        Literal["folder", "name"],
        "Where a recording's word is: in its folder's name, or at the start of its own, as in yes_1.wav. "
        "Default: folder if the recordings lie in several, unless those are named for speakers.",
    ]
    channel: common.Channel
    states: Annotated[
        int,
        "Number of hidden states. Default: the number, up to 20, with the best Bayesian information criterion (BIC). "
        "A word gets one for every 50 ms.",
        1,
        MAX_STATES,
    ]
    emission: Annotated[
        Literal["gaussian", "mixture", "poisson", "categorical", "multinomial"],
        "The distribution of each state's observations. "
        "Default: gaussian for numbers, categorical for words, and mixture with --components.",
    ]
    covariance: Annotated[
        Literal["diag", "full", "tied", "spherical"], "The form of the Gaussians' covariance matrices. Default: diag."
    ]
    components: Annotated[
        int, "Number of Gaussians in each state's mixture. Default: 2, or for a word, 1 to 12.", 1, MAX_STATES
    ]
    topology: Annotated[
        Literal["ergodic", "left-to-right"],
        "In ergodic, any state may follow any other. In left-to-right, a sequence never goes back. Default: ergodic.",
    ]
    prior: Annotated[
        float, "Smoothing: add this to the count of each allowed start, transition and symbol. Default: 0.01.", 0, 10**9
    ]
    variance_floor: Annotated[
        float,
        "The smallest variance allowed, as a fraction of the feature's variance. Default: 1e-6, or more for words.",
        0,
        1,
    ]
    max_iterations: Annotated[int, "Stop after this many iterations. Default: 200, or 15 for words.", 1, 10**9]
    tolerance: Annotated[
        float,
        "Stop when an iteration raises the log-likelihood per observation by less than this. "
        "Default: 1e-6, or 0.001 for words.",
        0,
        10**9,
    ]
    restarts: Annotated[
        int, "Train from this many random starts, and keep the likeliest model. Default: 3, or 1 for words.", 1, 10**6
    ]
    seed: common.Seed32
    device: common.DeviceForLargeJobs
    threads: common.Threads


READING = declarations(ReadOptions)
TRAINING = declarations(TrainOptions)
