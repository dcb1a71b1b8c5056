"""Make a model smaller and quicker: low rank, pruning and 8 bits, with retraining."""

import math
import os
import re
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
from manystream.dbn.layers import Layer
from manystream.dbn.material import Material
from manystream.dbn.model import Recognizer
from manystream.dbn.network import Network
from manystream.dbn.options import COMPRESSING, CompressOptions
from manystream.dbn.pruning import PRUNED_BY, Pruning, block_count
from manystream.dbn.recipe import default_epochs, plan_tuning
from manystream.dbn.run import Run
from manystream.dbn.storage import StoredModel
from manystream.dbn.training import device_for, paths_among
from manystream.kernels import LANES, padded
from manystream.runtime.devices import pick_threads, watching_memory
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.families import DBN
from manystream.runtime.files import FilePath
from manystream.runtime.options import checked_against
from manystream.runtime.outputs import check_outputs
from manystream.runtime.progress import Progress

_DEFAULT_SPARSITY = 0.9
_TIMED_IMAGES = 200
_HEADER_SLACK = 256  # bytes by which the numbers in a file's header may grow


class Measures(NamedTuple):
    bytes: int
    microseconds: float  # for one image, from the network's inputs to its probabilities
    error_rate: float | None  # on the validation images


@dataclass(frozen=True)
class CompressionResult:
    model: Recognizer
    before: Measures
    after: Measures


def factored(layer: Layer, rank: int) -> list[Layer]:
    """W ≈ (U √S)(√S Vᵀ), if that is smaller."""
    weights = layer.weights
    if padded(rank) * sum(weights.shape) >= weights.size:
        return [layer]
    left, strengths, right = np.linalg.svd(weights, full_matrices=False)
    roots = np.sqrt(strengths[:rank])
    return [
        Layer.of("linear", left[:, :rank] * roots, np.zeros(rank)),
        Layer.of(layer.unit, roots[:, None] * right[:rank], layer.bias),
    ]


def _size(stored: StoredModel) -> int:
    with tempfile.TemporaryDirectory() as folder:
        stored.as_file().save(path := Path(folder, "model"))
        return path.stat().st_size


def _measured(stored: StoredModel, material: Material | None, threads: int) -> Measures:
    model = Recognizer(stored, threads)
    noise = np.random.default_rng(0).integers(256, size=(_TIMED_IMAGES, *stored.frame.shape), dtype=np.uint8)
    inputs = list(model._inputs(material.valid_images[:_TIMED_IMAGES] if material else noise))
    seconds = min(timeit.repeat(lambda: list(map(model._decoder.one, inputs)), number=1, repeat=10)) / len(inputs)
    error = model._evaluation(material.valid_images, material.valid_targets).error_rate if material else None
    return Measures(_size(stored), 1e6 * seconds, error)


def _in_bytes(size: Any) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([kmg])(i)?)?b?", str(size).strip().lower())):
        raise OptionError(f"--max-size cannot be {size!r}; give bytes, or such as 300k or 2MB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " "))


def _blocks_wanted(stored: StoredModel, given: Mapping[str, Any], bits: int) -> int:
    total = block_count([layer.weights for layer in stored.layers])
    sparsity = given.get("sparsity", 0 if given.keys() & {"rank", "max_size"} else _DEFAULT_SPARSITY)
    wanted = max(len(stored.layers), round(total * (1 - sparsity)))
    if "max_size" not in given:
        return wanted
    limit, each = _in_bytes(given["max_size"]) - _HEADER_SLACK, LANES * bits // 8
    if _size(replace(stored, layers=[layer.stored(bits) for layer in stored.layers])) <= limit:
        return wanted
    empty = [Layer.of(layer.unit, 0 * layer.weights, layer.bias).stored(bits) for layer in stored.layers]
    fixed = _size(replace(stored, layers=empty))
    if limit < (least := fixed + each * len(empty)):
        raise OptionError(
            f"--max-size {given['max_size']} is below this model's least, {least + _HEADER_SLACK:,} bytes; "
            "raise it, add --rank, or train with a smaller --hidden"
        )
    return min(wanted, (limit - fixed) // each)


def _remembered(model: FilePath | Recognizer, stored: StoredModel, threads: int) -> Material | None:
    """Return the training data, if it is where it was and has not changed."""
    origin = origins.find(stored.training, None if isinstance(model, Recognizer) else model)
    if origin is None:
        return None
    paths, reading = origin
    found = read_set(paths["images"], paths.get("labels"), "train", reading, stored.frame)
    material = Material.of(stored, found, paths.get("valid"), paths.get("valid_labels"), reading, threads)
    return material if material.checksum == stored.training.get("checksum") else None


def _retrained(
    stored: StoredModel, material: Material, wanted: int, given: Mapping[str, Any], progress: Progress, deadline: float
) -> list[Layer]:
    device, count, distortion = device_for(given), len(material.targets), stored.training["distortion"]
    units = "sigmoid" if any(layer.unit == "sigmoid" for layer in stored.layers) else "relu"
    asked = {"dropout": 0, **given} if distortion else given  # a smaller network has no room for both kinds of noise
    tuning = plan_tuning(asked, count, units, distortion > 0, device.kind == "gpu")
    examples, valid = material.on_device(device, stored, distortion)
    network = Network(device, stored.layers)
    stage = Pruning(network, examples, tuning, (given.get("seed", 0), 0), wanted)
    epochs = given.get("epochs", default_epochs(count))
    Run(device, progress, deadline).finish(stage, "retraining", epochs, 1, network.judge(valid), (1 + PRUNED_BY) / 2)
    stage.end()
    return network.layers()


def compress(
    model: FilePath | Recognizer, path: FilePath | None = None, *, images: Any = None, labels: Any = None,
    valid: Any = None, valid_labels: Any = None, verbose: bool = False, **options: Unpack[CompressOptions],
) -> CompressionResult:  # fmt: skip
    """Compress a model, retraining it on `images`, and save it at `path`.

    With no `images`, it looks for those that the model was trained on, on this machine.
    """
    started, given = time.monotonic(), checked_against(COMPRESSING, options)
    bits, threads = given.get("bits", 8), pick_threads(given.get("threads"))
    if bits not in (8, 32):
        raise OptionError(f"--bits cannot be {bits}; choose 8 or 32")
    if images is None and any(source is not None for source in (labels, valid, valid_labels)):
        raise OptionError("labels and --valid need the training images; give those after the model")
    check_outputs([path], paths_among(model, images, labels, valid, valid_labels), DBN)
    original = model._stored if isinstance(model, Recognizer) else StoredModel.load(model)
    with Progress(verbose) as progress, watching_memory("lower --batch"):
        layers = [part for layer in original.layers for part in factored(layer, given.get("rank", 2**40))]
        stored = replace(original, layers=layers, training={"distortion": original.training["distortion"]})
        wanted = _blocks_wanted(stored, given, bits)
        if images is not None:
            found = read_set(images, labels, "train", given, stored.frame)
            material: Material | None = Material.of(stored, found, valid, valid_labels, given, threads)
        else:
            material = _remembered(model, original, threads)
        loses_weights = len(layers) > len(original.layers) or wanted < sum(int(layer.mask.sum()) for layer in layers)
        if loses_weights and material:
            layers = _retrained(stored, material, wanted, given, progress, started + given.get("max_time", math.inf))
        elif loses_weights:
            name = "the model" if isinstance(model, Recognizer) else os.fspath(model)
            raise InputError(
                f"{name}: retraining needs its training images, which were not found or have changed; "
                "give them after it, or add --sparsity 0 to cut only the bits"
            )
        stored.layers = [layer.stored(bits) for layer in layers]
        before, after = _measured(original, material, threads), _measured(stored, material, threads)
    stored.summary = original.summary | ({} if after.error_rate is None else {"error_rate": after.error_rate})
    if path is not None:
        stored.as_file().save(path)
    return CompressionResult(Recognizer(stored, threads), before, after._replace(bytes=_size(stored)))
