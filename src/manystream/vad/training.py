"""Fit the network to a user's labelled recordings."""

import time
import warnings
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from manystream.runtime.devices import pick_device, pick_threads
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.files import FilePath, check_outputs
from manystream.runtime.modelfile import ModelFile
from manystream.runtime.options import checked_against
from manystream.runtime.progress import Progress
from manystream.vad.audio import Paths, mono, recordings
from manystream.vad.detection import in_blocks
from manystream.vad.framing import FRAME_SECONDS, Framer
from manystream.vad.labels import check_within, is_speech_at, references
from manystream.vad.methods import network
from manystream.vad.options import TRAINING, TrainOptions

_HELD_OUT, _FEWEST_STEPS = 8, 100  # one clip in so many


@dataclass(frozen=True)
class TrainingResult:
    """Losses are cross-entropies a frame, on the audio that was held out."""

    loss_before: float
    loss: float
    audio_seconds: float
    seconds: float


def features_of(audio: Any, rate: float | None = None, channel: int | None = None) -> np.ndarray:
    with in_blocks(audio, rate) as (blocks, own_rate):
        framer, stages = Framer(own_rate), network.features()
        parts = [stages.push(framer.push(mono(block, channel), False), False) for block in blocks]
        parts.append(stages.push(framer.push(np.zeros(0, np.float32), True), True))
    return np.concatenate(
        [np.zeros((0, network.FEATURES)), *(own for own in parts if own is not None)], dtype=np.float16
    )


def save(weights: network.Weights, path: FilePath, summary: dict[str, Any]) -> None:
    ModelFile("vad", network.VERSIONS["vad"], {"summary": summary}, weights).save(path)


def train(
    audio: Paths,
    path: FilePath,
    *,
    labels: FilePath | None = None,
    verbose: bool = False,
    **options: Unpack[TrainOptions],
) -> TrainingResult:
    """`labels` are as for `evaluate`. Give the saved network to `detect` as its `model`."""
    started, given, files = time.monotonic(), checked_against(TRAINING, options), recordings(audio)
    if given.get("from_scratch") and "start_from" in given:
        raise OptionError("--from-scratch cannot go with --start-from; drop one of them")
    check_outputs([path], [*files.values(), labels])
    device, wanted = pick_device(given.get("device", "auto")), references(files, labels)
    start, seed = network.load(given.get("start_from", network.BUILT_IN)), given.get("seed", 0)
    import torch

    from manystream.vad import learning

    inputs, targets = [], []
    for name, file in files.items():
        features = features_of(file, channel=given.get("channel"))
        check_within(wanted[name], len(features) * FRAME_SECONDS, file)
        truth = is_speech_at((np.arange(len(features)) + 0.5) * FRAME_SECONDS, wanted[name]).astype(np.int8)
        for at in range(0, len(features), learning.CLIP):
            own, missing = slice(at, at + learning.CLIP), max(0, at + learning.CLIP - len(features))
            inputs.append(np.pad(features[own], ((0, missing), (0, 0)), "edge"))
            targets.append(np.pad(truth[own], (0, missing), constant_values=learning.UNKNOWN))
    clips, held = learning.Clips(np.array(inputs), np.array(targets)), np.arange(len(inputs))[::-1] % _HELD_OUT == 0
    if len(inputs) < 2 or not ((clips.labels == 0).any() and (clips.labels == 1).any()):
        raise InputError("training needs 10 seconds or more, with both speech and other sound; label more audio")
    steps = given.get("epochs", 20) * max(1, (~held).sum() / learning.BATCH)
    steps = max(round(steps), 1 if "epochs" in given else _FEWEST_STEPS)
    heard = (clips.labels >= 0).sum() * FRAME_SECONDS
    start, rate = (learning.first_weights(seed), 4e-3) if given.get("from_scratch") else (start, 5e-4)
    parts, threads = [learning.Clips(*(own[mask] for own in clips)) for mask in (~held, held)], torch.get_num_threads()
    with Progress(verbose) as progress:
        progress.say(f"{heard:,.0f} s of audio, an eighth of it held out; {steps:,} steps on {device}")
        try:
            torch.set_num_threads(pick_threads(given.get("threads")))
            weights, before, after = learning.fit(
                start, parts[0], parts[1], steps, given.get("learning_rate", rate), seed, device, progress
            )
        finally:
            torch.set_num_threads(threads)
    if after >= before:
        warnings.warn("training did not help on the held-out audio, so the weights are unchanged", stacklevel=2)
    save(weights, path, {"audio_seconds": float(heard), "valid_loss": after})
    return TrainingResult(before, after, float(heard), time.monotonic() - started)
