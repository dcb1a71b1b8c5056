"""Look-up in a plain trie, one word at a time."""

import numpy as np

from manystream.kernels.ngram import UNSEEN_SCORE, Steps, Trie


def find_children(trie: Trie, prefixes: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the index of the entry that extends each prefix by its word, or −1."""
    entries = np.full(len(ids), -1, np.int32)
    for row, (prefix, word) in enumerate(zip(prefixes, ids, strict=True)):
        children = range(*trie.children[prefix : prefix + 2]) if prefix >= 0 else ()
        entries[row] = next((child for child in children if trie.words[child] == word), -1)
    return entries


def step(trie: Trie, contexts: np.ndarray, ids: np.ndarray) -> Steps:
    """Read each word in its context."""
    steps = Steps(np.empty(len(ids)), np.empty_like(contexts), np.ones(len(ids), np.int32))
    for row, (context, word) in enumerate(zip(contexts, ids, strict=True)):
        entries = find_children(trie, context, np.full(len(context), word))
        steps.scores[row] = trie.scores[word] if word >= 0 else UNSEEN_SCORE
        for order, (prefix, entry) in enumerate(zip(context, entries, strict=True), 2):
            if entry >= 0 and not np.isnan(trie.scores[entry]):
                steps.scores[row] = trie.scores[entry]
                steps.lengths[row] = order
            elif prefix >= 0:
                steps.scores[row] += trie.backoffs[prefix]
        steps.contexts[row] = [max(word, -1), *entries][:-1]
    return steps


def sentences(trie: Trie, start: np.ndarray, ids: np.ndarray, end_id: int) -> np.ndarray:
    """Return the score of each id. The context is `start` at first, and again after each `end_id`."""
    scores = np.empty(len(ids))
    context = start[None]
    for position, word in enumerate(ids):
        (scores[position],), context, _ = step(trie, context, word[None])
        if word == end_id:
            context = start[None]
    return scores
