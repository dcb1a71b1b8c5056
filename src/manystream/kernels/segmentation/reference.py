"""Score each character, and then try every word at every position."""

import re
from functools import cache

import numpy as np

from manystream.kernels import segmentation as op
from manystream.kernels.segmentation import BEGIN, END, KEY_BITS, MIDDLE, REACH, SINGLE, HashTable, Trie, Weights

_Cutting = tuple[int, float, tuple[int, ...]]  # the pairs inside words of the trie, the score, and the words' ends


def _find(table: HashTable, first: int, second: int) -> int:
    keys, values = table.slots.T
    return int(values[keys == (first << KEY_BITS | second)].sum())


def _labels_of(length: int) -> list[int]:
    return [SINGLE] if length == 1 else [BEGIN, *[MIDDLE] * (length - 2), END]


class WordCutter:
    """Cuts text into words."""

    def __init__(self, weights: Weights, facts: np.ndarray) -> None:
        self._weights = weights
        self._facts = facts

    def cut(self, text: str, separator: str, trie: Trie | None = None) -> str | None:
        if any(self._facts[ord(character), op.GLUE] == op.UNSEEN for character in text):
            return None
        lines = [self._words(line, trie) for line in text.removesuffix("\n").split("\n")]
        return "".join(separator.join(words) + "\n" for words in lines if words or separator != "\n")

    def _scores(self, facts: np.ndarray) -> np.ndarray:
        weights = self._weights
        symbols = [op.BEFORE_LINE] * REACH + facts[:, op.SYMBOL].tolist() + [op.AFTER_LINE] * REACH
        kinds = [0, *facts[:, op.KIND], 0]
        scores = np.zeros((len(facts), op.LABELS))
        for position, row in enumerate(scores):
            window = symbols[position : position + op.CHARACTER_OFFSETS]
            for offset, symbol in enumerate(window):
                row += weights.characters[symbol, offset]
            for offset in range(op.PAIR_OFFSETS):
                row += weights.pairs[_find(weights.pair_rows, *window[offset : offset + 2]), offset]
            row += weights.skips[_find(weights.skip_rows, window[REACH - 1], window[REACH + 1])]
            row += weights.kinds[tuple(kinds[position : position + 3])]
        return scores

    def _may_cut(self, before: str, after: str) -> bool:
        """Return whether a word may end between these two parts of a line."""
        glues = [self._facts[ord(character), op.GLUE] for character in before]
        next_glue = self._facts[ord(after[0]), op.GLUE]
        if op.SPACE in (glues[-1], next_glue):
            return True
        last_glue = [op.FREE, *(glue for glue in glues if glue != op.MARK)][-1]
        is_one_run = last_glue == next_glue and next_glue in (op.LETTER, op.DIGIT)
        return not (is_one_run or next_glue in (op.MARK, op.JOINER) or last_glue == op.JOINER)

    def _is_listed(self, word: str, trie: Trie | None) -> bool:
        if trie is None:
            return False
        node = 0
        for character in word:
            node = _find(trie.children, node, int(self._facts[ord(character), op.SPELLING]))
            if not node:
                return False
        return bool(trie.is_word[node])

    def _words(self, line: str, trie: Trie | None) -> list[str]:
        line = " ".join(line.split())
        positions = [match.start() for match in re.finditer(r"\S", line)]
        scores = self._scores(self._facts[[ord(line[position]) for position in positions]])

        def word(first: int, stop: int) -> str:
            return line[positions[first] : positions[stop - 1] + 1]

        @cache
        def best_from(first: int, previous_label: int | None) -> _Cutting:
            if first == len(positions):
                return 0, 0.0, ()
            cuttings: list[_Cutting] = [(-len(line), 0.0, ())]
            for stop in range(first + 1, len(positions) + 1):
                is_listed = self._is_listed(word(first, stop), trie)
                end = positions[stop - 1] + 1
                may_end = end == len(line) or self._may_cut(line[:end], line[end:])
                if not may_end or (" " in word(first, stop) and not is_listed):
                    continue
                labels = _labels_of(stop - first)
                path = labels if previous_label is None else [previous_label, *labels]
                score = scores[range(first, stop), labels].sum() + self._weights.transitions[path[:-1], path[1:]].sum()
                pairs, later_score, ends = best_from(stop, labels[-1])
                cuttings.append((pairs + is_listed * (stop - first - 1), score + later_score, (stop, *ends)))
            return max(cuttings)

        ends = best_from(0, None)[2]
        return [word(first, stop) for first, stop in zip((0, *ends), ends, strict=False)]
