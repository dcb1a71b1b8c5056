"""Beam search over an attention decoder such as Whisper's, for many windows at once, with a model fused in.

Such a decoder can lose its place in the audio, and then it follows the model. So the search is tied to an *anchor*,
the transcript that the decoder gives alone. Up to the anchor's length, each token and each word is refunded what the
anchor's cost on average. So stopping early gains nothing, and going on past that length is paid in full. The anchor
keeps a place in the beam, a text may end only where the decoder would, and drifting from the anchor has a cost.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from manystream.decoding.drift import AnchorWords, Drift
from manystream.decoding.fusion import ACOUSTIC, DRIFT, HOT, LOSS, UNIGRAM, WORDS, Fusion, Texts

TOKENS_A_ROW = 32
_CANDIDATES_A_PLACE = 12  # for each place in the beam, so many candidates get the model's score
# In nats. How far below the best a candidate may be before the model has spoken, and after:
_WIDE_MARGIN, _MARGIN = 11.0, 8.0
_END_MARGIN = 1.0  # the end mark, below its row's best token
_FINISHED_MARGIN = 2.0  # an unfinished text, below the best finished one
_TRUST_POWER = 4
_MORE_WORDS, _MORE_WORDS_A_WORD = 3, 0.2  # than the anchor has
# A token is banned if it would end a phrase's third occurrence in a row, with at least ten tokens repeated.
_PERIODS = np.arange(1, 49)
_MOST_REPEATED = np.maximum(2 * _PERIODS, 10)


class Source(Protocol):
    """A decoder that is ready to write a text for each of some windows."""

    end: int  # the end mark
    pieces: list[bytes]  # the text of each other token
    limits: np.ndarray  # the most tokens for each window

    def advance(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        """Make new rows from these rows of the last step, which ascend by window. At first each window has one."""

    def best_tokens(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's `TOKENS_A_ROW` best tokens and then its wanted one, and their log probabilities."""


class Written(NamedTuple):
    tokens: tuple[int, ...]  # without the end mark
    acoustic: float  # the decoder's log probability
    features: np.ndarray  # as `Fusion` gives them, less the refunds. The words count only up to the anchor's

    @property
    def mean_score(self) -> float:
        return self.acoustic / (len(self.tokens) + 1)

    def total(self, factors: np.ndarray) -> float:
        return float(self.features @ factors)


def _ranks(groups: np.ndarray) -> np.ndarray:
    """Return each item's place within its group. The groups ascend."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _group_best(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    best = np.full(count, -np.inf)
    np.maximum.at(best, groups, values)
    return best[groups]


class _Beams(NamedTuple):
    """A row for each unfinished text, ordered by window."""

    windows: np.ndarray
    tokens: np.ndarray
    repeated: np.ndarray  # for each period, how many of the last tokens equal the one so far before them
    acoustic: np.ndarray
    totals: np.ndarray
    is_anchor: np.ndarray
    texts: Texts
    drift: Drift

    def take(self, rows: np.ndarray) -> "_Beams":
        return _Beams._make([*(array[rows] for array in self[:-2]), self.texts.take(rows), self.drift.take(rows)])

    def earlier_tokens(self) -> np.ndarray:
        """Return, for each period, the token that would go on repeating."""
        latest = self.tokens[:, : -len(_PERIODS) - 1 : -1]
        return np.pad(latest, ((0, 0), (0, len(_PERIODS) - latest.shape[1])), constant_values=-1)


class _Anchors:
    """What the anchors of some windows ask of the other texts."""

    def __init__(self, anchors: Sequence[Written], source: Source, fusion: Fusion) -> None:
        self.tokens = np.full((len(anchors), source.limits.max() + 1), source.end)
        for row, anchor, limit in zip(self.tokens, anchors, source.limits, strict=True):
            row[: min(limit, len(anchor.tokens))] = anchor.tokens[:limit]
        spelt = [b"".join(map(source.pieces.__getitem__, anchor.tokens)) for anchor in anchors]
        texts, first_words = fusion.read(fusion.start(len(anchors)), spelt)
        texts, last_words = fusion.read(texts, [None] * len(anchors))
        self.words = AnchorWords([first + last for first, last in zip(first_words, last_words, strict=True)])
        self._token_counts = np.array([len(anchor.tokens) + 1 for anchor in anchors])
        self._token_refunds = np.array([anchor.mean_score for anchor in anchors])
        self._word_refunds = texts.features / np.maximum(self.words.lengths, 1)[:, None]
        self._word_refunds[:, [WORDS, HOT]] = 0
        # A model that lacks many of a window's words is of another subject, and counts for less there.
        self._trust = np.array([fusion.known_share(text.decode(errors="ignore")) for text in spelt]) ** _TRUST_POWER

    def adjust(self, features: np.ndarray, windows: np.ndarray, token_count: int) -> None:
        features[:, ACOUSTIC] -= np.minimum(token_count, self._token_counts[windows]) * self._token_refunds[windows]
        features[:, WORDS] = np.minimum(features[:, WORDS], self.words.lengths[windows])
        features -= features[:, WORDS, None] * self._word_refunds[windows]
        features[:, [LOSS, UNIGRAM]] *= self._trust[windows, None]

    def most_words(self, windows: np.ndarray) -> np.ndarray:
        return _MORE_WORDS + (1 + _MORE_WORDS_A_WORD) * self.words.lengths[windows]


class _Search:
    def __init__(
        self, source: Source, fusion: Fusion, factors: np.ndarray, beam: int, anchors: Sequence[Written] | None
    ) -> None:
        self._source, self._fusion, self._factors, self._beam = source, fusion, factors, beam
        self._count = count = len(source.limits)
        self._anchors = _Anchors(anchors, source, fusion) if anchors else None
        self.finished: list[list[Written]] = [[] for _ in range(count)]
        self._best_finished = np.full(count, -np.inf)
        drift = (self._anchors.words if self._anchors else AnchorWords([()] * count)).start()
        self.beams = _Beams(
            np.arange(count), np.zeros((count, 0), np.int32), np.zeros((count, len(_PERIODS)), np.int32),
            np.zeros(count), np.zeros(count), np.full(count, anchors is not None), fusion.start(count), drift,
        )  # fmt: skip

    def _allowed(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The last column is the anchor's next token, or the end mark."""
        beams, is_end = self.beams, ids == self._source.end
        allowed = ids != ids[:, -1:]
        allowed[:, -1] = True
        banned = np.where(beams.repeated + 1 >= _MOST_REPEATED, beams.earlier_tokens(), -1)
        for row in np.flatnonzero((banned >= 0).any(axis=1)):
            allowed[row] &= ~np.isin(ids[row], banned[row])
        allowed &= ~is_end | (scores >= np.where(allowed, scores, -np.inf).max(axis=1, keepdims=True) - _END_MARGIN)
        is_full = beams.tokens.shape[1] >= self._source.limits[beams.windows]
        allowed[is_full] = False
        allowed[is_full | beams.is_anchor, -1] = True
        return allowed

    def _candidates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, token and score of those that are worth the model's time, and which follow the anchor."""
        beams = self.beams
        wanted = np.full(len(beams.windows), self._source.end)
        if self._anchors:
            wanted[beams.is_anchor] = self._anchors.tokens[beams.windows[beams.is_anchor], beams.tokens.shape[1]]
        ids, scores = self._source.best_tokens(wanted)
        rows, columns = np.nonzero(self._allowed(ids, scores))
        totals, windows = beams.totals[rows] + scores[rows, columns], beams.windows[rows]
        is_anchor = beams.is_anchor[rows] & (columns == ids.shape[1] - 1)
        order = np.lexsort((-totals, windows))
        is_near = totals[order] >= _group_best(totals, windows, self._count)[order] - _WIDE_MARGIN
        order = order[is_near & (_ranks(windows[order]) < _CANDIDATES_A_PLACE * self._beam) | is_anchor[order]]
        rows, columns = rows[order], columns[order]
        return rows, ids[rows, columns], scores[rows, columns], is_anchor[order]

    def _extended(self, rows: np.ndarray, tokens: np.ndarray, scores: np.ndarray, is_anchor: np.ndarray) -> _Beams:
        old, source = self.beams.take(rows), self._source
        pieces = [None if token == source.end else source.pieces[token] for token in tokens.tolist()]
        texts, words = self._fusion.read(old.texts, pieces)
        features, acoustic, is_too_long = texts.features, old.acoustic + scores, np.zeros(len(rows), bool)
        features[:, ACOUSTIC] = acoustic
        if self._anchors:
            is_too_long = (features[:, WORDS] > self._anchors.most_words(old.windows)) & ~is_anchor
            self._anchors.words.read(old.drift, old.windows, words, tokens == source.end)
            self._anchors.adjust(features, old.windows, old.tokens.shape[1] + 1)
            features[:, DRIFT] = old.drift.cost
        return old._replace(
            tokens=np.column_stack([old.tokens, tokens]),
            repeated=(old.repeated + 1) * (old.earlier_tokens() == tokens[:, None]),
            acoustic=acoustic,
            totals=np.where(is_too_long, -np.inf, features @ self._factors),
            is_anchor=is_anchor,
            texts=texts,
        )

    def _is_outrun(self, new: _Beams, is_end: np.ndarray) -> np.ndarray:
        """Return which texts are too far below a finished one to go on."""
        length = 1
        if not self._anchors:
            # Nothing is refunded, so a short text would outrun every long one. Only the leader's mean score counts.
            length = new.tokens.shape[1]
            is_end = is_end & (new.totals == _group_best(new.totals, new.windows, self._count))
        np.maximum.at(self._best_finished, new.windows[is_end], new.totals[is_end] / length)
        return new.totals < self._best_finished[new.windows] * length - _FINISHED_MARGIN

    def _finish(self, ended: _Beams) -> None:
        rows = zip(ended.windows, ended.tokens[:, :-1].tolist(), ended.acoustic, ended.texts.features, strict=True)
        for window, tokens, acoustic, features in rows:
            self.finished[window].append(Written(tuple(tokens), float(acoustic), features))

    def _survivors(self, new: _Beams, rows: np.ndarray, is_outrun: np.ndarray) -> np.ndarray:
        """Choose among these rows. Texts that normalise alike share one place."""
        rows = rows[np.lexsort((-new.totals[rows], new.windows[rows]))]
        windows, totals = new.windows[rows], new.totals[rows]
        is_kept = np.zeros(len(rows), bool)
        is_kept[np.unique(new.texts.keys[rows] ^ windows, return_index=True)[1]] = True
        is_kept[is_kept] = _ranks(windows[is_kept]) < self._beam
        is_kept &= totals >= _group_best(totals, windows, self._count) - _MARGIN
        is_kept &= ~is_outrun[rows]
        return rows[is_kept | new.is_anchor[rows]]

    def step(self) -> None:
        parents, tokens, scores, is_anchor = self._candidates()
        new, is_end = self._extended(parents, tokens, scores, is_anchor), tokens == self._source.end
        is_sound = new.totals > -np.inf
        self._finish(new.take(np.flatnonzero(is_end & is_sound)))
        kept = self._survivors(new, np.flatnonzero(~is_end & is_sound), self._is_outrun(new, is_end))
        self.beams = new.take(kept)
        self._fusion.release_all_but(self.beams.texts)
        if len(kept):
            self._source.advance(parents[kept], tokens[kept])


def search(
    source: Source, fusion: Fusion, factors: np.ndarray, beam: int, anchors: Sequence[Written] | None = None
) -> list[list[Written]]:
    """Return each window's finished texts, best first. `factors` weigh the features.

    Without anchors the order is Whisper's own, by the mean score of a token.
    """
    run = _Search(source, fusion, factors, beam, anchors)
    while len(run.beams.windows):
        run.step()
    if anchors is None:
        return [sorted(texts, key=lambda text: -text.mean_score) for texts in run.finished]
    return [sorted(texts, key=lambda text: -text.total(factors)) for texts in run.finished]
