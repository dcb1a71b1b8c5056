import numpy as np

from manystream.kernels.ngram import UNSEEN_SCORE, Trie


def step(trie: Trie, contexts: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log10 score of each word in its context, and the context after it. A negative id is no word.

    score(w | h) is the entry's if there is one, and backoff(h) + score(w | h without its first word) if not.
    """
    scores, following = np.empty(len(ids)), np.empty_like(contexts)
    for row, (context, word) in enumerate(zip(contexts, ids, strict=True)):
        places = [max(word, -1)]
        scores[row] = trie.scores[word] if word >= 0 else UNSEEN_SCORE
        for prefix in context:
            children = range(*trie.children[prefix : prefix + 2]) if prefix >= 0 else ()
            places.append(next((child for child in children if trie.words[child] == word), -1))
            if places[-1] >= 0 and not np.isnan(trie.scores[places[-1]]):
                scores[row] = trie.scores[places[-1]]
            elif prefix >= 0:
                scores[row] += trie.backoffs[prefix]
        following[row] = places[:-1]
    return scores, following


def sentences(trie: Trie, start: np.ndarray, ids: np.ndarray, end_id: int) -> np.ndarray:
    """Return the score of each id. The context is `start` at first, and again after each `end_id`."""
    scores, context = np.empty(len(ids)), start[None]
    for place, word in enumerate(ids):
        (scores[place],), context = step(trie, context, word[None])
        context = start[None] if word == end_id else context
    return scores
