"""Choose where the optimiser and the sequences go, and build the optimiser there."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from manystream.crf.batches import make_batch
from manystream.crf.features import Sequences
from manystream.crf.layout import Layout
from manystream.crf.recipe import Recipe
from manystream.crf.workers import Cooperation, Worker
from manystream.kernels.descent import Penalty
from manystream.kernels.devices import CpuDevice, Device, devices_for_job
from manystream.kernels.nested import total_bytes
from manystream.kernels.online import Examples
from manystream.optim import lbfgs
from manystream.optim.base import Optimiser, Problem
from manystream.optim.online import Corrections, StochasticGradient
from manystream.optim.rprop import RPROP
from manystream.runtime.devices import pick_device
from manystream.runtime.errors import DeviceError, OptionError

_WORK_WORTH_A_GPU = 2e8  # multiplications in a gradient, for each thread; less ends before PyTorch has started
_LEAST_ROOM = 1 / 16  # for batches, as a share of the vectors
_USABLE = 0.9
_FEWEST_MEMORIES, _MOST_MEMORIES = 5, 20


class Plan(NamedTuple):
    placement: str  # "cpu", "gpu" or "cooperative"
    helper: Device | None = None
    memory: float = np.inf  # bytes that it may spend on batches
    shared: Callable[[Problem], Problem] | None = None  # adds other processes' sequences
    others: tuple[Device, ...] = ()  # further helpers, if it is cooperative


def _memories(length: int, entries: int, recipe: Recipe) -> int:
    """Each saves some gradients, which cost by the data's `entries`, and adds two passes over the weights."""
    return recipe.memories or min(_MOST_MEMORIES, max(_FEWEST_MEMORIES, _FEWEST_MEMORIES * entries // max(1, length)))


def memories_for(layout: Layout, recipe: Recipe) -> int:
    return _memories(len(layout.scale), len(layout.sequences.tokens.ids), recipe)


def optimiser_bytes(length: int, sequences: Sequences, recipe: Recipe) -> int:
    memories = _memories(length, len(sequences.tokens.ids), recipe)
    return lbfgs.bytes_needed(length, memories if recipe.algorithm == "lbfgs" else 0)


def _is_worth_a_gpu(layout: Layout, threads: int) -> bool:
    tokens, labels = layout.sequences.tokens, len(layout.parameters.labels)
    return (len(tokens.ids) + tokens.height * labels) * labels > _WORK_WORTH_A_GPU * threads


def plan(wanted: str, helper: Device, memory: float, layout: Layout, recipe: Recipe, required: bool) -> Plan:
    """All on the GPU is fastest. If the optimiser's history does not fit there, the GPU holds only x and a gradient."""
    length, memory = len(layout.scale), _USABLE * memory - total_bytes(layout.parameters.table)
    needs = {"gpu": optimiser_bytes(length, layout.sequences, recipe), "cooperative": 8 * length}
    for placement in needs if wanted == "auto" else [wanted]:
        if memory >= needs[placement] * (1 + _LEAST_ROOM):
            return Plan(placement, helper, memory - needs[placement])
    if not required:
        return Plan("cpu")
    gigabytes = needs[placement] * (1 + _LEAST_ROOM) / _USABLE / 1e9
    smaller = "use --placement cooperative or fewer --memories, " * (placement == "gpu")
    raise DeviceError(
        f"--placement {placement} needs {gigabytes:.3g} GB on the GPU, and has less; "
        f"{smaller}raise --min-count or --gpu-memory, or use --device cpu"
    )


def _needs_gpu(options: Mapping[str, Any]) -> bool:
    return options.get("device") == "cuda" or options.get("placement", "auto") != "auto"


def check_device(options: Mapping[str, Any], recipe: Recipe) -> None:
    if _needs_gpu(options):
        if options.get("device") == "cpu" or recipe.is_online:
            raise OptionError("a GPU is asked for, with --device cpu or an algorithm that is serial; drop one of them")
        pick_device("cuda")


def choose_plan(options: Mapping[str, Any], layout: Layout, recipe: Recipe, threads: int) -> Plan:
    could_gain = not recipe.is_online and _is_worth_a_gpu(layout, threads)
    if not (_needs_gpu(options) or (could_gain and pick_device(options.get("device", "auto")) == "cuda")):
        return Plan("cpu")
    gpus = devices_for_job("cuda", threads, False)
    cap, wanted = 1e9 * options.get("gpu_memory", float("inf")), options.get("placement", "auto")
    memory = min(cap, gpus[0].free_memory())
    others = tuple(gpu for gpu in gpus[1:] if gpu.free_memory() > _USABLE * memory)
    return plan(wanted, gpus[0], memory, layout, recipe, _needs_gpu(options))._replace(others=others)


def batch_problem(layout: Layout, recipe: Recipe, where: Plan, host: Device) -> Problem:
    parameters, sequences, scale = layout
    worker: Worker | Cooperation
    if where.helper and where.placement == "cooperative":
        device, x, gradient = host, where.helper.pinned_zeros(len(scale)), host.zeros(len(scale))
        x[:], helpers = parameters.weights, [where.helper, *where.others]
        worker = Cooperation(host, helpers, parameters, sequences, x, gradient, where.memory)
    else:
        device = where.helper or host
        x, gradient = device.put(parameters.weights), device.zeros(len(scale))
        worker = Worker(device, parameters, sequences, 0, sequences.size, x, gradient, where.memory)
    return Problem(device, x, gradient, worker.add_gradient, scale, Penalty(recipe.l1, recipe.l2))


def make_optimiser(layout: Layout, recipe: Recipe, where: Plan, threads: int) -> Optimiser:
    """It takes over the layout's weights, and changes them."""
    if not recipe.is_online:
        problem = batch_problem(layout, recipe, where, CpuDevice(threads))
        problem = where.shared(problem) if where.shared else problem
        if recipe.algorithm == "rprop":
            return RPROP(problem)
        return lbfgs.LBFGS(problem, memories_for(layout, recipe), recipe.most_trials)
    from manystream.kernels.online.cpu import Learner

    parameters, sequences, allowed = layout
    whole = make_batch(sequences, len(parameters.labels), 0, sequences.size, 1)
    examples = Examples(*whole[:3], parameters.table, whole.gold, whole.weights, allowed)
    learner = Learner(examples, parameters.weights)
    if recipe.rule is None:
        return StochasticGradient(learner, recipe.l2, recipe.calibration, recipe.seed)
    epsilon = recipe.stopping.epsilon
    return Corrections(learner, recipe.rule, recipe.averaged, epsilon, recipe.seed, recipe.variance, recipe.patience)
