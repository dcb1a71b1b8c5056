"""Fit the network to a user's labelled recordings."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from manystream.kernels.devices import open_device
from manystream.runtime.batches import OnError, skipping_bad_file
from manystream.runtime.devices import pick_device, pick_threads
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.families import VAD
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile
from manystream.runtime.options import validate_options
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress
from manystream.runtime.recordings import Paths, recordings
from manystream.runtime.wording import counted
from manystream.vad import learning
from manystream.vad.clips import NOT_SPEECH, SPEECH, Clips, feature_clips, features_of, held_out_mask, label_clips
from manystream.vad.framing import FRAME_SECONDS
from manystream.vad.labels.references import Reference, find_references, is_speech_at, validated_speech
from manystream.vad.methods import network
from manystream.vad.options import TRAINING, TrainOptions

FROM_SCRATCH_LEARNING_RATE = 4e-3
_FINE_TUNING_LEARNING_RATE = 5e-4
_DEFAULT_EPOCHS = 20
_MIN_DEFAULT_STEPS = 100


@dataclass(frozen=True)
class TrainingResult:
    """What training achieved. Each loss is the mean cross-entropy of a frame in the audio that was held out."""

    loss_before: float
    loss: float
    audio_seconds: float
    seconds: float  # that training took


def save(weights: network.Weights, path: FilePath, audio_seconds: float, valid_loss: float) -> None:
    """Write a model file. `manystream info` shows the two figures."""
    summary = {"audio_seconds": audio_seconds, "valid_loss": valid_loss}
    ModelFile("vad", network.VERSIONS["vad"], {"summary": summary}, weights).save(path)


def _read_clips(
    files: Mapping[str, FilePath], references: Mapping[str, Reference], channel: int | None, on_error: OnError
) -> Clips:
    """Return the clips of all labelled recordings, or raise an error if they are not enough to train on."""
    all_features = []
    all_labels = []
    for name, reference in references.items():
        with skipping_bad_file(on_error):
            features = features_of(files[name], channel=channel)
            speech = validated_speech(reference, files[name], len(features) * FRAME_SECONDS, {"channel": channel})
            frame_middles = (np.arange(len(features)) + 0.5) * FRAME_SECONDS
            all_features += feature_clips(features)
            all_labels += label_clips(is_speech_at(frame_middles, speech).astype(np.int8))
    labels = np.array(all_labels)
    if len(labels) < 2 or not (labels == NOT_SPEECH).any() or not (labels == SPEECH).any():
        raise InputError("training needs 10 seconds or more, with both speech and other sound; label more audio")
    return Clips(np.array(all_features), labels)


def _step_count(epochs: float | None, batches: float) -> int:
    """Return the number of updates, if the training clips fill so many batches."""
    steps_per_epoch = max(1, batches)
    if epochs is None:
        return max(round(_DEFAULT_EPOCHS * steps_per_epoch), _MIN_DEFAULT_STEPS)
    return max(round(epochs * steps_per_epoch), 1)


def _fit(
    weights: network.Weights, clips: Clips, options: dict[str, Any], device_name: str, progress: Progress
) -> tuple[network.Weights, float, float]:
    """Hold out some clips and train on the others. Return the best weights, and the loss before and with them."""
    is_held_out = held_out_mask(clips.labels)
    train_clips = clips.select(~is_held_out)
    valid_clips = clips.select(is_held_out)
    seed = options.get("seed", 0)
    default_rate = _FINE_TUNING_LEARNING_RATE
    if options.get("from_scratch"):
        weights = learning.random_weights(seed)
        default_rate = FROM_SCRATCH_LEARNING_RATE
    steps = _step_count(options.get("epochs"), len(train_clips.labels) / learning.BATCH_CLIPS)
    device = open_device(device_name, pick_threads(options.get("threads")))
    plan = learning.Plan(steps, options.get("learning_rate", default_rate), seed, device)

    amounts = f"{clips.labelled_seconds():,.0f} s of audio, {valid_clips.labelled_seconds():,.0f} s of it held out"
    step_count = counted(steps, "step")
    progress.say(f"{amounts}; {step_count} on {device_name}")
    with device.active():
        return learning.fit(weights, train_clips, valid_clips, plan, progress)


def train(
    audio: Paths,
    path: FilePath,
    *,
    labels: FilePath | None = None,
    verbose: bool = False,
    on_error: OnError = None,
    **options: Unpack[TrainOptions],
) -> TrainingResult:
    """Train the network on labelled recordings, and save it as `path`, which `detect` takes as its `model`.

    `labels` and `on_error` are as for `evaluate`.
    """
    start_time = time.monotonic()
    checked_options = validate_options(TRAINING, options)
    files = recordings(audio)
    is_from_scratch = checked_options.get("from_scratch", False)
    if is_from_scratch and "start_from" in checked_options:
        raise OptionError("--from-scratch cannot go with --start-from; drop one of them")
    check_outputs([path], [*files.values(), labels], VAD)
    device = pick_device(checked_options.get("device", "auto"))
    if len(files) == 1:
        on_error = None

    encoding = checked_options.get("encoding", "utf-8")
    references = find_references(files, labels, checked_options.get("speech_labels"), encoding, on_error)
    start_from = checked_options.get("start_from")
    weights = network.built_in_weights() if start_from is None else network.load(start_from)
    clips = _read_clips(files, references, checked_options.get("channel"), on_error)
    with Progress(verbose) as progress:
        weights, loss_before, loss = _fit(weights, clips, checked_options, device, progress)
        if loss >= loss_before:
            if is_from_scratch:
                raise InputError("training learned nothing that holds for the held-out audio; drop --from-scratch")
            progress.say("the network that training started from does best on the held-out audio, so it is saved")
    audio_seconds = clips.labelled_seconds()
    save(weights, path, audio_seconds, loss)
    return TrainingResult(loss_before, loss, audio_seconds, time.monotonic() - start_time)
