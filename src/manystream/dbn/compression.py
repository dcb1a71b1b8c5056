"""Make a model smaller and quicker by low rank, pruning and 8-bit weights, with retraining."""

import math
import os
import tempfile
import time
import timeit
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from manystream.dbn import origins
from manystream.dbn.data.sets import read_set
from manystream.dbn.dataset import Dataset
from manystream.dbn.layers import Layer
from manystream.dbn.model import Recognizer
from manystream.dbn.network import Network
from manystream.dbn.options import COMPRESSING, CompressOptions
from manystream.dbn.pruning import PRUNING_ENDS, Pruning, block_count
from manystream.dbn.recipe import default_epochs, plan_tuning
from manystream.dbn.run import Run
from manystream.dbn.storage import StoredModel
from manystream.dbn.training import open_training_device, paths_among
from manystream.kernels import LANES, padded
from manystream.runtime.devices import pick_threads, watching_memory
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.families import DBN
from manystream.runtime.files import FilePath
from manystream.runtime.options import validate_options
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress
from manystream.runtime.sizes import parse_size

_DEFAULT_SPARSITY = 0.9
_TIMED_IMAGES = 200
_HEADER_SLACK = 256  # bytes by which the numbers in a file's header may grow


class Measures(NamedTuple):
    """A model's size, speed and accuracy."""

    bytes: int
    microseconds: float  # for one image, from the network's inputs to its probabilities
    error_rate: float | None  # on the validation images, if there are any


@dataclass(frozen=True)
class CompressionResult:
    """What `compress` returns."""

    model: Recognizer
    before: Measures
    after: Measures


def factored(layer: Layer, rank: int) -> list[Layer]:
    """Return two layers whose product has this rank, W ≈ (U √S)(√S Vᵀ), or the layer itself if that is no larger."""
    weights = layer.weights
    if padded(rank) * sum(weights.shape) >= weights.size:
        return [layer]
    left, singular_values, right = np.linalg.svd(weights, full_matrices=False)
    roots = np.sqrt(singular_values[:rank])
    return [
        Layer.of("linear", left[:, :rank] * roots, np.zeros(rank)),
        Layer.of(layer.unit, roots[:, None] * right[:rank], layer.bias),
    ]


def _file_size(model: StoredModel) -> int:
    """Return the size of the model's file in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        model.as_file().save(path)
        return path.stat().st_size


def _with_bits(model: StoredModel, layers: list[Layer], bits: int) -> StoredModel:
    """Return the model with these layers, each in the form in which it is stored."""
    return replace(model, layers=[layer.stored(bits) for layer in layers])


def _microseconds_per_image(recognizer: Recognizer, images: np.ndarray) -> float:
    inputs = list(recognizer._network_inputs(images))

    def decode_each() -> None:
        for row in inputs:
            recognizer._decoder.decode_one(row)

    return 1e6 * min(timeit.repeat(decode_each, number=1, repeat=10)) / len(inputs)


def _measure(model: StoredModel, dataset: Dataset | None, threads: int) -> Measures:
    """Measure a model on the validation images. With no dataset, it is timed on noise."""
    recognizer = Recognizer(model, threads)
    if dataset is None:
        noise = np.random.default_rng(0).integers(256, size=(_TIMED_IMAGES, *model.frame.shape), dtype=np.uint8)
        return Measures(_file_size(model), _microseconds_per_image(recognizer, noise), error_rate=None)
    microseconds = _microseconds_per_image(recognizer, dataset.valid_images[:_TIMED_IMAGES])
    evaluation = recognizer._evaluate_framed(dataset.valid_images, dataset.valid_targets)
    return Measures(_file_size(model), microseconds, evaluation.error_rate)


def _blocks_that_fit(model: StoredModel, max_size: str | int, bits: int) -> int | None:
    """Return how many blocks of weights a file of this size can hold, or None if the whole model fits."""
    limit = parse_size(max_size, "--max-size") - _HEADER_SLACK
    if _file_size(_with_bits(model, model.layers, bits)) <= limit:
        return None
    empty_layers = [Layer.of(layer.unit, np.zeros_like(layer.weights), layer.bias) for layer in model.layers]
    overhead = _file_size(_with_bits(model, empty_layers, bits))
    block_bytes = LANES * bits // 8
    smallest = overhead + block_bytes * len(model.layers)  # each layer keeps a block
    if limit < smallest:
        raise OptionError(
            f"--max-size {max_size} is below this model's smallest possible size, {smallest + _HEADER_SLACK:,} bytes; "
            "raise it, add --rank, or train with a smaller --hidden"
        )
    return (limit - overhead) // block_bytes


def _blocks_to_keep(model: StoredModel, options: Mapping[str, Any], bits: int) -> int:
    """Return the number of blocks that meets both --sparsity and --max-size."""
    has_other_goal = "rank" in options or "max_size" in options
    sparsity = options.get("sparsity", 0 if has_other_goal else _DEFAULT_SPARSITY)
    total = block_count([layer.weights for layer in model.layers])
    blocks = max(len(model.layers), round(total * (1 - sparsity)))
    fitting = _blocks_that_fit(model, options["max_size"], bits) if "max_size" in options else None
    return blocks if fitting is None else min(blocks, fitting)


def _find_training_data(model: StoredModel, model_path: FilePath | None, threads: int) -> Dataset | None:
    """Return the data that the model was trained on, if it is where it was and has not changed."""
    origin = origins.find(model.training, model_path)
    if origin is None:
        return None
    paths, reading = origin
    image_set = read_set(paths["images"], paths.get("labels"), "train", reading, model.frame)
    dataset = Dataset.of(model, image_set, paths.get("valid"), paths.get("valid_labels"), reading, threads)
    return dataset if dataset.checksum == model.training.get("checksum") else None


def _retrain(
    model: StoredModel, dataset: Dataset, blocks: int, options: Mapping[str, Any], progress: Progress, deadline: float
) -> list[Layer]:
    """Return the model's layers after fine-tuning that prunes them to this many blocks."""
    device = open_training_device(options)
    count = len(dataset.targets)
    distortion = model.training["distortion"]
    units = "sigmoid" if any(layer.unit == "sigmoid" for layer in model.layers) else "relu"
    if distortion:  # a smaller network lacks the capacity for both kinds of noise
        options = {"dropout": 0, **options}
    tuning = plan_tuning(options, count, units, distorted=distortion > 0, on_gpu=device.kind == "gpu")
    examples, valid_examples = dataset.on_device(device, model, distortion)
    network = Network(device, model.layers)
    stage = Pruning(network, examples, tuning, key=(options.get("seed", 0), 0), final_blocks=blocks)
    epochs = options.get("epochs", default_epochs(count))
    halfway_through_recovery = (1 + PRUNING_ENDS) / 2
    run = Run(device, progress, deadline)
    validate = network.validator(valid_examples, len(model.labels))
    run.finish(stage, "retraining", epochs, validate=validate, best_from=halfway_through_recovery)
    stage.finish_pruning()
    return network.layers()


def _factor_model(original: StoredModel, rank: int | None) -> StoredModel:
    """Return a copy of the model in which each layer is factored if that helps. It has no record of its images."""
    layers = original.layers
    if rank is not None:
        layers = [factor for layer in layers for factor in factored(layer, rank)]
    return replace(original, layers=layers, training={"distortion": original.training["distortion"]})


def compress(
    model: FilePath | Recognizer, path: FilePath | None = None, *, images: Any = None, labels: Any = None,
    valid: Any = None, valid_labels: Any = None, verbose: bool = False, **options: Unpack[CompressOptions],
) -> CompressionResult:  # fmt: skip
    """Compress a model, retraining it on `images`, and save it at `path`.

    With no `images`, it looks for those that the model was trained on, on this machine.
    """
    started = time.monotonic()
    settings = validate_options(COMPRESSING, options)
    bits = settings.get("bits", 8)
    threads = pick_threads(settings.get("threads"))
    if bits not in (8, 32):
        raise OptionError(f"--bits cannot be {bits}; choose 8 or 32")
    if images is None and any(source is not None for source in (labels, valid, valid_labels)):
        raise OptionError("labels and --valid need the training images; give those after the model")
    check_outputs([path], paths_among(model, images, labels, valid, valid_labels), DBN)
    model_path = None if isinstance(model, Recognizer) else os.fspath(model)
    original = model._stored if isinstance(model, Recognizer) else StoredModel.load(model)

    with Progress(verbose) as progress, watching_memory("lower --batch"):
        compressed = _factor_model(original, settings.get("rank"))
        blocks = _blocks_to_keep(compressed, settings, bits)
        if images is None:
            dataset = _find_training_data(original, model_path, threads)
        else:
            image_set = read_set(images, labels, "train", settings, original.frame)
            dataset = Dataset.of(original, image_set, valid, valid_labels, settings, threads)

        layers = compressed.layers
        is_factored = len(layers) > len(original.layers)
        needs_pruning = blocks < sum(int(layer.mask.sum()) for layer in layers)
        if is_factored or needs_pruning:
            if dataset is None:
                raise InputError(
                    f"{model_path or 'the model'}: retraining needs its training images, which were not found or have "
                    "changed; give them after it, or add --sparsity 0 to cut only the bits"
                )
            deadline = started + settings.get("max_time", math.inf)
            layers = _retrain(compressed, dataset, blocks, settings, progress, deadline)
        compressed = _with_bits(compressed, layers, bits)
        before = _measure(original, dataset, threads)
        after = _measure(compressed, dataset, threads)

    if after.error_rate is not None:
        compressed.summary = original.summary | {"error_rate": after.error_rate}
        after = after._replace(bytes=_file_size(compressed))  # the summary is part of the file
    if path is not None:
        compressed.as_file().save(path)
    return CompressionResult(Recognizer(compressed, threads), before, after)
