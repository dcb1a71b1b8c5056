"""Train the built-in network for voice activity detection, on Debian. Then score each method on held-out scenes."""

import argparse
from pathlib import Path
from typing import get_args

import numpy as np

from manystream import vad
from manystream.kernels.devices import open_device
from manystream.runtime.devices import pick_threads
from manystream.runtime.progress import Progress
from manystream.runtime.recordings import is_audio_name
from manystream.vad import learning, training
from manystream.vad.clips import CLIP_FRAMES, Clips, features_of
from manystream.vad.evaluation import compare
from manystream.vad.framing import FRAME_SECONDS, RATE
from manystream.vad.methods import network
from manystream.vad.options import MethodName

from vad_mixtures import SceneMixer
from vad_sources import SOURCES, files_of, load_sounds
from vad_teacher import Utterance, label

VALIDATION_SCENES = 300
TEST_SCENES = 300
NOISES_PER_HELD_OUT_NOISE = 10
READ_SPEECH_COPIES = 4  # each at other speeds, and each counting as a package

SoundsByPackage = list[list[np.ndarray]]


class ClipsWithProbabilities(Clips):
    """Clips whose labels are probabilities. Each batch draws its labels from them, so the network learns their mean."""

    random = np.random.default_rng(0)

    def select(self, index: slice | np.ndarray) -> Clips:
        """Return these clips with newly drawn labels."""
        probabilities = self.labels[index]
        is_speech = self.random.random(probabilities.shape, np.float32) < probabilities
        return Clips(self.features[index], is_speech.astype(np.int8))


def flatten(packages: SoundsByPackage) -> list[np.ndarray]:
    """Return the sounds of all packages in one list."""
    return [sound for sounds in packages for sound in sounds]


def labelled_voices(packages: SoundsByPackage) -> list[list[Utterance]]:
    """Return each package's utterances whose labels are not in doubt. A package with none is left out."""
    voices = []
    for sounds in packages:
        utterances = [utterance for utterance in map(label, sounds) if utterance is not None]
        if utterances:
            voices.append(utterances)
    return voices


def make_mixers(work_folder: Path, read_speech: Path) -> tuple[SceneMixer, SceneMixer]:
    """Return a mixer for training and one for validation, which have no voice, music or noise in common."""
    random = np.random.default_rng(0)
    sounds = {}
    for use, sources in SOURCES.items():
        sounds[use] = [load_sounds(files_of(source, work_folder), random) for source in sources]
    readings = sorted(path for path in read_speech.rglob("*") if is_audio_name(path))
    sounds["speech"] += [load_sounds(readings, random) for _ in range(READ_SPEECH_COPIES)]
    noises = flatten(sounds["noise"])
    valid_noises = noises[::NOISES_PER_HELD_OUT_NOISE]
    train_noises = [noise for index, noise in enumerate(noises) if index % NOISES_PER_HELD_OUT_NOISE]
    train_mixer = SceneMixer(labelled_voices(sounds["speech"]), flatten(sounds["music"]), train_noises, random)
    valid_voices = labelled_voices(sounds["held-out speech"])
    valid_mixer = SceneMixer(valid_voices, flatten(sounds["held-out music"]), valid_noises, random)
    return train_mixer, valid_mixer


def make_clips(mixer: SceneMixer, count: int) -> ClipsWithProbabilities:
    """Return the features and labels of `count` new scenes."""
    features = np.empty((count, CLIP_FRAMES, network.FEATURES), np.float16)
    labels = np.empty((count, CLIP_FRAMES), np.float16)
    for index in range(count):
        scene = mixer.scene()
        features[index] = features_of(scene.samples, RATE)
        labels[index] = scene.labels
    return ClipsWithProbabilities(features, labels)


def speech_segments(labels: np.ndarray) -> np.ndarray:
    """Return the start and end in seconds [segment, 2] of each run of speech frames."""
    changes = np.flatnonzero(np.diff(labels > 0.5, prepend=False, append=False))
    return changes.reshape(-1, 2) * FRAME_SECONDS


def print_evaluations(scenes: list[Utterance], model: Path) -> None:
    """Print how well each method finds the speech in the scenes."""
    references = [speech_segments(scene.labels) for scene in scenes]
    for method in get_args(MethodName):
        options = {"model": model} if method == "network" else {"method": method}
        detections = [vad.detect(scene.samples, RATE, scores=True, **options) for scene in scenes]
        print(method, compare(zip(detections, references, strict=True)))


def main() -> None:
    """Train and save the network that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the packages, which take 3 GB")
    parser.add_argument("read_speech", type=Path, help="a folder of continuous speech, such as a part of LibriSpeech")
    parser.add_argument("--scenes", type=int, default=32_000, help="how many scenes of 8 seconds to train on")
    parser.add_argument("--steps", type=int, default=30_000, help="how many updates to make")
    parser.add_argument("--output", type=Path, default=network.BUILT_IN, help="default: the built-in network's file")
    arguments = parser.parse_args()

    train_mixer, valid_mixer = make_mixers(arguments.work, arguments.read_speech)
    valid_clips = make_clips(valid_mixer, VALIDATION_SCENES).select(slice(None))
    train_clips = make_clips(train_mixer, arguments.scenes)
    device = open_device("cpu", pick_threads(None))
    plan = learning.Plan(arguments.steps, training.FROM_SCRATCH_LEARNING_RATE, seed=0, device=device)
    result = learning.fit(learning.random_weights(0), train_clips, valid_clips, plan, Progress(True))
    training.save(result.weights, arguments.output, train_clips.labelled_seconds(), result.loss)
    print_evaluations([valid_mixer.scene() for _ in range(TEST_SCENES)], arguments.output)


if __name__ == "__main__":
    main()
