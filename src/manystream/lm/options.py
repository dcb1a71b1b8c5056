"""The options of training a language model. `train` and the command line both take them from here."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from manystream.lm.cells import CELL_NAMES
from manystream.runtime import options as common
from manystream.runtime.files import FilePath
from manystream.runtime.options import declarations, validate_options

MAX_VOCABULARY = 5_000_000
SCORING_PRECISIONS = ("fp32", "int16")

if TYPE_CHECKING:
    CellName = str
else:
    CellName = Literal[CELL_NAMES]


class TrainOptions(TypedDict, total=False):
    """Keyword arguments of `train`. Whatever is left out, or None, is picked to suit the text and device."""

    preset: Annotated[
        Literal["fast", "balanced", "best"],
        "How large a model to train, and for how long: from the quickest to the most accurate. Default: balanced.",
    ]
    max_time: common.MaxTime
    epochs: Annotated[float, "Train for exactly this many passes over the text. It may be a fraction.", 0.001, 10**6]
    resume: common.Resume
    init: Annotated[FilePath, "Start from this model's weights. Its sizes stay, and the text's new words are added."]
    plot: Annotated[FilePath, "Draw the learning curve in this PNG, SVG or PDF file."]

    normalize: Annotated[
        bool,
        "Split the text into sentences, drop case and punctuation, and write numbers as words. "
        "Default: only if the text is raw prose.",
    ]
    language: Annotated[str, "The language in which numbers are written as words: en or zh. Default: detected."]
    unit: Annotated[
        Literal["word", "char", "subword"],
        "The tokens that the model predicts. Default: word, or char for Chinese, Japanese or Thai without spaces.",
    ]
    tokenizer: Annotated[
        FilePath,
        "Use a speech recogniser's word pieces as tokens. Give its name on the Hugging Face hub, its tokenizer.json "
        "or tokens.txt, or a SentencePiece model.",
    ]
    encoding: common.Encoding
    min_count: Annotated[int, "Words seen fewer times than this become <unk>. Default: 1.", 1, 10**12]
    max_vocab: Annotated[int, "Keep at most this many words, including </s> and <unk>.", 3, MAX_VOCABULARY]
    vocab: Annotated[FilePath, "Take the vocabulary from this file: the first word of each line."]
    context: Annotated[
        Literal["carry", "independent"],
        "carry keeps the network's state from one sentence to the next, and independent resets it. "
        "Default: independent for normalised text, and otherwise carry.",
    ]
    reverse: Annotated[bool, "Train a model that reads each sentence backwards."]

    cell: Annotated[CellName, "The type of recurrent cell. Default: lstm."]
    activation: Annotated[Literal["sigmoid", "tanh"], "The activation function of an Elman cell. Default: sigmoid."]
    hidden: Annotated[int, "Units in each layer. This is also the length of a word vector.", 1, 16384]
    layers: Annotated[int, "Number of recurrent layers.", 1, 16]
    tied: Annotated[bool, "Use the same word vectors for input and output. Default: yes, except with Elman cells."]
    output: Annotated[
        Literal["full", "class", "sampled"],
        "The softmax that training uses: over all words, over word classes and then the words of one class, or over "
        "a sample of the words.",
    ]
    classes: Annotated[
        int,
        "Number of word classes, for --output class. Default: about the square root of the vocabulary's size.",
        1,
        MAX_VOCABULARY,
    ]
    clustering: Annotated[
        Literal["context", "frequency"],
        "Put words in a class because they have similar neighbours, or similar counts. "
        "Default: context, but frequency with Elman cells.",
    ]
    samples: Annotated[int, "Words drawn at random for --output sampled, in addition to a batch's words.", 1, 10**6]
    ngram_vectors: Annotated[
        int,
        "Give up to this many frequent n-grams a vector of their own, which makes a better and a larger model. "
        "0 turns them off. Default: as many as suit the text, for a GRU or LSTM of 64 units or more.",
        0,
        10**8,
    ]
    direct: Annotated[
        float,
        "Add this many million hashed n-gram weights, which form a maximum-entropy model that is trained with the "
        "network. Default: 0.",
        0,
        2000,
    ]
    direct_order: Annotated[int, "The longest n-gram that has --direct weights. Default: 3.", 1, 20]

    streams: Annotated[int, "The batch size: how many parts of the text are read side by side.", 1, 65536]
    bptt: Annotated[int, "Tokens of each stream in one batch. Gradients flow back through this many.", 1, 1024]
    learning_rate: Annotated[
        float, "Multiply the automatic learning rates by this factor. Default: 1, or 0.3 with --init.", 0, 10**9
    ]
    clip: Annotated[
        float,
        "Gradient clipping: limit the norm of the recurrent layers' gradient to X times the square root of the "
        "number of tokens in a batch. Default: 20.",
        1e-6,
        10**9,
    ]
    dropout: Annotated[float, "The fraction of units that are dropped at random during training.", 0, 0.9]
    weight_decay: Annotated[
        float,
        "How strongly weights are pulled towards zero. Over an epoch they are multiplied by about exp(-X), so 0.1 "
        "takes off about 10%, and 0 turns decay off.",
        0,
        10,
    ]
    seed: common.Seed

    device: common.DeviceForAnyJob
    threads: common.Threads
    precision: common.Precision
    checkpoint_every: Annotated[common.CheckpointEvery, "Default: 10, or more if saving is slow."]


DECLARED = declarations(TrainOptions)


def validate_train_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate training options, and return those that are not None."""
    return validate_options(DECLARED, options)
