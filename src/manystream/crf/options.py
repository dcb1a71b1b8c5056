"""The options of training a CRF. `train` and the command line both take them from here."""

from typing import Annotated, Literal, TypedDict

from manystream.runtime import options as common
from manystream.runtime.files import FilePath
from manystream.runtime.options import Metavar, declarations

MAX_LABELS = 2048
Format = Literal["auto", "columns", "tsv", "conllu", "crfsuite", "segmented", "tagged", "jsonl"]
FORMAT_HELP = (
    "Format of the data. A line of segmented has words, one of tagged has word/tag, and one of jsonl has text with "
    "spans. The others have a token on each line: columns has fields separated by spaces or tabs, tsv by tabs only, "
    "and crfsuite a label followed by attributes. Default: auto, which detects it."
)
CORPUS_FORMATS = ("segmented", "tagged", "jsonl")  # a line of these is a paragraph
Task = Literal["words", "tags", "entities"]
ModelFormat = Literal["manystream", "crfsuite", "crf++", "crf++-text"]


class TrainOptions(TypedDict, total=False):
    """Keyword arguments of `train`. Whatever is left out, or None, is picked to suit the data and device."""

    task: Annotated[
        Task,
        "What the model is to find in raw text. Default: words for segmented text, tags for word/tag, and entities "
        "for spans. Data with a token on each line has no task by default, and its model labels such lines.",
    ]
    format: Annotated[Format, FORMAT_HELP]
    encoding: common.Encoding
    label_column: Annotated[
        Literal["lemma", "upos", "xpos", "feats", "deprel", "misc"],
        "The column of a CoNLL-U file that holds the label. Default: upos.",
    ]
    layout: Annotated[
        Literal["all", "seen"],
        "Give each attribute a weight for all labels, or only for the labels that it is seen with. "
        "Default: seen for crfsuite data and for the tasks tags and entities, or else all.",
    ]
    transitions: Annotated[
        Literal["all", "seen"],
        "Give a weight to all pairs of neighbouring labels, or only to the pairs in the data. Default: as --layout.",
    ]
    min_count: Annotated[
        int,
        "Drop attributes that are seen fewer times than this. With --layout seen, each pair of attribute and label "
        "is counted. Default: keep all.",
        0,
        10**12,
    ]

    algorithm: Annotated[
        Literal["lbfgs", "owlqn", "rprop", "sgd", "l2sgd", "perceptron", "ap", "pa", "arow", "mira"],
        "The optimiser. ap is the averaged perceptron, and pa is passive-aggressive. "
        "Default: lbfgs, which becomes OWL-QN with --l1.",
    ]
    l1: Annotated[
        float, "L1 penalty: add X times the sum of the absolute weights. Default: 0, or 1 for owlqn.", 0, 10**12
    ]
    l2: Annotated[
        float,
        "L2 penalty: add X times the sum of the squared weights. "
        "Default: 0.5 for data in columns, 1 for crfsuite data, less with a task, and 0 with --l1.",
        0,
        10**12,
    ]
    max_iterations: Annotated[
        int,
        "Stop after this many iterations. Default: 10,000; 1,000 for sgd; 30 for perceptron, ap, pa, arow and mira.",
        0,
        2**31 - 1,
    ]
    tolerance: Annotated[float, "Stop when 5 iterations change the objective by less than this fraction of it.", 0, 1]
    memories: Annotated[
        int, "Number of past steps that L-BFGS remembers. Default: 5, or up to 20 for a small model.", 1, 100
    ]
    init: Annotated[FilePath, "Start from this model's weights and templates. New labels and attributes are added."]
    resume: common.Resume
    checkpoint_every: Annotated[common.CheckpointEvery, "Default: 30, or more if saving is slow."]
    seed: Annotated[common.Seed, "Only the algorithms that shuffle the sequences, such as sgd, use it."]

    device: common.DeviceForLargeJobs
    placement: Annotated[
        Literal["auto", "gpu", "cooperative"],
        "gpu keeps everything on the GPU. cooperative leaves the optimiser and some of the sequences to the CPU. "
        "Default: gpu if that fits in its memory.",
    ]
    gpu_memory: Annotated[
        float, "Use at most this much of the GPU's memory. Default: all that is free.", Metavar("GB"), 1e-6, 10**6
    ]
    threads: common.Threads


DECLARED = declarations(TrainOptions)
