"""Train a recogniser on a user's images."""

import json
import math
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from manystream.dbn import adaptation, origins
from manystream.dbn.data.image_set import ImageSet
from manystream.dbn.data.sets import is_path, read_set
from manystream.dbn.dataset import Dataset, classes_of
from manystream.dbn.fitting import Fitting
from manystream.dbn.frame import Frame
from manystream.dbn.intervals import error_interval
from manystream.dbn.layers import Layer
from manystream.dbn.model import Recognizer
from manystream.dbn.options import READING, TRAINING, TrainOptions
from manystream.dbn.recipe import MANY_CLASSES, Recipe, plan
from manystream.dbn.run import Run
from manystream.dbn.storage import CHECKPOINT, VERSIONS, StoredModel
from manystream.kernels.devices import Device, open_device
from manystream.runtime.checkpoints import checkpoint_path, checkpoint_to_resume, resuming, save_final
from manystream.runtime.devices import host_memory, pick_device, pick_threads, watching_memory
from manystream.runtime.errors import DeviceError, InputError
from manystream.runtime.families import DBN
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.runtime.options import validate_options
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress
from manystream.runtime.wording import counted

_MEMORY_ADVICE = "lower --hidden, --batch or --size"
_BYTES_PER_WEIGHT = 48  # in training
_MAX_UNSCALED_SIDE = 64  # arrays of larger images are scaled down
MIN_DISTORTED_SIDE = 14  # in a frame of 8 pixels a side, resampling blurs more than distortion helps
_MAY_CHANGE_ON_RESUMING = ("device", "threads", "precision", "max_time", "resume", "checkpoint_every", *READING)
_NAMES_IN_IDENTITY = {"learning_rate": "rate"}  # stored checkpoints know an option by this name


@dataclass(frozen=True)
class TrainingResult:
    """What `train` returns."""

    model: Recognizer  # with the weights that did best on the validation images
    error_rate: float  # on those images
    error_interval: tuple[float, float]  # its 95% confidence interval
    valid_images: int  # 0 if the set was too small to spare any; the error rate is then that of the training images
    epochs: float  # of fine-tuning
    seconds: float
    history: list[dict[str, float]]  # a row for each report of fine-tuning


class _Start(NamedTuple):
    """The point from which a run starts."""

    recipe: Recipe
    layers: list[Layer]  # whose pre-training is over
    checkpoint: ModelFile | None
    model: StoredModel  # with no layers


def open_training_device(options: Mapping[str, Any]) -> Device:
    """Open the device that the options "device", "threads" and "precision" ask for."""
    name = pick_device(options.get("device", "auto"))
    return open_device(name, pick_threads(options.get("threads")), options.get("precision"))


def paths_among(*sources: Any) -> list[FilePath]:
    """Return those of the sources that are paths, and not data in memory."""
    return [source for source in sources if is_path(source)]


def _choose_frame(image_set: ImageSet, classes: int, options: Mapping[str, Any]) -> Frame:
    if "size" in options:
        return Frame.square(options["size"])
    if image_set.array is not None and max(image_set.array.shape[1:]) <= _MAX_UNSCALED_SIDE:
        return Frame.of(image_set.array)
    return Frame.square(48 if classes > MANY_CLASSES else 28)


def _read_labelled(
    sources: Mapping[str, Any], options: Mapping[str, Any], initial: StoredModel | None, threads: int
) -> tuple[StoredModel, Dataset]:
    """Read the labelled images. Return a model that suits them and has no layers yet, and the images in its frame."""
    image_set = read_set(sources["images"], sources["labels"], "train", options, initial.frame if initial else None)
    classes = classes_of(image_set, initial.labels if initial else ())
    frame = initial.frame if initial else _choose_frame(image_set, len(classes), options)
    usual_distortion = 1.0 if min(frame.shape) >= MIN_DISTORTED_SIDE else 0.0
    distortion = options.get("distortion", usual_distortion)
    knows_non_characters = options.get("non_characters", distortion > 0)
    # Gradients make fewer errors. Pixels are quicker for one image at a time, and gain from pre-training.
    usual_features = "directions" if knows_non_characters or len(classes) > MANY_CLASSES else "pixels"
    features = initial.features if initial else options.get("features", usual_features)
    model = StoredModel(classes, frame, features, layers=[], knows_non_characters=knows_non_characters)
    dataset = Dataset.of(model, image_set, sources["valid"], sources["valid_labels"], options, threads)
    model.training = {"distortion": distortion, "checksum": dataset.checksum}
    return model, dataset


def _join_unlabelled(
    dataset: Dataset, unlabelled: Any, frame: Frame, options: Mapping[str, Any], threads: int
) -> np.ndarray:
    """Read the unlabelled images, and return the training images followed by them."""
    image_set = read_set(unlabelled, None, "train", options, frame)
    return np.concatenate([dataset.images, image_set.framed(frame, threads)])


def _plan_recipe(
    options: Mapping[str, Any], model: StoredModel, dataset: Dataset, device: Device, has_unlabelled: bool
) -> Recipe:
    # Rectifiers on gradient features learn more slowly after pre-training than from random weights.
    asks_for_pretraining = has_unlabelled or "gibbs_steps" in options or options.get("persistent")
    if model.features == "directions" and options.get("units") != "sigmoid" and not asks_for_pretraining:
        options = {"pretrain_epochs": 0, **options}
    distorted = model.training["distortion"] > 0
    return plan(options, len(dataset.targets), len(model.labels), "sigmoid", distorted, on_gpu=device.kind == "gpu")


def _run_identity(options: Mapping[str, Any], model: StoredModel, dataset: Dataset, pretraining_images: int) -> int:
    """Return a checksum of the data and of the options that shape a run. A checkpoint resumes only if it matches."""
    shaping = {}
    for name, value in options.items():
        if name not in _MAY_CHANGE_ON_RESUMING:
            shaping[_NAMES_IN_IDENTITY.get(name, name)] = str(value)
    sizes = pretraining_images, len(dataset.valid_targets)
    facts = dataset.checksum, sizes, model.training["distortion"], model.features
    return zlib.crc32(json.dumps([shaping, facts], sort_keys=True).encode())


def _load_checkpoint(
    path: Path, options: Mapping[str, Any], model: StoredModel, dataset: Dataset, pretraining_images: int
) -> _Start:
    """Return the start of a resumed run.

    It keeps its recipe, inputs and outputs, since defaults differ between devices and releases.
    """
    with resuming(path), translate_read_errors(path):
        file = ModelFile.load(path, {CHECKPOINT: VERSIONS[CHECKPOINT]})
        record = file.header["training"]["run"]
        stored = StoredModel.from_file(file)
        model = replace(model, features=stored.features, knows_non_characters=stored.knows_non_characters)
        if record["identity"] != _run_identity(options, model, dataset, pretraining_images):
            raise InputError(f"{path}: was made with other images or options; repeat those")
        recipe = Recipe.from_record(record["recipe"])
        layers = stored.layers
        planned = [(below, above, recipe.units) for below, above in pairwise([model.inputs, *recipe.hidden])]
        if [(layer.inputs, layer.outputs, layer.unit) for layer in layers] != planned[: len(layers)]:
            raise ValueError("its layers are not those of its recipe")
        return _Start(recipe, layers, file, model)


def _layer_sizes(model: StoredModel, recipe: Recipe) -> list[int]:
    return [model.inputs, *recipe.hidden, model.outputs]


def _check_memory(device: Device, sizes: list[int]) -> None:
    weights = sum(below * above for below, above in pairwise(sizes))
    needed = _BYTES_PER_WEIGHT * weights
    if device.kind == "cpu" and needed > host_memory():
        raise DeviceError(f"{weights:,} weights need {needed / 1e9:.0f} GB, which is too much; {_MEMORY_ADVICE}")


def _describe_run(device: Device, model: StoredModel, dataset: Dataset, recipe: Recipe) -> str:
    height, width = model.frame.shape
    sizes = "-".join(map(str, _layer_sizes(model, recipe)))
    pretrain_epochs = f"{recipe.pretrain_epochs:.3g}"
    epoch_noun = "epoch" if pretrain_epochs == "1" else "epochs"
    hardware = "a GPU" if device.kind == "gpu" else counted(device.threads, "CPU thread")
    return (
        f"images:   {len(dataset.targets):,} of {height}x{width} in {len(model.labels):,} classes, "
        f"and {len(dataset.valid_targets):,} to validate\n"
        f"model:    {sizes}, {recipe.units} units on {model.features}\n"
        f"training: {pretrain_epochs} {epoch_noun} a layer, then up to {recipe.epochs:g} of {recipe.tuning.trainer} "
        f"in batches of {recipe.tuning.batch:,}, distortion {model.training['distortion']:g}; "
        f"{device.precision} on {hardware}"
    )


def train(
    images: Any, path: FilePath | None = None, *, labels: Any = None, valid: Any = None, valid_labels: Any = None,
    unlabelled: Any = None, verbose: bool = False, **options: Unpack[TrainOptions],
) -> TrainingResult:  # fmt: skip
    """Pre-train and fine-tune a network, and save it at `path`.

    A set of images is the path of an IDX, CSV, NumPy or GNT file or of a folder, an array, or a list of images. Labels
    are a path or a list, unless the set holds them. With no `valid` set, some images are held out.
    """
    started = time.monotonic()
    settings = validate_options(TRAINING, options)
    sources = {"images": images, "labels": labels, "valid": valid, "valid_labels": valid_labels}
    checkpoint = checkpoint_path(path)
    check_outputs([path, checkpoint], paths_among(*sources.values(), unlabelled), DBN)
    initial = adaptation.load_start(settings, has_unlabelled=unlabelled is not None)
    device = open_training_device(settings)
    threads = pick_threads(settings.get("threads"))

    with Progress(verbose) as progress, watching_memory(_MEMORY_ADVICE):
        resume_path = checkpoint_to_resume(path, DBN, settings.get("resume"), progress)
        with progress.explaining_delay("reading the images"):
            model, dataset = _read_labelled(sources, settings, initial, threads)
            pretraining_images = dataset.images
            if unlabelled is not None:
                pretraining_images = _join_unlabelled(dataset, unlabelled, model.frame, settings, threads)

        if initial:
            settings = adaptation.with_defaults(settings, initial, len(dataset.targets))
            settings["init"] = adaptation.checksum_of(initial)  # what the run's identity depends on
        recipe = _plan_recipe(settings, model, dataset, device, has_unlabelled=unlabelled is not None)
        start = _Start(recipe, [], None, model)
        if resume_path:
            start = _load_checkpoint(resume_path, settings, model, dataset, len(pretraining_images))
            model = start.model
        identity = _run_identity(settings, model, dataset, len(pretraining_images))
        _check_memory(device, _layer_sizes(model, start.recipe))
        progress.say(_describe_run(device, model, dataset, start.recipe))
        if resume_path:
            progress.say(f"resuming from {resume_path}")

        examples, valid_examples = dataset.on_device(device, model, model.training["distortion"])
        pretraining_examples = examples._replace(targets=dataset.targets, weights=None)  # without the non-characters
        if unlabelled is not None:
            pretraining_examples = examples.with_unlabelled(device, pretraining_images)
        valid_images = 0 if dataset.valid_images is dataset.images else len(dataset.valid_targets)
        del dataset, pretraining_images  # the device has what training needs

        layers = adaptation.extended(initial, model.labels, model.knows_non_characters).layers if initial else None
        fitting = Fitting(device, start.recipe, model.inputs, model.outputs, layers or start.layers)

        def snapshot() -> ModelFile:
            training = model.training | {"run": {"identity": identity, "recipe": start.recipe.record()}}
            return replace(model, layers=[] if initial else fitting.layers, training=training).as_file(CHECKPOINT)

        run = Run(
            device,
            progress,
            deadline=started + settings.get("max_time", math.inf),
            checkpoint=checkpoint,
            checkpoint_every=settings.get("checkpoint_every"),
            snapshot=snapshot,
            resume_from=start.checkpoint,
        )
        fitting.pretrain(run, pretraining_examples)
        model.layers, position = fitting.fine_tune(run, examples, valid_examples, len(model.labels))

    error_rate, _ = position.best
    epochs = position.history[-1]["epoch"]
    model.summary = {"error_rate": error_rate, "valid_images": valid_images, "epochs": epochs}
    if path is not None:
        save_final(model.as_file(), path)
        origins.remember(model.training["checksum"], sources, settings)
    interval = error_interval(round(error_rate * valid_images), valid_images)
    seconds = time.monotonic() - started
    return TrainingResult(
        Recognizer(model, threads), error_rate, interval, valid_images, epochs, seconds, position.history
    )
