"""Turn a trie into the 8-bit format, and back."""

from collections.abc import Iterable, Sequence

import numpy as np

from manystream.kernels.ngram import BLOCK, CODES, PackedArray, PackedTrie, Trie
from manystream.kernels.ngram.packing import pack, unpacked
from manystream.runtime.spill import SpillFile, blocks_of

_BLOCK_LENGTH = BLOCK << 14
_SAMPLES = 1 << 17
_LLOYD_ROUNDS = 12
_GRID = 1 << 16  # values are rounded to a grid this fine, on which a table gives the nearest code
_LOWEST_ORDINARY = -20  # a lower value stands for "impossible", and is kept out of the grid

# These codes are exact. The others are fitted.
_RESERVED = np.array([np.nan, 0, -99], np.float32)
NAN_CODE, _ZERO_CODE, _IMPOSSIBLE_CODE = range(len(_RESERVED))


class _Codebook:
    """256 values that stand in for all the scores or back-offs of one order."""

    def __init__(self, values: np.ndarray) -> None:
        stride = max(1, len(values) // _SAMPLES)
        extremes = [0.0]
        samples = [np.empty(0, np.float32)]
        for block in blocks_of(values, _BLOCK_LENGTH):
            ordinary = block[(block > _LOWEST_ORDINARY) & (block != 0) & (block < -_LOWEST_ORDINARY)]
            samples.append(ordinary[::stride].copy())
            extremes += [ordinary.min(), ordinary.max()] if len(ordinary) else []
        centres = self._fit(np.sort(np.concatenate(samples)).astype(np.float64), min(extremes), max(extremes))
        self.values = np.concatenate([_RESERVED, centres], dtype=np.float32)
        self._low = np.float32(min(extremes))
        self._scale = np.float32((_GRID - 1) / max(max(extremes) - min(extremes), 1e-6))
        grid = self._low + (np.arange(_GRID) + 0.5) / self._scale
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, grid)
        self._code_on_grid = (len(_RESERVED) + nearest).astype(np.uint8)

    @staticmethod
    def _fit(samples: np.ndarray, low: float, high: float) -> np.ndarray:
        """Return ascending centres with a small squared error on the sorted samples, by Lloyd's algorithm.

        Half of them start evenly spaced. Rare values need those: they belong to frequent n-grams, which count most.
        """
        count = CODES - len(_RESERVED)
        distinct = np.unique(samples)
        if len(distinct) <= count // 2:
            return np.sort(np.append(distinct, np.linspace(low, high, count - len(distinct))))
        quantiles = np.quantile(distinct, np.linspace(0, 1, count // 2 + 2)[1:-1])
        centres = np.sort(np.append(quantiles, np.linspace(low, high, count - len(quantiles))))
        sums = np.append(0, samples.cumsum())
        for _ in range(_LLOYD_ROUNDS):
            cuts = np.concatenate([[0], np.searchsorted(samples, (centres[1:] + centres[:-1]) / 2), [len(samples)]])
            sizes = np.diff(cuts)
            centres = np.where(sizes > 0, np.diff(sums[cuts]) / np.maximum(sizes, 1), centres)
        return centres

    def encode(self, values: np.ndarray) -> np.ndarray:
        on_grid = np.fmin(np.fmax((values - self._low) * self._scale, 0), _GRID - 1)  # these two turn NaN into 0
        codes = self._code_on_grid.take(on_grid.astype(np.intp))
        codes[values == 0] = _ZERO_CODE
        codes[values <= _LOWEST_ORDINARY] = _IMPOSSIBLE_CODE
        codes[np.isnan(values)] = NAN_CODE
        return codes


def _quantise(values: np.ndarray, spans: Iterable[range], reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes of the values in `spans`, and a codebook for each span."""
    codes = SpillFile(np.uint8)
    codebooks = np.zeros((reach, CODES), np.float32)
    for index, span in enumerate(spans):
        of_order = values[span.start : span.stop]
        codebook = _Codebook(of_order)
        codebooks[index] = codebook.values
        for block in blocks_of(of_order, _BLOCK_LENGTH):
            codes.append(codebook.encode(block))
    codes.append(np.zeros(1, np.uint8))  # kernels may read one code even if there are none
    return codes.mapped(), codebooks


def _packed_array(numbers: np.ndarray) -> PackedArray:
    all_blocks = SpillFile(np.int64)
    all_bits = SpillFile(np.int64)
    for some in blocks_of(numbers, _BLOCK_LENGTH):
        blocks, bits = pack(some)
        all_blocks.append(blocks + len(all_bits))
        all_bits.append(bits)
    all_blocks.append(np.array([len(all_bits)]))
    all_bits.append(np.zeros(1, np.int64))
    return PackedArray(all_blocks.mapped(), all_bits.mapped(), len(numbers))


def packed_trie(trie: Trie, spans: Sequence[range]) -> PackedTrie:
    """Return a trie in the 8-bit format. `spans` are the indices of each order's entries."""
    unigrams = len(spans[0])
    scores, score_codebooks = _quantise(trie.scores, spans[1:], trie.reach)
    backoffs, backoff_codebooks = _quantise(trie.backoffs, spans[1:-1], trie.reach)
    return PackedTrie(
        words=_packed_array(trie.words),
        scores=scores,
        backoffs=backoffs,
        children=_packed_array(trie.children),
        reach=trie.reach,
        unigram_scores=trie.scores[:unigrams].copy(),
        unigram_backoffs=trie.backoffs[:unigrams].copy(),
        score_codebooks=score_codebooks,
        backoff_codebooks=backoff_codebooks,
        has_suffixes=trie.has_suffixes,
    )


def _decode(unigrams: np.ndarray, codes: np.ndarray, codebooks: np.ndarray, spans: Sequence[range]) -> np.ndarray:
    higher = (
        codebook[codes[span.start - len(unigrams) : span.stop - len(unigrams)]]
        for codebook, span in zip(codebooks, spans[1:], strict=False)
    )
    return np.concatenate([unigrams, *higher])


def plain_trie(trie: PackedTrie, spans: Sequence[range]) -> Trie:
    """Return an 8-bit trie in the plain format, with the same scores."""
    return Trie(
        words=unpacked(trie.words, 0, trie.words.length),
        scores=_decode(trie.unigram_scores, trie.scores, trie.score_codebooks, spans),
        backoffs=_decode(trie.unigram_backoffs, trie.backoffs, trie.backoff_codebooks, spans[:-1]),
        children=unpacked(trie.children, 0, trie.children.length),
        reach=trie.reach,
        has_suffixes=trie.has_suffixes,
    )
