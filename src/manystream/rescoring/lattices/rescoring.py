"""Give lattices the scores of each model in turn, with pruning.

How far a partial path is from the best depends on the words still to come. So a first, cheap expansion keeps
one history a node; its scores tell the second which arcs and histories are worth having.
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
from manystream.rescoring.lattices.expansion import Expanded, Job, Reader, expand
from manystream.rescoring.lattices.lattice import Lattice, two_scores
from manystream.rescoring.mismatch import IN_LATTICES, refuse_mismatch
from manystream.rescoring.weights import ACOUSTIC, GRAPH, OLD_LM, OOV, UNIGRAM, WORDS

Item = TypeVar("Item")
_BATCH_ARCS, _BATCH_TOKENS = 100_000, 800_000
_ROUNDING = 1e-6


class Limits(NamedTuple):
    beam: float
    history: int
    max_arcs: int


def _pruned(job: Job, rough: Expanded, limits: Limits) -> tuple[Job, bool]:
    """Keep the arcs on paths within the beam, and no more than the limit. Says whether that tightened the beam."""
    arcs, beam = rough.arcs, limits.beam
    estimates = arcs.features @ job.vector - job.vector[job.column] * rough.losses
    before, after = arcs.forward(estimates), arcs.backward(estimates)
    regrets = after[0] - (before[arcs.sources] + estimates + after[arcs.targets])
    if tightened := (regrets <= beam).sum() > limits.max_arcs:
        beam = max(0, np.partition(regrets, limits.max_arcs)[limits.max_arcs] - 2 * _ROUNDING)
    kept = np.flatnonzero(regrets <= beam + _ROUNDING)
    beams = np.maximum(0, beam - (after[0] - before - after)) + _ROUNDING
    return job._replace(arcs=arcs.take(kept), beams=beams, most=max(1, limits.max_arcs // len(kept))), bool(tightened)


def _most_tokens(job: Job) -> int:
    """A node has no more histories than paths, nor more paths than the product of the fan-ins along some path."""
    fan_in = np.log(np.bincount(job.arcs.targets)[job.arcs.targets])
    return int(np.exp(np.minimum(job.arcs.forward(fan_in), math.log(job.most))).sum())


def _batches(items: Iterable[Item], size: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    batch, total = list[Item](), 0
    for item in items:
        if (total := total + (own := size(item))) > budget and batch:
            yield batch
            batch, total = [], own
        batch.append(item)
    if batch:
        yield batch


def _apply(
    lattices: Sequence[Lattice], scorers: Scorers, column: int, speller: Speller, histories: Histories, limits: Limits
) -> list[Lattice]:
    labels = list(dict.fromkeys(chain.from_iterable(lattice._arcs.labels for lattice in lattices)))
    numbers, jobs = {label: number for number, label in enumerate(labels)}, []
    for lattice in lattices:
        arcs = lattice._arcs.flipped() if speller.predictor.reverse else lattice._arcs
        words = np.array([*map(numbers.__getitem__, arcs.labels), SENTENCE_END, NO_WORD])[arcs.words]
        # The old model comes out only afterwards, so its pruning goes by the first pass's own scores.
        vector = lattice._vector.copy()
        vector[OLD_LM] *= column != OLD_LM
        jobs.append(Job(replace(arcs, words=words, labels=labels), vector, column, np.full(arcs.nodes, math.inf), 1))
    history = max(limits.history, speller.predictor.reach) if column == OLD_LM else limits.history
    reader = Reader(speller, histories, labels)
    if column == scorers.first_model:
        unknown = reader.word_sums(reader.codes == UNSEEN_CODE)
        unigrams = reader.word_sums(scorers.unigram_scores[reader.codes])
        for job in jobs:
            job.arcs.features[:, OOV], job.arcs.features[:, UNIGRAM] = unknown[job.arcs.words], unigrams[job.arcs.words]

    pruned = [_pruned(job, rough, limits) for job, rough in zip(jobs, expand(jobs, reader, 0), strict=True)]
    batches = _batches((job for job, _ in pruned), _most_tokens, _BATCH_TOKENS)
    grown = chain.from_iterable(expand(batch, reader.afresh(), history) for batch in batches)
    return [
        _finished(lattice, result, column, speller.predictor.reverse, tightened)
        for lattice, result, (_, tightened) in zip(lattices, grown, pruned, strict=True)
    ]


def _finished(lattice: Lattice, result: Expanded, column: int, reverse: bool, tightened: bool) -> Lattice:
    result.arcs.features[:, column] = -result.losses
    arcs = result.arcs.trimmed()
    used, words = np.unique(np.append([SENTENCE_END, NO_WORD], arcs.words), return_inverse=True)
    arcs = replace(arcs, words=words[2:] - 2, labels=[arcs.labels[word] for word in used[2:]])
    tightened |= lattice.tightened or result.tightened
    return replace(lattice, _arcs=arcs.flipped() if reverse else arcs, tightened=tightened)


def _widened(lattice: Lattice, vector: np.ndarray) -> Lattice:
    """With room for every feature. A lattice that was rescored before starts again as its file would."""
    arcs: Arcs = lattice._arcs
    features = np.zeros((len(arcs), len(vector)))
    features[:, ACOUSTIC], features[:, GRAPH] = two_scores(lattice)
    features[:, WORDS] = arcs.words >= 0
    return replace(lattice, _arcs=replace(arcs, features=features), _vector=vector)


def rescore_all(weighted: Iterable[tuple[Lattice, np.ndarray]], scorers: Scorers, limits: Limits) -> Iterator[Lattice]:
    histories, is_first = {column: predictor.histories() for column, predictor in scorers.by_column.items()}, True
    for batch in _batches(starmap(_widened, weighted), lambda lattice: len(lattice._arcs) + 100, _BATCH_ARCS):
        labels = list(chain.from_iterable(lattice._arcs.labels for lattice in batch))
        for column in scorers.by_column:
            speller = scorers.speller(column, any_case=case_of(filter(None, labels)) != "mixed")
            if is_first:
                refuse_mismatch(
                    speller.predictor, speller.spell(labels).of(slice(None)), " ".join(labels[:10]), IN_LATTICES
                )
            batch = _apply(batch, scorers, column, speller, histories[column], limits)
        is_first = False
        yield from batch
