"""Train a tiny CRF with a device's kernels and with the reference's, and compare. Every batch kernel takes part."""

from collections.abc import Iterator

import numpy as np

from manystream.crf.data.memory import MemorySource
from manystream.crf.decoding import Decoder
from manystream.crf.placement import Plan, batch_problem
from manystream.crf.preparation import prepare, read_templates
from manystream.crf.recipe import Recipe
from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device
from manystream.optim.lbfgs import LBFGS
from manystream.optim.rprop import RPROP

_RECIPES = {
    "CRF, L-BFGS": Recipe(l2=0.5),
    "CRF, seen pairs, OWL-QN": Recipe(all_states=False, all_transitions=False, l1=0.1),
    "CRF, RPROP": Recipe("rprop", l2=0.5),
}
_TOLERANCE = 1e-2  # of the length of the reference's result; steps are rounded to bfloat16
_STEPS = 3
_MEMORIES = 2


def _train_and_decode(device: Device, recipe: Recipe) -> list[np.ndarray]:
    """Return the weights after a few steps, and the marginals and the best paths' probabilities that they give."""
    random = np.random.default_rng(0)
    words = [[str(word) for word in random.zipf(1.5, length)] for length in (1, 5, 6, 8)]
    labels = [[str(label) for label in random.integers(19, size=len(sequence))] for sequence in words]
    templates = read_templates(["U0:%x[0,0]", "U1:%x[-1,0]", "B", "B1:%f[0,0,prefix1]"], "utf-8")
    layout = prepare(MemorySource(words, labels, attributes=False), templates).lay_out(recipe)
    problem = batch_problem(layout, recipe, Plan("gpu", device), device)
    optimiser = RPROP(problem) if recipe.algorithm == "rprop" else LBFGS(problem, _MEMORIES)
    for _ in range(_STEPS):
        optimiser.step()
    decoder = Decoder([device], layout.parameters, lambda device: optimiser.weights())
    decoded = decoder.decode(layout.sequences._replace(gold=None), marginals=True)
    return [device.get(optimiser.weights()), decoded.marginals, decoded.log_probabilities]


def compare(device: Device) -> Iterator[Comparison]:
    """Yield the device's largest relative error for each recipe."""
    for name, recipe in _RECIPES.items():
        pairs = zip(_train_and_decode(device, recipe), _train_and_decode(ReferenceDevice(), recipe), strict=True)
        errors = [np.linalg.norm(actual - expected) / np.linalg.norm(expected) for actual, expected in pairs]
        yield Comparison(name, "fp32", float(np.max(errors)), _TOLERANCE)


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    """Open the device with this name, and `compare` it with the reference."""
    return compare(open_device(name, threads))
