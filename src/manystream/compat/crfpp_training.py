"""Train a CRF, and print the log that CRF++'s `crf_learn` prints."""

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

# The log's error rates come from a sample, since decoding all the data would take half as long as an iteration.
_SAMPLE_TOKENS = 20_000


def _print_settings(sentence_count: int, feature_count: int, threads: int, flags: Namespace) -> None:
    print(f"Number of sentences: {sentence_count}")
    print(f"Number of features:  {feature_count}")
    print(f"Number of thread(s): {threads}")
    print(f"Freq:                {flags.freq}")
    print(f"eta:                 {flags.eta:.5f}")
    print(f"C:                   {flags.cost:.5f}")
    print(f"shrinking size:      {flags.shrinking_size}")


def train(templates: Templates, data_path: str, recipe: Recipe, threads: int, flags: Namespace) -> Parameters:
    """Return a model trained on a column file. `flags` are used only for the log."""
    started = time.monotonic()
    layout = prepare(TrainingColumns(data_path), templates).lay_out(recipe)
    run = Run(layout, recipe, choose_plan({}, layout, recipe, threads), threads)
    sequences = layout.sequences
    print(f"reading training data: \nDone!{time.monotonic() - started:.2f} s\n")
    _print_settings(sequences.size, layout.features, threads, flags)
    stride = -(-sequences.tokens.height // _SAMPLE_TOKENS)
    sample = sequences.take(np.arange(0, sequences.size, stride))

    def print_iteration(step: Step) -> None:
        is_wrong = run.decoder().decode(sample._replace(gold=None)).path != sample.gold
        token_error = is_wrong.mean()
        sentence_error = np.logical_or.reduceat(is_wrong, sample.starts[:-1]).mean()
        active = layout.features if recipe.l2 else step.iteration.active
        objective = step.iteration.objective
        previous = run.history[-2].objective if step.number > 1 else 0
        change = abs(previous - objective) / previous if previous else 1
        print(
            f"iter={step.number - 1} terr={token_error:.5f} serr={sentence_error:.5f} act={active} "
            f"obj={objective:.5f} diff={change:.5f}",
            flush=True,
        )

    return run.finish(print_iteration)
