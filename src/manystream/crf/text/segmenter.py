"""Cut raw text into words, with a model's weights rearranged for `kernels.segmentation`."""

import sys
from itertools import product

import numpy as np

from manystream.crf import characters
from manystream.crf.parameters import Parameters, pair_attributes
from manystream.crf.task_templates import CHARACTER_OFFSETS, PAIR_OFFSETS, PLACES
from manystream.crf.text.dictionary import Dictionary
from manystream.kernels import segmentation as op
from manystream.kernels.segmentation.cpu import WordCutter, number_pairs

_ABSENT_LABEL_SCORE = -1e3  # a corpus with no long words has no M
# An attribute is "U", two digits for its template, ":", and its characters with "/" between them.
_FIRST_CHARACTER = 4
_SECOND_CHARACTER = 6
_SKIP_TEMPLATE = len(CHARACTER_OFFSETS) + len(PAIR_OFFSETS)
_KIND_TEMPLATE = _SKIP_TEMPLATE + 1
# What templates read outside a line, and a character for each that no attribute holds.
_MARGINS = {"_B-1": "\t", "_B+1": "\n"}


def _state_weights(parameters: Parameters) -> np.ndarray:
    """Return the weights as [attribute, place], with a last row of zeros."""
    table = parameters.table
    places = np.array([PLACES.index(label) for label in parameters.labels])
    weights = np.zeros((table.attributes + 1, op.LABELS), np.float32)
    weights[: table.full, places] = parameters.rows
    weights[pair_attributes(table), places[table.pair_labels]] = parameters.weights[parameters.rows.size : table.size]
    return weights


def _transition_weights(parameters: Parameters) -> np.ndarray:
    places = [PLACES.index(label) for label in parameters.labels]
    transitions = np.zeros((op.LABELS, op.LABELS), np.float32)
    transitions[np.ix_(places, places)] = parameters.transitions.sum(axis=0)
    return transitions


def _kind_weights(parameters: Parameters, weights: np.ndarray) -> np.ndarray:
    kinds = [characters.kinds("_B-1"), *characters.KINDS]
    ids = parameters.attributes.ids(f"U{_KIND_TEMPLATE:02}:{'/'.join(run)}" for run in product(kinds, repeat=3))
    is_absent = np.array([place not in parameters.labels for place in PLACES])
    return (weights[ids] + is_absent * np.float32(_ABSENT_LABEL_SCORE)).reshape(*[op.KINDS] * 3, op.LABELS)


def _parse_attributes(parameters: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each attribute's template, and the code points of its first two characters."""
    text = parameters.attributes.terminated_text()
    for margin, stand_in in _MARGINS.items():
        text = text.replace(characters.fold(margin), stand_in)
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)
    starts = np.append(0, np.flatnonzero(codes == 0) + 1)[:-1]
    tens, ones, firsts, seconds = (
        codes.take(starts + offset, mode="clip") for offset in (1, 2, _FIRST_CHARACTER, _SECOND_CHARACTER)
    )
    return 10 * (tens - ord("0")) + ones - ord("0"), firsts, seconds


def _rows_by_pair(
    firsts: np.ndarray, seconds: np.ndarray, offsets: np.ndarray, offset_count: int, weights: np.ndarray
) -> tuple[op.HashTable, np.ndarray]:
    """Return a table of the distinct pairs of symbols, and their weights as [row, offset, place]."""
    _, rows = number_pairs(firsts, seconds, len(firsts))
    distinct = int(rows.max(initial=0))
    table, rows = number_pairs(firsts, seconds, distinct)  # a table of the right size stays in the cache
    matrix = np.zeros((distinct + 1, offset_count, op.LABELS), np.float32)
    matrix[rows, offsets] = weights
    return table, matrix


def _rearrange(parameters: Parameters) -> tuple[op.Weights, np.ndarray]:
    """Return the weights in the kernel's form, and the symbol of each folded code point."""
    weights = _state_weights(parameters)
    templates, firsts, seconds = _parse_attributes(parameters)
    singles = np.flatnonzero((templates >= 0) & (templates < len(CHARACTER_OFFSETS)))
    pairs = np.flatnonzero((templates >= len(CHARACTER_OFFSETS)) & (templates < _SKIP_TEMPLATE))
    skips = np.flatnonzero(templates == _SKIP_TEMPLATE)

    symbols = np.zeros(sys.maxunicode + 1, np.int32)
    symbols[firsts] = symbols[seconds] = 1
    margins = [ord(stand_in) for stand_in in _MARGINS.values()]
    symbols[margins] = 0
    alphabet = np.append(margins, np.flatnonzero(symbols))
    symbols[alphabet] = np.arange(op.BEFORE_LINE, op.BEFORE_LINE + len(alphabet))
    firsts, seconds = symbols[firsts], symbols[seconds]

    by_character = np.zeros((len(alphabet) + 1, op.CHARACTER_OFFSETS, op.LABELS), np.float32)
    by_character[firsts[singles], templates[singles]] = weights[singles]
    pair_offsets = templates[pairs] - len(CHARACTER_OFFSETS)
    by_pair = _rows_by_pair(firsts[pairs], seconds[pairs], pair_offsets, op.PAIR_OFFSETS, weights[pairs])
    skip_rows, by_skip = _rows_by_pair(firsts[skips], seconds[skips], np.zeros_like(skips), 1, weights[skips])
    kinds = _kind_weights(parameters, weights)
    return op.Weights(by_character, *by_pair, skip_rows, by_skip[:, 0], kinds, _transition_weights(parameters)), symbols


class Segmenter:
    """Cuts text with a model that has the templates `for_cutting`. Threads may share it."""

    def __init__(self, parameters: Parameters) -> None:
        self._weights, self._symbols = _rearrange(parameters)
        self._facts = np.zeros((sys.maxunicode + 1, op.FACTS), np.int32)  # only the pages that are used take memory
        self._cutter = WordCutter(self._weights, self._facts)

    def _learn(self, text: str) -> None:
        """Fill in the facts of a text's characters. Their glue comes last, because it marks a row as complete."""
        for character in {*text, "\n", " "}:
            row = self._facts[ord(character)]
            if row[op.GLUE] == op.UNSEEN:
                row[op.SYMBOL] = self._symbols[ord(characters.fold(character))]
                row[op.KIND] = 1 + characters.KINDS.index(characters.kinds(character))
                row[op.SPELLING] = ord(characters.spelling_of(character))
                row[op.GLUE] = characters.glue_of(character)

    def cut(self, text: str, separator: str, dictionary: Dictionary | None = None) -> str:
        """Return the words of each line, joined by `separator`."""
        trie = None if dictionary is None else dictionary._trie
        while (result := self._cutter.cut(text, separator, trie)) is None:
            self._learn(text)
        return result

    def words(self, text: str, dictionary: Dictionary | None = None) -> list[str]:
        """Return the words of all the lines."""
        words = self.cut(text, "\n", dictionary).split("\n")
        words.pop()
        return words
