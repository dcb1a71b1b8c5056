"""Every training option, declared once: type, help text and range feed both `train` and the command line."""

from typing import Annotated, Literal, TypedDict

from manystream.runtime.files import FilePath
from manystream.runtime.options import declarations

MAX_LABELS = 2048
Format = Literal["auto", "columns", "tsv", "conllu", "crfsuite"]
FORMAT_HELP = "columns are separated by spaces or tabs, tsv by tabs alone. crfsuite is a label and then attributes."
ModelFormat = Literal["manystream", "crfsuite", "crf++", "crf++-text"]


class TrainOptions(TypedDict, total=False):
    """Keyword arguments of `train`. Whatever is left out, or None, is picked to suit the data and device."""

    format: Annotated[Format, FORMAT_HELP]
    encoding: Annotated[str, "Encoding of the data and the template. Default: utf-8."]
    label_column: Annotated[Literal["lemma", "upos", "xpos", "feats", "deprel", "misc"], "In CoNLL-U. Default: upos."]
    layout: Annotated[
        Literal["all", "seen"],
        "Give an attribute a weight for all labels (default for columns), or for those seen with it.",
    ]
    transitions: Annotated[Literal["all", "seen"], "The same for pairs of labels. Default: as the layout."]
    min_count: Annotated[int, "Drop rarer attributes; with the seen layout, rarer pairs. Default: none.", 0, 10**12]

    algorithm: Annotated[
        Literal["lbfgs", "owlqn", "rprop", "sgd", "l2sgd", "perceptron", "ap", "pa", "arow", "mira"],
        "Default: lbfgs, which with --l1 is OWL-QN.",
    ]
    l1: Annotated[float, "Times Σ|w|. Default: 0, or 1 for owlqn.", 0, 10**12]
    l2: Annotated[float, "Times Σw². Default: 0.5 for columns, 1 for attributes, 0 with --l1.", 0, 10**12]
    max_iterations: Annotated[int, "Default: 10,000; 1,000 for sgd; 30 for the perceptron family.", 0, 2**31 - 1]
    tolerance: Annotated[float, "Stop when 5 iterations change the objective by less than this fraction.", 0, 1]
    memories: Annotated[int, "Steps that L-BFGS remembers. Default: 5, and up to 20 with few weights.", 1, 100]
    init: Annotated[FilePath, "Start from this model's weights and templates. New labels and attributes join it."]
    resume: Annotated[bool, "Continue from the checkpoint, or start afresh. Default: the same command continues."]
    checkpoint_every: Annotated[float, "Seconds between checkpoints. Default: 30, more for big models.", 0, 10**9]
    seed: Annotated[int, "Orders the sequences for sgd and the perceptron family. Default: 0.", 0, 2**63 - 1]

    device: Annotated[Literal["auto", "cpu", "cuda"], "Default: auto, a GPU if there is one and the job is large."]
    placement: Annotated[
        Literal["auto", "gpu", "cooperative"],
        "With a GPU: all on it, or the optimiser and some sequences on the CPU. Default: gpu if that fits.",
    ]
    gpu_memory: Annotated[float, "Use at most this many gigabytes on the GPU. Default: what is free.", 1e-6, 10**6]
    threads: Annotated[int, "CPU threads. Default: the cores, up to 16.", 1, 1024]


DECLARED = declarations(TrainOptions)
