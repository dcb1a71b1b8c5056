"""Choices that affect speed, and results at most by rounding. `manystream profile --tune` searches them."""

import os
from functools import cache
from typing import Any, NamedTuple

from manystream.runtime import machine, trace
from manystream.runtime.errors import require_choice

VARIABLE = "MANYSTREAM_SETTINGS"
LEVELS = ("memory", "kernels", "partition")


class Setting(NamedTuple):
    """The declaration of one setting."""

    level: str  # one of LEVELS
    default: int | str
    choices: tuple[int | str, ...]


SETTINGS = {
    "products.rows": Setting("memory", 32, (16, 32, 64, 128)),
    "products.depth": Setting("memory", 128, (64, 128, 256, 512)),
    "products.format": Setting("memory", "auto", ("auto", "int16", "bf16")),
    "lm.cached-steps": Setting("memory", 2, (1, 2, 4, 8)),
    "crf.batch-kb": Setting("memory", 1024, (256, 512, 1024, 2048, 4096, 8192)),
    "hmm.batch-kb": Setting("memory", 1024, (256, 512, 1024, 2048, 4096)),
    "svm.chunk-kb": Setting("memory", 400, (100, 200, 400, 800)),
    "svm.dense-percent": Setting("memory", 10, (1, 3, 10, 30)),
    "svm.block-kb": Setting("memory", 8192, (2048, 4096, 8192, 16384, 32768)),
    "itemsets.common-one-in": Setting("memory", 32, (8, 16, 32, 64, 128, 256)),
    "vad.block-seconds": Setting("memory", 8, (4, 8, 16, 32)),
    "gpu.segment-mb": Setting("memory", 256, (16, 64, 256, 1024)),
    "crf.piece-tokens": Setting("kernels", 1024, (256, 512, 1024, 2048)),
    "svm.least-working-set": Setting("kernels", 384, (128, 256, 384, 512, 768)),
    "itemsets.candidates": Setting("kernels", 1 << 20, (1 << 16, 1 << 18, 1 << 20, 1 << 22)),
    "gpu.chain-warps": Setting("kernels", 4, (2, 4, 8)),
    "team.parts": Setting("partition", 8, (1, 2, 4, 8)),
    "split.policy": Setting("partition", "curve", ("proportional", "curve", "search")),
}


def parse(text: str) -> dict[str, Any]:
    """Return the settings in text of the form `name=value name=value`. Commas may separate them too."""
    values = {}
    for assignment in text.lower().replace(",", " ").split():
        name, _, value = assignment.partition("=")
        require_choice(f"a name in {VARIABLE}", name, tuple(SETTINGS))
        choices = {str(choice): choice for choice in SETTINGS[name].choices}
        require_choice(f"{name} in {VARIABLE}", value, tuple(choices))
        values[name] = choices[value]
    return values


def stored() -> dict[str, Any]:
    """Return the settings that were tuned on this machine, without names and values that this version lacks."""
    tuned = machine.load("settings")
    values = {}
    for name, declaration in SETTINGS.items():
        for choice in declaration.choices:
            if choice == tuned.get(name):
                values[name] = choice
    return values


@cache
def in_force() -> dict[str, Any]:
    """Return the value of every setting. They are read once, so that they cannot change during a run.

    The environment variable overrides the tuned settings, which override the defaults.
    """
    defaults = {name: declaration.default for name, declaration in SETTINGS.items()}
    return defaults | stored() | parse(os.environ.get(VARIABLE, ""))


def setting(name: str) -> Any:
    """Return a setting's value. A profile notes that it was read, so as to tune only the settings that matter."""
    value = in_force()[name]
    if trace.active:
        trace.active.settings[name] = value
    return value
