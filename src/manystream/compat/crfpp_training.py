"""Training, with crf_learn's log."""

import time
from argparse import Namespace

import numpy as np

from manystream.compat.crfpp_reading import TrainingColumns
from manystream.crf.parameters import Parameters
from manystream.crf.placement import choose_plan
from manystream.crf.preparation import prepare
from manystream.crf.recipe import Recipe
from manystream.crf.run import Run, Step
from manystream.crf.templates import Templates

_SAMPLE_TOKENS = 20_000


def train(templates: Templates, data: str, recipe: Recipe, threads: int, flags: Namespace) -> Parameters:
    started = time.monotonic()
    layout = prepare(TrainingColumns(data), templates).lay_out(recipe)
    sequences, run = layout.sequences, Run(layout, recipe, choose_plan({}, layout, recipe, threads), threads)
    print(f"reading training data: \nDone!{time.monotonic() - started:.2f} s\n")
    print(f"Number of sentences: {sequences.size}\nNumber of features:  {layout.features}")
    print(f"Number of thread(s): {threads}\nFreq:                {flags.freq}\neta:                 {flags.eta:.5f}")
    print(f"C:                   {flags.cost:.5f}\nshrinking size:      {flags.shrinking_size}")
    # Decoding all the data for the log's error rates would take half as long as the iteration itself.
    sample = sequences.take(np.arange(0, sequences.size, -(-sequences.tokens.height // _SAMPLE_TOKENS)))

    def tell(step: Step) -> None:
        wrong = run.decoder().decode(sample._replace(gold=None)).path != sample.gold
        errors = f"terr={wrong.mean():.5f} serr={np.logical_or.reduceat(wrong, sample.starts[:-1]).mean():.5f}"
        active, objective = layout.features if recipe.l2 else step.iteration.active, step.iteration.objective
        before = run.history[-2].objective if step.number > 1 else 0
        change = abs(before - objective) / before if before else 1
        print(f"iter={step.number - 1} {errors} act={active} obj={objective:.5f} diff={change:.5f}", flush=True)

    return run.finish(tell)
