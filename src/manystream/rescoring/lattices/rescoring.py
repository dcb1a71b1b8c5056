"""Give lattices the scores of each model in turn, with pruning.

How far a partial path is from the best depends on the words still to come. So a first, cheap expansion keeps
one history for each node. Its scores tell the second expansion which arcs and histories are worth having.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, starmap
from typing import NamedTuple, TypeVar

import numpy as np

from manystream.lm.histories import Histories
from manystream.lm.scoring.spelling import Speller
from manystream.lm.text.styles import case_of
from manystream.lm.text.vocabulary import UNSEEN_CODE
from manystream.rescoring.features import Scorers
from manystream.rescoring.lattices.arcs import NO_WORD, SENTENCE_END, Arcs
from manystream.rescoring.lattices.expansion import Expanded, Job, WordScorer, expand
from manystream.rescoring.lattices.lattice import Lattice, stored_scores
from manystream.rescoring.mismatch import MAX_UNKNOWN_IN_LATTICES, refuse_mismatch
from manystream.rescoring.weights import ACOUSTIC, GRAPH, OLD_LM, OOV, UNIGRAM, WORDS

Item = TypeVar("Item")

_BATCH_ARCS = 100_000
_OVERHEAD_ARCS = 100  # added to each lattice's size, which limits the number of tiny ones in a batch
_BATCH_TOKENS = 800_000
_ROUNDING = 1e-6  # beams are widened by this, so that rounding never drops the best path
_EXAMPLE_WORDS = 10  # in an error message


class Limits(NamedTuple):
    """The bounds on an expansion, as `Rescorer.rescore_lattices` describes them."""

    beam: float
    history: int
    max_arcs: int


def _batches(items: Iterable[Item], size_of: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """Yield runs of items whose sizes add up to `budget` at most. A larger item is a batch by itself."""
    batch: list[Item] = []
    total = 0
    for item in items:
        size = size_of(item)
        if batch and total + size > budget:
            yield batch
            batch = []
            total = 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def _rough_jobs(lattices: Sequence[Lattice], labels: list[str], column: int, reverse: bool) -> list[Job]:
    """Return the jobs of the first expansion, with no beam and one token a node. Their words index `labels`."""
    index_of = {label: index for index, label in enumerate(labels)}
    jobs = []
    for lattice in lattices:
        arcs = lattice._arcs.flipped() if reverse else lattice._arcs
        new_indices = np.array([*map(index_of.__getitem__, arcs.labels), SENTENCE_END, NO_WORD])
        arcs = replace(arcs, words=new_indices[arcs.words], labels=labels)
        vector = lattice._vector.copy()
        if column == OLD_LM:  # it is subtracted only afterwards, so its pruning goes by the recogniser's scores
            vector[OLD_LM] = 0
        jobs.append(Job(arcs, vector, column, beams=np.full(arcs.nodes, math.inf), max_tokens=1))
    return jobs


def _fill_word_features(jobs: Sequence[Job], scorer: WordScorer, unigram_scores: np.ndarray) -> None:
    """Fill the columns OOV and UNIGRAM, which depend on an arc's word alone."""
    unknown_counts = scorer.word_sums(scorer.codes == UNSEEN_CODE)
    word_scores = scorer.word_sums(unigram_scores[scorer.codes])
    for job in jobs:
        job.arcs.features[:, OOV] = unknown_counts[job.arcs.words]
        job.arcs.features[:, UNIGRAM] = word_scores[job.arcs.words]


def _prune(job: Job, rough: Expanded, limits: Limits) -> tuple[Job, bool]:
    """Return a job with only the arcs on paths within the beam, and whether `max_arcs` tightened that beam."""
    arcs = rough.arcs
    estimates = arcs.features @ job.vector - job.vector[job.column] * rough.losses
    forward = arcs.forward(estimates)
    backward = arcs.backward(estimates)
    best_score = backward[0]
    # A regret is how far the best path through an arc or a node is below the best of all.
    arc_regrets = best_score - (forward[arcs.sources] + estimates + backward[arcs.targets])
    node_regrets = best_score - forward - backward

    beam = limits.beam
    tightened = bool((arc_regrets <= beam).sum() > limits.max_arcs)
    if tightened:
        first_dropped = np.partition(arc_regrets, limits.max_arcs)[limits.max_arcs]
        beam = max(0, first_dropped - 2 * _ROUNDING)
    kept = np.flatnonzero(arc_regrets <= beam + _ROUNDING)
    beams = np.maximum(0, beam - node_regrets) + _ROUNDING
    max_tokens = max(1, limits.max_arcs // len(kept))
    return job._replace(arcs=arcs.take(kept), beams=beams, max_tokens=max_tokens), tightened


def _token_bound(job: Job) -> int:
    """Return an upper bound on the tokens that a job makes.

    A node has no more histories than paths, nor more paths than the product of the fan-ins along some path.
    """
    log_fan_ins = np.log(np.bincount(job.arcs.targets)[job.arcs.targets])
    log_bounds = np.minimum(job.arcs.forward(log_fan_ins), math.log(job.max_tokens))
    return int(np.exp(log_bounds).sum())


def _expand_in_batches(jobs: Iterable[Job], scorer: WordScorer, history: int) -> Iterator[Expanded]:
    for batch in _batches(jobs, _token_bound, _BATCH_TOKENS):
        scorer.reset()
        yield from expand(batch, scorer, history)


def _without_unused_labels(arcs: Arcs) -> Arcs:
    special = [SENTENCE_END, NO_WORD]  # these sort first, and the shift by 2 gives them their values again
    used, words = np.unique(np.append(special, arcs.words), return_inverse=True)
    return replace(arcs, words=words[2:] - 2, labels=[arcs.labels[word] for word in used[2:]])


def _scored_arcs(expanded: Expanded, column: int, reverse: bool) -> Arcs:
    """Return the arcs from left to right, with the model's scores in their column and without dead ends."""
    expanded.arcs.features[:, column] = -expanded.losses
    arcs = _without_unused_labels(expanded.arcs.trimmed())
    return arcs.flipped() if reverse else arcs


def _apply_model(
    lattices: Sequence[Lattice], scorers: Scorers, column: int, speller: Speller, histories: Histories, limits: Limits
) -> list[Lattice]:
    """Return the lattices expanded under the model of one column, with its scores."""
    reverse = speller.predictor.reverse
    labels = list(dict.fromkeys(chain.from_iterable(lattice._arcs.labels for lattice in lattices)))
    jobs = _rough_jobs(lattices, labels, column, reverse)
    scorer = WordScorer(speller, histories, labels)
    if column == scorers.first_model_column:
        _fill_word_features(jobs, scorer, scorers.unigram_scores)
    pruned = [_prune(job, rough, limits) for job, rough in zip(jobs, expand(jobs, scorer, history=0), strict=True)]

    history = limits.history
    if column == OLD_LM:  # its scores must be exact, to cancel those in the graph
        history = max(history, speller.predictor.reach)
    expansions = _expand_in_batches((job for job, _ in pruned), scorer, history)
    results = []
    for lattice, expanded, (_, beam_tightened) in zip(lattices, expansions, pruned, strict=True):
        tightened = lattice.tightened or beam_tightened or expanded.tightened
        results.append(replace(lattice, _arcs=_scored_arcs(expanded, column, reverse), tightened=tightened))
    return results


def _with_all_columns(lattice: Lattice, vector: np.ndarray) -> Lattice:
    """Return a lattice with a column for each weight. One that was rescored before starts again as its file would."""
    arcs = lattice._arcs
    features = np.zeros((len(arcs), len(vector)))
    features[:, ACOUSTIC], features[:, GRAPH] = stored_scores(lattice)
    features[:, WORDS] = arcs.words >= 0
    return replace(lattice, _arcs=replace(arcs, features=features), _vector=vector)


def _size_in_batch(lattice: Lattice) -> int:
    return len(lattice._arcs) + _OVERHEAD_ARCS


def rescore_all(weighted: Iterable[tuple[Lattice, np.ndarray]], scorers: Scorers, limits: Limits) -> Iterator[Lattice]:
    """Yield each lattice with the scores of all models. Each comes in with the weights of its columns."""
    histories = {column: predictor.histories(for_search=True) for column, predictor in scorers.predictors.items()}
    is_first_batch = True
    for batch in _batches(starmap(_with_all_columns, weighted), _size_in_batch, _BATCH_ARCS):
        labels = list(chain.from_iterable(lattice._arcs.labels for lattice in batch))
        for column in scorers.predictors:
            speller = scorers.speller(column, any_case=case_of(filter(None, labels)) != "mixed")
            if is_first_batch:
                codes = speller.spell(labels).of(slice(None))
                example = " ".join(labels[:_EXAMPLE_WORDS])
                refuse_mismatch(speller.predictor, codes, example, MAX_UNKNOWN_IN_LATTICES)
            batch = _apply_model(batch, scorers, column, speller, histories[column], limits)
        is_first_batch = False
        yield from batch
