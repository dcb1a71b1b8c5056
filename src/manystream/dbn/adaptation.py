"""Start training from a finished model, to adapt it to other images."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from manystream.dbn.layers import Layer
from manystream.dbn.storage import StoredModel
from manystream.runtime.errors import OptionError
from manystream.runtime.options import flag

_FIXED_BY_MODEL = ("hidden", "units", "size", "features", "pretrain_epochs", "gibbs_steps", "persistent")
# Few, small steps keep what the model knows of handwriting that the new images do not show.
_LEARNING_RATES = {"adam": 2e-4, "momentum": 0.01}
_EXAMPLES_SEEN = 30_000
_MIN_EPOCHS = 5
_MAX_EPOCHS = 40


def load_start(options: Mapping[str, Any], has_unlabelled: bool) -> StoredModel | None:
    """Return the model that the option "init" names, if any."""
    if "init" not in options:
        return None
    clashes = [name for name in _FIXED_BY_MODEL if name in options] + ["unlabelled"] * has_unlabelled
    if clashes:
        raise OptionError(f"--init keeps the model's layers and skips pre-training; leave {flag(clashes[0])} out")
    return StoredModel.load(options["init"])


def extended(start: StoredModel, labels: list[str], knows_non_characters: bool) -> StoredModel:
    """Return a dense copy of a model with these labels, of which its own are the first. A new output starts neutral."""
    *hidden, top = (Layer.of(layer.unit, layer.weights, layer.bias) for layer in start.layers)
    known = len(start.labels)
    parameters = np.vstack([top.values, top.bias])
    outputs = parameters[:, :known].mean(axis=1, keepdims=True).repeat(len(labels) + knows_non_characters, axis=1)
    outputs[:, :known] = parameters[:, :known]
    if knows_non_characters and start.knows_non_characters:
        outputs[:, -1] = parameters[:, -1]
    layers = [*hidden, Layer.of(top.unit, outputs[:-1], outputs[-1])]
    return replace(start, labels=labels, layers=layers, knows_non_characters=knows_non_characters)


def with_defaults(options: Mapping[str, Any], start: StoredModel, examples: int) -> dict[str, Any]:
    """Return the options for adapting a model to this many images."""
    defaults: dict[str, Any] = {
        "hidden": [layer.outputs for layer in start.layers[:-1]],
        "units": "sigmoid" if any(layer.unit == "sigmoid" for layer in start.layers) else "relu",
        "pretrain_epochs": 0,
        "epochs": min(_MAX_EPOCHS, max(_MIN_EPOCHS, round(_EXAMPLES_SEEN / examples))),
    }
    trainer = options.get("trainer", "adam")
    if trainer in _LEARNING_RATES:
        defaults["learning_rate"] = _LEARNING_RATES[trainer]
    return defaults | dict(options)


def checksum_of(start: StoredModel) -> int:
    """Return a checksum of a model's weights."""
    return zlib.crc32(b"".join(layer.bias.tobytes() for layer in start.layers))
