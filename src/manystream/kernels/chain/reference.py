"""Forward-backward, Viterbi and transfer matrices, in float64 logarithms."""

from itertools import pairwise

import numpy as np

from manystream.kernels import Array
from manystream.kernels.chain import Chains

_log_sum = np.logaddexp.reduce


def posteriors(
    chains: Chains, scores: Array, transitions: Array, pairs: Array, gold: Array, weights: Array, losses: Array
) -> None:
    labels = chains.labels
    pair_sums = np.zeros(transitions.shape)
    for sequence, (first, last) in enumerate(pairwise(chains.starts)):
        states = scores[first:last, :labels].astype(float)
        slots = chains.slots[first:last]
        steps = transitions[slots, :, :labels] + states[:, None, :]  # [t, i, j]: going from label i to label j at t
        alpha = states.copy()
        beta = np.zeros_like(states)
        for t in range(1, len(states)):
            alpha[t] = _log_sum(alpha[t - 1][:, None] + steps[t], axis=0)
            beta[-t - 1] = _log_sum(steps[-t] + beta[-t], axis=1)
        log_z = _log_sum(alpha[-1])
        marginals = np.exp(alpha + beta - log_z)
        pair_marginals = np.exp(alpha[:-1, :, None] + steps[1:] + beta[1:, None, :] - log_z)
        losses[sequence] = log_z
        if gold is not None:
            path = gold[first:last]
            times = np.arange(last - first)
            losses[sequence] -= states[0, path[0]] + steps[times[1:], path[:-1], path[1:]].sum()
            marginals[times, path] -= 1
            pair_marginals[times[:-1], path[:-1], path[1:]] -= 1
        weight = 1.0 if weights is None else weights[sequence]
        scores[first:last, :labels] = weight * marginals
        np.add.at(pair_sums[..., :labels], slots[1:], weight * pair_marginals)
    if pairs is not None:
        pairs[...] = pair_sums


def viterbi(chains: Chains, scores: Array, transitions: Array, path: Array, totals: Array = None) -> None:
    best = scores[:, : chains.labels].astype(float)
    matrices = transitions[..., : chains.labels]
    for first, last in pairwise(chains.starts):
        for t in range(first + 1, last):
            best[t] += (best[t - 1][:, None] + matrices[chains.slots[t]]).max(axis=0)
        path[last - 1] = best[last - 1].argmax()
        for t in range(last - 1, first, -1):
            path[t - 1] = (best[t - 1] + matrices[chains.slots[t], :, path[t]]).argmax()
    if totals is not None:
        totals[:] = best[chains.starts[1:] - 1].max(axis=1)
    scores[:, : chains.labels] = best - best.max(axis=1, keepdims=True)


def transfers(chains: Chains, scores: Array, transitions: Array, best: bool, out: Array) -> None:
    matrix = transitions[0, :, : chains.labels]
    reduce = np.maximum.reduce if best else _log_sum
    for sequence, (first, last) in enumerate(pairwise(chains.starts)):
        out[sequence] = matrix + scores[first, : chains.labels]
        for row in scores[first + 1 : last, : chains.labels]:
            out[sequence] = reduce(out[sequence][:, :, None] + matrix, axis=1) + row
