"""Every training option, declared once: type, help text and range feed both `train` and the command line."""

from functools import partial
from typing import Annotated, Literal, TypedDict

from manystream.runtime.files import FilePath
from manystream.runtime.options import checked_against, declarations

MAX_VOCABULARY = 5_000_000


class TrainOptions(TypedDict, total=False):
    """Keyword arguments of `train`. Whatever is left out, or None, is picked to suit the text and device."""

    preset: Annotated[Literal["fast", "balanced", "best"], "Trade time for quality. Default: balanced."]
    max_time: Annotated[float, "Fit the schedule into this many seconds.", 0.001, 10**9]
    epochs: Annotated[float, "Train for exactly this many passes over the text.", 0.001, 10**6]
    resume: Annotated[bool, "Continue from the checkpoint, or start afresh. Default: the same command continues."]
    init: Annotated[FilePath, "Start from this model, keeping its shape and adding the text's new words."]
    plot: Annotated[FilePath, "Draw the learning curve in this PNG, SVG or PDF file."]

    normalize: Annotated[
        bool, "Split sentences, fold case and punctuation, and spell out numerals. Default: for raw prose only."
    ]
    language: Annotated[str, "en or zh: whose numerals to spell out. Default: told from the text."]
    unit: Annotated[
        Literal["word", "char", "subword"], "Default: word, or char for unsegmented Chinese, Japanese or Thai."
    ]
    tokenizer: Annotated[
        FilePath, "Use a recogniser's word pieces: a hub name, tokenizer.json, a SentencePiece model or tokens.txt."
    ]
    encoding: Annotated[str, "Encoding of the text files. Default: utf-8."]
    min_count: Annotated[int, "Words seen fewer times become <unk>. Default: 1.", 1, 10**12]
    max_vocab: Annotated[int, "Keep this many words at most, </s> and <unk> included.", 3, MAX_VOCABULARY]
    vocab: Annotated[FilePath, "Take the vocabulary from this list, a word first on each line."]
    context: Annotated[
        Literal["carry", "independent"],
        "Carry state across sentences, or start each afresh. Default: independent for normalised text, else carry.",
    ]
    reverse: Annotated[bool, "Read sentences from right to left."]

    cell: Annotated[Literal["elman", "gru", "lstm"], "Default: lstm."]
    activation: Annotated[Literal["sigmoid", "tanh"], "Of an Elman cell. Default: sigmoid."]
    hidden: Annotated[int, "Units in each layer, and in a word vector.", 1, 16384]
    layers: Annotated[int, "Recurrent layers.", 1, 16]
    tied: Annotated[bool, "Share word vectors between input and output. Default: yes, except for Elman."]
    output: Annotated[Literal["full", "class", "sampled"], "The softmax that training uses."]
    classes: Annotated[int, "Classes of a class softmax. Default: about √vocabulary.", 1, MAX_VOCABULARY]
    clustering: Annotated[
        Literal["context", "frequency"], "How words are put in classes. Default: context, but frequency for Elman."
    ]
    samples: Annotated[int, "Words drawn for a sampled softmax, beside a window's own.", 1, 10**6]
    direct: Annotated[float, "Millions of hashed maximum-entropy n-gram weights. Default: 0.", 0, 2000]
    direct_order: Annotated[int, "The longest n-gram that they cover. Default: 3.", 1, 20]

    streams: Annotated[int, "Streams of sentences that advance in step.", 1, 65536]
    bptt: Annotated[int, "Time steps in a window of back-propagation.", 1, 1024]
    learning_rate: Annotated[float, "A multiple of the rates picked for the streams. Default: 1.", 0, 10**9]
    clip: Annotated[float, "Limit on the gradient's length, per √token. Default: 20.", 1e-6, 10**9]
    dropout: Annotated[float, "Share of units dropped in training.", 0, 0.9]
    weight_decay: Annotated[float, "Weights shrink by e to the minus this, each epoch.", 0, 10]
    seed: Annotated[int, "Default: 0.", 0, 2**63 - 1]

    device: Annotated[Literal["auto", "cpu", "cuda"], "Default: auto, a GPU if there is one."]
    threads: Annotated[int, "CPU threads. Default: the cores, up to 16.", 1, 1024]
    precision: Annotated[
        Literal["fp32", "bf16", "int16", "fp16"],
        "Operands of matrix products. Default: the device's fastest. int16 is for CPUs, fp16 for GPUs.",
    ]
    checkpoint_every: Annotated[float, "Seconds between checkpoints. Default: 10, more for big models.", 0, 10**9]


DECLARED = declarations(TrainOptions)
checked = partial(checked_against, DECLARED)
