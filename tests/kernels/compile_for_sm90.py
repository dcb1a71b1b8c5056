"""Compile every Triton launch of real training and scoring steps for an H100. Prints the kernels' names."""

import contextlib
import itertools

import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from manystream import DivergenceError
from manystream.crf.batches import Scorer as ChainScorer
from manystream.crf.batches import make_batch
from manystream.crf.data.memory import MemorySource
from manystream.crf.placement import Plan, batch_problem
from manystream.crf.preparation import prepare
from manystream.crf.recipe import Recipe as CRFRecipe
from manystream.dbn import selfcheck
from manystream.dbn.layers import Layer
from manystream.dbn.network import Network
from manystream.dbn.steps import Examples
from manystream.hmm.emissions import Symbols
from manystream.hmm.inference import Parameters, Sequences
from manystream.kernels.bitsets import Candidates, empty_bitmaps
from manystream.kernels.devices.gpu import GpuDevice
from manystream.lm.cells import CELLS
from manystream.lm.rnn.classes import class_bounds
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.learner import Learner, Recipe
from manystream.lm.rnn.weights import DeviceWeights, initial_weights
from manystream.lm.scoring.scorer import Scorer
from manystream.lm.scoring.states import NetworkStates
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.streams import Streams
from manystream.lm.text.vocabulary import Vocabulary
from manystream.optim.lbfgs import LBFGS
from manystream.svm.selfcheck import run_kernels as svm_outcome

TYPES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16", torch.int32: "i32", torch.int64: "i64"}
TYPES |= {torch.float64: "fp64", torch.int16: "i16", torch.uint8: "u8"}
H100_SHARED_MEMORY = 227 * 1024
seen = set()


def type_of(value, path, constants):
    """Return Triton's name for an argument's type, and note the constants by their paths among the arguments."""
    if isinstance(value, tuple):
        fields = [type_of(field, (*path, index), constants) for index, field in enumerate(value)]
        return type(value)(*fields) if hasattr(value, "_fields") else tuple(fields)
    if value is None or isinstance(value, tl.constexpr):
        constants[path] = value
        return "constexpr"
    if torch.is_tensor(value):
        return "*" + TYPES[value.dtype]
    return "fp32" if isinstance(value, float) else "i32"


def compile_instead_of_launching(kernel, *arguments, grid, warmup, num_warps=4, **named):
    signature, constants = {}, {}
    for index, name in enumerate(kernel.arg_names):
        if name in named:
            signature[name] = "constexpr"
            constants[index,] = named[name]
        else:
            signature[name] = type_of(arguments[index], (index,), constants)
    key = f"{kernel.fn.__module__}.{kernel.fn.__name__}", repr(signature), repr(constants)
    if key not in seen:
        seen.add(key)
        source = ASTSource(kernel, signature, constants)
        compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": num_warps})
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= H100_SHARED_MEMORY
        print(key[0])


triton.JITFunction.run = compile_instead_of_launching
corpus, counts = Corpus([np.arange(50)], "text"), np.ones(5000)
SHAPES = [("bf16", 200, "sampled"), ("fp32", 2048, "class"), ("fp16", 200, "class"), ("fp16", 768, "full")]
for cell, (precision, hidden, output) in zip(CELLS, itertools.cycle(SHAPES)):
    direct = 0.01 if (hidden, output) == (200, "class") else 0
    config = ModelConfig(cell.name, cell.activation or "tanh", hidden, 1, output, False, "word", "carry", direct=direct)
    bounds = class_bounds(counts, 80) if output == "class" else None
    vocabulary = Vocabulary(["</s>", "<unk>", *map(str, range(4998))], counts, bounds)
    device = GpuDevice("cpu", precision)
    weights = DeviceWeights(device, config, vocabulary, initial_weights(config, vocabulary, 0))
    learner = Learner(weights, Recipe(2, 2, 1, 1, 1, 0.4, 0, 16, 0), corpus)
    learner.learn(Streams(corpus, 2, 2).windows(0, 1, config.history), 0, 0, np.ones(1))
    Scorer(weights).sentences(np.array([3, 0]), np.array([2]))
    NetworkStates(weights, Scorer(weights).output, 0).sentences(np.array([3, 0]), np.array([2]))

gpu = GpuDevice("cpu")
for labels, token, all_states in [(4, "word", True), (22, "word", True), (44, {"x": 0.5}, False), (500, "word", False)]:
    recipe = CRFRecipe(all_states=all_states)
    tokens = [token] * labels + [{"rare": 1} if isinstance(token, dict) else "rare"]
    layout = prepare(MemorySource([tokens], [[*map(str, range(labels)), "0"]], None)).lay_out(recipe)
    problem = batch_problem(layout, recipe, Plan("gpu", gpu), gpu)
    problem.add_gradient()
    scorer, batch = ChainScorer(gpu, layout.parameters), gpu.put(make_batch(layout.sequences, labels, 0, 1, np.inf))
    scores = scorer.scores(batch, problem.x)
    scorer.chain.viterbi(batch.chains, *scores, batch.gold)
    scorer.chain.posteriors(batch.chains, *scores, None, batch.gold, None, gpu.zeros(1, np.float64))
for states in (4, 64):
    even = np.full((states, states), 1 / states)
    chain = Parameters.of(even[0], even, Symbols.of(even))
    sequences = Sequences([gpu], np.zeros((4, 1), np.int32), np.array([4]), states)
    sequences.counts(chain)
    sequences.best_paths(chain)
    sequences._transfers(chain, states == 4, np.array([1]), np.array([2]))
for precision in ("fp32", "fp64"):
    svm_outcome(gpu, precision)
for size in (1024, 2048):
    doubles = (gpu.zeros(shape, np.float64) for shape in ((1, 4, size), 1))
    gpu.smo.solve(gpu.zeros((size, size)), *doubles, gpu.zeros(1, np.int64))
for baskets, k in ((100, 1), (10**6, 3)):
    bitmaps = empty_bitmaps(np.full(2, baskets))
    candidates = Candidates(np.zeros((2, k), np.int32), np.arange(2), int(bitmaps.starts[1]))
    gpu.bitsets.count(*gpu.put((bitmaps, candidates, np.zeros(1, np.int32))))
passes, vectors = gpu.descent, LBFGS(problem, 5)._vectors
passes.advance(vectors, [], np.zeros(0), 1.0, 0, problem.penalty, 1)
passes.accept(vectors, [], 1, problem.penalty, 1)
passes.rprop(vectors, problem.penalty, 1)

device = GpuDevice("cpu", "fp16")
for case in selfcheck.CASES.values():
    with contextlib.suppress(DivergenceError):  # nothing is computed, so the loss may be anything
        selfcheck.outcome(device, *case)
wide = Network(device, [Layer.of("softmax", np.zeros((512, 3755)), np.zeros(3755))])
wide.validator(Examples.of(device, np.zeros((2, 48, 48), np.uint8), np.arange(2), (48, 48), True))()
passes = gpu.vectors
passes.combine(problem.x, 1.0, problem.x, 1.0, problem.x, problem.x)
passes.precondition(problem.x, problem.x, problem.x, 0.1, 0.1)
passes.dot(problem.x, problem.x, problem.x, 1)
