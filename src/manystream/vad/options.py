"""The options of voice activity detection. The Python functions and the command line both take them from here."""

from typing import Annotated, Literal, TypedDict

from manystream.runtime import options as common
from manystream.runtime.files import FilePath
from manystream.runtime.options import Metavar, declarations

MethodName = Literal["network", "hmm", "energy", "cepstral", "band-variance", "amplitude-entropy", "spectral-entropy"]
FormatName = Literal["text", "json", "csv", "audacity", "rttm", "kaldi"]
_Seconds = Annotated[float, Metavar("SECONDS"), 0, 3600]


class _AudioOptions(TypedDict, total=False):
    channel: common.Channel
    threads: common.Threads


class DetectOptions(_AudioOptions, total=False):
    """Keyword arguments of `detect` and `Stream`."""

    method: Annotated[MethodName, "How speech is told from noise. Default: network, a small neural network."]
    model: Annotated[FilePath, "Use this network, made by `vad train`, in place of the built-in one."]
    threshold: Annotated[
        float, "Speech starts when the score rises above X, and ends when it falls below 0.7 X. Default: 0.5.", 0.001, 1
    ]
    min_speech: Annotated[_Seconds, "Drop stretches of speech that are shorter than this. Default: 0.1."]
    min_silence: Annotated[_Seconds, "Count pauses that are shorter than this as speech. Default: 0.15."]
    max_speech: Annotated[
        float,
        "Cut stretches that are longer than this, padding included, at their best pauses. Default: no limit.",
        Metavar("SECONDS"),
        0.1,
        10**6,
    ]
    padding: Annotated[_Seconds, "Extend each stretch of speech by this much at both ends. Default: 0.03."]
    device: Annotated[common.Device, "Detection always runs on the CPU, so cuda is refused. Default: auto."]


class _LabelOptions(TypedDict, total=False):
    speech_labels: Annotated[
        str,
        "The labels that mark speech, such as anna,bo. Default: inferred from the labels' names.",
        Metavar("LABELS"),
    ]
    encoding: common.Encoding


class EvaluateOptions(DetectOptions, _LabelOptions, total=False):
    """Keyword arguments of `evaluate`."""


class TrainOptions(_AudioOptions, _LabelOptions, total=False):
    """Keyword arguments of `train`."""

    start_from: Annotated[FilePath, "Start from this network's weights. Default: the built-in network."]
    from_scratch: Annotated[bool, "Start from random weights. This needs hours of labelled audio."]
    epochs: Annotated[float, "Passes over the audio. Default: 20, or more if there are only minutes.", 1e-3, 10**6]
    learning_rate: Annotated[float, "The peak learning rate. Default: 0.0005, or 0.004 with --from-scratch.", 1e-9, 1]
    seed: common.Seed
    device: common.DeviceForAnyJob


DETECTING = declarations(DetectOptions)
EVALUATING = declarations(EvaluateOptions)
TRAINING = declarations(TrainOptions)
