"""Every option, declared once: type, help text and range feed both the functions and the command line."""

from typing import Annotated, Literal, TypedDict

from manystream.runtime.files import FilePath
from manystream.runtime.options import declarations

MethodName = Literal["network", "hmm", "energy", "cepstral", "band-variance", "amplitude-entropy", "spectral-entropy"]


class _AudioOptions(TypedDict, total=False):
    channel: Annotated[int, "Listen to this channel alone, counting from 1. Default: their mean.", 1, 1024]


class DetectOptions(_AudioOptions, total=False):
    """Keyword arguments of `detect` and `Stream`."""

    method: Annotated[MethodName, "Default: network."]
    model: Annotated[FilePath, "A network from `vad train`, in place of the built-in one."]
    threshold: Annotated[float, "Speech starts above this score, and ends below 0.7 of it. Default: 0.5.", 0.001, 1]
    min_speech: Annotated[float, "Shorter speech is dropped. Default: 0.1 seconds.", 0, 3600]
    min_silence: Annotated[float, "Shorter pauses are bridged. Default: 0.15 seconds.", 0, 3600]
    padding: Annotated[float, "Added before and after speech. Default: 0.03 seconds.", 0, 3600]


class _LabelOptions(TypedDict, total=False):
    speech_labels: Annotated[str, "The labels that mean speech, such as anna,bo. Default: found from their names."]
    encoding: Annotated[str, "Encoding of the labels, such as utf-16. Default: utf-8."]


class EvaluateOptions(DetectOptions, _LabelOptions, total=False):
    """Keyword arguments of `evaluate`."""


class TrainOptions(_AudioOptions, _LabelOptions, total=False):
    """Keyword arguments of `train`."""

    start_from: Annotated[FilePath, "The network to go on from. Default: the built-in one."]
    from_scratch: Annotated[bool, "Start from random weights, which takes hours of audio."]
    epochs: Annotated[float, "Passes over the audio. Default: 20, or more for a few minutes of it.", 1e-3, 10**6]
    learning_rate: Annotated[float, "The highest learning rate. Default: 0.0005, or 0.004 from scratch.", 1e-9, 1]
    seed: Annotated[int, "Default: 0.", 0, 2**63 - 1]
    device: Annotated[Literal["auto", "cpu", "cuda"], "Default: auto, a GPU if there is one."]
    threads: Annotated[int, "CPU threads. Default: the cores, up to 16.", 1, 1024]


DETECTING = declarations(DetectOptions)
EVALUATING = declarations(EvaluateOptions)
TRAINING = declarations(TrainOptions)
