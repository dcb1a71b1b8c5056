"""Train a recogniser on a user's images."""

import json
import math
import os
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from manystream.dbn import origins
from manystream.dbn.data.sets import ImageSet, read_set
from manystream.dbn.fitting import Fitting
from manystream.dbn.frame import Frame
from manystream.dbn.layers import Layer
from manystream.dbn.material import Material, classes_of
from manystream.dbn.model import Recognizer
from manystream.dbn.options import READING, TRAINING, TrainOptions
from manystream.dbn.recipe import MANY_CLASSES, Recipe, plan
from manystream.dbn.run import Run
from manystream.dbn.steps import Examples
from manystream.dbn.storage import CHECKPOINT, VERSIONS, StoredModel
from manystream.kernels.devices import Device, open_device
from manystream.runtime.checkpoints import checkpoint_path, checkpoint_to_resume, resuming, save_final
from manystream.runtime.devices import host_memory, pick_device, pick_threads, watching_memory
from manystream.runtime.errors import DeviceError, InputError
from manystream.runtime.families import DBN
from manystream.runtime.files import FilePath
from manystream.runtime.modelfile import ModelFile, translate_read_errors
from manystream.runtime.options import checked_against
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress

SMALLER = "lower --hidden, --batch or --size"
_LARGEST_KEPT = 64  # arrays of larger images are scaled down
_BYTES_A_WEIGHT = 48
_MAY_CHANGE = ("device", "threads", "precision", "max_time", "resume", "checkpoint_every", *READING)  # on resuming


@dataclass(frozen=True)
class TrainingResult:
    model: Recognizer  # the best on the validation images
    error_rate: float  # on those
    epochs: float  # of fine-tuning
    seconds: float
    history: list[dict[str, float]]


def device_for(given: Mapping[str, Any]) -> Device:
    device, threads = pick_device(given.get("device", "auto")), pick_threads(given.get("threads"))
    return open_device(device, threads, given.get("precision"))


def paths_among(*sources: Any) -> list[Any]:
    return [source for source in sources if isinstance(source, str | os.PathLike)]


def _frame(found: ImageSet, classes: int, given: Mapping[str, Any]) -> Frame:
    if "size" not in given and found.array is not None and max(found.array.shape[1:]) <= _LARGEST_KEPT:
        return Frame.of(found.array)
    return Frame.square(given.get("size", 48 if classes > MANY_CLASSES else 28))


def _announce(progress: Progress, device: Device, stored: StoredModel, material: Material, recipe: Recipe) -> None:
    sizes, tuning = [stored.inputs, *recipe.hidden, len(stored.labels)], recipe.tuning
    weights = int(np.dot(sizes[:-1], sizes[1:]))
    if device.kind == "cpu" and _BYTES_A_WEIGHT * weights > host_memory():
        raise DeviceError(
            f"{weights:,} weights need {_BYTES_A_WEIGHT * weights / 1e9:.0f} GB, which is too much; {SMALLER}"
        )
    where = "a GPU" if device.kind == "gpu" else f"{device.threads} CPU thread(s)"
    progress.say(
        f"images:   {len(material.targets):,} of {stored.frame.height}x{stored.frame.width} in {sizes[-1]:,} classes, "
        f"and {len(material.valid_targets):,} to validate\n"
        f"model:    {'-'.join(map(str, sizes))}, {recipe.units} units on {stored.features}\n"
        f"training: {recipe.pretrain_epochs:.3g} epochs a layer, then up to {recipe.epochs:g} of {tuning.trainer} "
        f"in batches of {tuning.batch:,}, distortion {stored.training['distortion']:g}; {device.precision} on {where}"
    )


def _identity(given: Mapping[str, Any], *facts: Any) -> int:
    """Of the options that shape a run, and of facts about its data."""
    stored_as = {"learning_rate": "rate"}
    shaping = {stored_as.get(name, name): str(value) for name, value in given.items() if name not in _MAY_CHANGE}
    return zlib.crc32(json.dumps([shaping, facts], sort_keys=True).encode())


def _earlier(path: Path, identity: int, inputs: int) -> tuple[ModelFile, Recipe, list[Layer]]:
    """A run goes on by its own recipe, since defaults differ between devices and may between releases."""
    with resuming(path), translate_read_errors(path):
        file = ModelFile.load(path, {CHECKPOINT: VERSIONS[CHECKPOINT]})
        run = file.header["training"]["run"]
        if run["identity"] != identity:
            raise InputError(f"{path}: was made with other images or options; repeat those")
        recipe, layers = Recipe.from_record(run["recipe"]), StoredModel.from_file(file).layers
        planned = zip(pairwise([inputs, *recipe.hidden]), repeat(recipe.units))
        if [((layer.inputs, len(layer.bias)), layer.unit) for layer in layers] != list(planned)[: len(layers)]:
            raise ValueError("its layers are not those of its recipe")
        return file, recipe, layers


def train(
    images: Any, path: FilePath | None = None, *, labels: Any = None, valid: Any = None, valid_labels: Any = None,
    unlabelled: Any = None, verbose: bool = False, **options: Unpack[TrainOptions],
) -> TrainingResult:  # fmt: skip
    """Pre-train and fine-tune a network, and save it at `path`.

    A set of images is the path of an IDX, CSV, NumPy or GNT file or of a folder, an array, or a list of images. Labels
    are a path or a list, unless the set holds them. With no `valid` set, some images are held out.
    """
    started, given = time.monotonic(), checked_against(TRAINING, options)
    sources = {"images": images, "labels": labels, "valid": valid, "valid_labels": valid_labels}
    checkpoint = checkpoint_path(path)
    check_outputs([path, checkpoint], paths_among(*sources.values(), unlabelled), DBN)
    device = device_for(given)
    with Progress(verbose) as progress, watching_memory(SMALLER):
        resumed = checkpoint_to_resume(path, DBN, given.get("resume"), progress)
        with progress.explaining_delay("reading the images"):
            found, threads = read_set(images, labels, "train", given), pick_threads(given.get("threads"))
            classes = classes_of(found)
            features = given.get("features", "directions" if len(classes) > MANY_CLASSES else "pixels")
            stored = StoredModel(classes, _frame(found, len(classes), given), features, [])
            material = Material.of(stored, found, valid, valid_labels, given, threads)
            more = None if unlabelled is None else read_set(unlabelled, None, "train", given, stored.frame)
            all_images = None if more is None else np.concatenate([material.images, more.framed(stored.frame, threads)])
            del found, more
        # In a frame of 8 pixels a side, resampling blurs more than distortion helps.
        distortion = given.get("distortion", float(min(stored.frame.shape) >= 14))
        # Rectifiers on gradient features learn more slowly after pre-training than from random weights.
        is_better_without = features == "directions" and given.get("units") != "sigmoid" and unlabelled is None
        asked = {"pretrain_epochs": 0, **given} if is_better_without else given
        recipe = plan(asked, len(material.targets), len(classes), "sigmoid", distortion > 0, device.kind == "gpu")
        stored.training = {"distortion": distortion, "checksum": material.checksum}
        sizes = len(material.images if all_images is None else all_images), len(material.valid_targets)
        identity = _identity(given, material.checksum, sizes, distortion, features)
        earlier, recipe, layers = _earlier(resumed, identity, stored.inputs) if resumed else (None, recipe, [])
        _announce(progress, device, stored, material, recipe)
        if resumed:
            progress.say(f"resuming from {resumed}")
        examples, checked = material.on_device(device, stored, distortion)
        everything = examples if all_images is None else Examples.of(device, all_images, None, *examples[2:])
        del material, all_images

        fitting = Fitting(device, recipe, stored.inputs, len(classes), layers)
        unfinished = stored.training | {"run": {"identity": identity, "recipe": recipe.record()}}
        run = Run(
            device, progress, started + given.get("max_time", math.inf), checkpoint, given.get("checkpoint_every"),
            lambda: replace(stored, layers=fitting.layers, training=unfinished).as_file(CHECKPOINT), earlier,
        )  # fmt: skip
        fitting.pretrain(run, everything)
        stored.layers, position = fitting.fine_tune(run, examples, checked)
    stored.summary = {"error_rate": position.best[0], "epochs": position.history[-1]["epoch"]}
    if path is not None:
        save_final(stored.as_file(), path)
        origins.remember(stored.training["checksum"], sources, given)
    recognizer = Recognizer(stored, given.get("threads"))
    return TrainingResult(recognizer, **stored.summary, seconds=time.monotonic() - started, history=position.history)
