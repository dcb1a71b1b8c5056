"""Beam search over an attention decoder such as Whisper's, for many windows at once, with a model fused in.

Such a decoder can lose its place in the audio, and then it follows the model. So the search is tied to an *anchor*,
the transcript that the decoder gives alone. Up to the anchor's length, each token and each word is refunded what the
anchor's cost on average. So stopping early gains nothing, and going on past that length is paid in full. The anchor
always stays in the beam, a text may end only where the decoder would, and drifting from the anchor has a cost.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from manystream.decoding.drift import AnchorWords, Drift
from manystream.decoding.fusion import ACOUSTIC, DRIFT, HOT, LOSS, UNIGRAM, WORDS, Fusion, Texts

TOKENS_PER_ROW = 32  # that the decoder proposes
_CANDIDATES_PER_HYPOTHESIS = 12  # the model scores this many times the beam's width

# Pruning margins, in nats.
_WIDE_MARGIN = 11.0  # a candidate below the best one, before the model has scored them
_MARGIN = 8.0  # the same, afterwards
_END_MARGIN = 1.0  # the end token below its row's best token
_FINISHED_MARGIN = 2.0  # an unfinished text below the best finished one

_TRUST_POWER = 4  # the model's weight is the share of the anchor's words that it knows, to this power

# A text may be longer than its anchor by this many words, plus this share of the anchor's.
_EXTRA_WORDS = 3
_EXTRA_WORD_SHARE = 0.2

# A token is banned if it would end a phrase's third occurrence in a row, with at least ten tokens repeated.
_PERIODS = np.arange(1, 49)  # the phrase's length in tokens
_MAX_REPEATED = np.maximum(2 * _PERIODS, 10)


class StepDecoder(Protocol):
    """A decoder that writes texts for some windows, a token at a time. It starts with one row for each window."""

    end: int  # the token that ends a text
    pieces: list[bytes]  # the text of each other token
    limits: np.ndarray  # the most tokens that each window's text may have

    def advance(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        """Replace the rows by new ones: each of `parents` followed by its token. They are ordered by window."""

    def best_tokens(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's `TOKENS_PER_ROW` best tokens and then its wanted one, and their log probabilities."""


class FinishedText(NamedTuple):
    """A text that has reached the end token."""

    tokens: tuple[int, ...]  # without the end token
    acoustic: float  # the decoder's log probability
    features: np.ndarray  # as `Fusion` gives them, less the refunds. Words count only up to the anchor's number

    @property
    def mean_score(self) -> float:
        """The decoder's log probability per token, the end token included."""
        return self.acoustic / (len(self.tokens) + 1)

    def total(self, feature_weights: np.ndarray) -> float:
        return float(self.features @ feature_weights)


class _Candidates(NamedTuple):
    """Ways to extend the beams by one token, with an entry for each."""

    parents: np.ndarray  # rows of the beams
    tokens: np.ndarray
    scores: np.ndarray  # the decoder's log probability of the token
    is_anchor: np.ndarray


def _ranks_in_group(groups: np.ndarray) -> np.ndarray:
    """Return each item's index within its group. The groups ascend."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _best_in_group(values: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return, for each item, the largest value of its group."""
    best = np.full(group_count, -np.inf)
    np.maximum.at(best, groups, values)
    return best[groups]


class _Beams(NamedTuple):
    """The unfinished texts of all windows, with a row for each, ordered by window."""

    windows: np.ndarray
    tokens: np.ndarray  # [rows, steps so far]
    repeated: np.ndarray  # [rows, periods]: how many of the last tokens equal the token one period before them
    acoustic: np.ndarray
    totals: np.ndarray
    is_anchor: np.ndarray
    texts: Texts
    drift: Drift

    def take(self, rows: np.ndarray) -> "_Beams":
        return _Beams(
            self.windows[rows],
            self.tokens[rows],
            self.repeated[rows],
            self.acoustic[rows],
            self.totals[rows],
            self.is_anchor[rows],
            self.texts.take(rows),
            self.drift.take(rows),
        )

    def repeating_tokens(self) -> np.ndarray:
        """Return [rows, periods]: the token that would continue a repetition with that period, or −1."""
        latest_first = self.tokens[:, : -len(_PERIODS) - 1 : -1]
        return np.pad(latest_first, ((0, 0), (0, len(_PERIODS) - latest_first.shape[1])), constant_values=-1)


class _Anchors:
    """The anchors of some windows, and the refunds and limits that follow from them."""

    def __init__(self, anchors: Sequence[FinishedText], decoder: StepDecoder, fusion: Fusion) -> None:
        self.tokens = np.full((len(anchors), decoder.limits.max() + 1), decoder.end)
        for row, anchor, limit in zip(self.tokens, anchors, decoder.limits, strict=True):
            row[: min(limit, len(anchor.tokens))] = anchor.tokens[:limit]

        spellings = [b"".join(map(decoder.pieces.__getitem__, anchor.tokens)) for anchor in anchors]
        texts, first_words = fusion.read(fusion.start(len(anchors)), spellings)
        texts, last_words = fusion.read(texts, [None] * len(anchors))
        self.words = AnchorWords([first + last for first, last in zip(first_words, last_words, strict=True)])

        self._token_counts = np.array([len(anchor.tokens) + 1 for anchor in anchors])
        self._token_refunds = np.array([anchor.mean_score for anchor in anchors])
        self._word_refunds = texts.features / np.maximum(self.words.lengths, 1)[:, None]
        self._word_refunds[:, [WORDS, HOT]] = 0
        # A model that lacks many of a window's words is of another subject, and counts for less there.
        known_shares = [fusion.known_share(spelling.decode(errors="ignore")) for spelling in spellings]
        self._trust = np.array(known_shares) ** _TRUST_POWER

    def refund(self, features: np.ndarray, windows: np.ndarray, token_count: int) -> None:
        """Take the refunds off the features of texts of `token_count` tokens, and scale the model's, in place."""
        features[:, ACOUSTIC] -= np.minimum(token_count, self._token_counts[windows]) * self._token_refunds[windows]
        features[:, WORDS] = np.minimum(features[:, WORDS], self.words.lengths[windows])
        features -= features[:, WORDS, None] * self._word_refunds[windows]
        features[:, [LOSS, UNIGRAM]] *= self._trust[windows, None]

    def max_words(self, windows: np.ndarray) -> np.ndarray:
        return _EXTRA_WORDS + (1 + _EXTRA_WORD_SHARE) * self.words.lengths[windows]


class _Search:
    """The state of one search. It is over when `beams` has no rows."""

    def __init__(
        self,
        decoder: StepDecoder,
        fusion: Fusion,
        feature_weights: np.ndarray,
        beam: int,
        anchors: Sequence[FinishedText] | None,
    ) -> None:
        count = len(decoder.limits)
        self._decoder = decoder
        self._fusion = fusion
        self._feature_weights = feature_weights
        self._beam = beam
        self._window_count = count
        self._anchors = _Anchors(anchors, decoder, fusion) if anchors else None
        self._best_finished = np.full(count, -np.inf)
        self.finished: list[list[FinishedText]] = [[] for _ in range(count)]
        anchor_words = self._anchors.words if self._anchors else AnchorWords([()] * count)
        self.beams = _Beams(
            windows=np.arange(count),
            tokens=np.zeros((count, 0), np.int32),
            repeated=np.zeros((count, len(_PERIODS)), np.int32),
            acoustic=np.zeros(count),
            totals=np.zeros(count),
            is_anchor=np.full(count, anchors is not None),
            texts=fusion.start(count),
            drift=anchor_words.start(),
        )

    def _wanted_tokens(self) -> np.ndarray:
        """Return the token that each row needs a score for: the anchor's next one, or else the end token."""
        beams = self.beams
        wanted = np.full(len(beams.windows), self._decoder.end)
        if self._anchors:
            wanted[beams.is_anchor] = self._anchors.tokens[beams.windows[beams.is_anchor], beams.tokens.shape[1]]
        return wanted

    def _allowed(self, ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return which of the proposed tokens may follow each row. The last column is the wanted token."""
        beams = self.beams
        allowed = ids != ids[:, -1:]  # the wanted token may be among the best ones too
        allowed[:, -1] = True

        banned = np.where(beams.repeated + 1 >= _MAX_REPEATED, beams.repeating_tokens(), -1)
        for row in np.flatnonzero((banned >= 0).any(axis=1)):
            allowed[row] &= ~np.isin(ids[row], banned[row])

        best_scores = np.where(allowed, scores, -np.inf).max(axis=1, keepdims=True)
        allowed &= (ids != self._decoder.end) | (scores >= best_scores - _END_MARGIN)

        is_full = beams.tokens.shape[1] >= self._decoder.limits[beams.windows]
        allowed[is_full] = False
        allowed[is_full | beams.is_anchor, -1] = True
        return allowed

    def _candidates(self) -> _Candidates:
        """Return the candidates that are worth the model's time, by window and then best first."""
        beams = self.beams
        ids, scores = self._decoder.best_tokens(self._wanted_tokens())
        rows, columns = np.nonzero(self._allowed(ids, scores))
        totals = beams.totals[rows] + scores[rows, columns]
        windows = beams.windows[rows]
        is_anchor = beams.is_anchor[rows] & (columns == ids.shape[1] - 1)

        order = np.lexsort((-totals, windows))
        is_near = totals[order] >= _best_in_group(totals, windows, self._window_count)[order] - _WIDE_MARGIN
        is_high_ranked = _ranks_in_group(windows[order]) < _CANDIDATES_PER_HYPOTHESIS * self._beam
        chosen = order[(is_near & is_high_ranked) | is_anchor[order]]
        rows = rows[chosen]
        columns = columns[chosen]
        return _Candidates(rows, ids[rows, columns], scores[rows, columns], is_anchor[chosen])

    def _extend(self, candidates: _Candidates, is_end: np.ndarray) -> _Beams:
        """Return a row for each candidate, scored by the model. One that is too long has the total −∞."""
        decoder = self._decoder
        parents = self.beams.take(candidates.parents)
        pieces = [None if token == decoder.end else decoder.pieces[token] for token in candidates.tokens.tolist()]
        texts, new_words = self._fusion.read(parents.texts, pieces)
        acoustic = parents.acoustic + candidates.scores
        features = texts.features
        features[:, ACOUSTIC] = acoustic
        is_too_long = np.zeros(len(pieces), bool)
        if self._anchors:
            is_too_long = (features[:, WORDS] > self._anchors.max_words(parents.windows)) & ~candidates.is_anchor
            self._anchors.words.add_words(parents.drift, parents.windows, new_words, is_end)
            self._anchors.refund(features, parents.windows, parents.tokens.shape[1] + 1)
            features[:, DRIFT] = parents.drift.cost
        is_repeating = parents.repeating_tokens() == candidates.tokens[:, None]
        return parents._replace(
            tokens=np.column_stack([parents.tokens, candidates.tokens]),
            repeated=np.where(is_repeating, parents.repeated + 1, 0),
            acoustic=acoustic,
            totals=np.where(is_too_long, -np.inf, features @ self._feature_weights),
            is_anchor=candidates.is_anchor,
            texts=texts,
        )

    def _finish(self, ended: _Beams) -> None:
        rows = zip(ended.windows, ended.tokens[:, :-1].tolist(), ended.acoustic, ended.texts.features, strict=True)
        for window, tokens, acoustic, features in rows:
            self.finished[window].append(FinishedText(tuple(tokens), float(acoustic), features))

    def _update_finished_floors(self, extended: _Beams, is_end: np.ndarray) -> np.ndarray:
        """Take note of the texts that end here, and return the total that each row needs to go on."""
        length = 1
        if not self._anchors:
            # Nothing is refunded, so a short text would outrun every long one. Only the leader's mean score counts.
            length = extended.tokens.shape[1]
            is_leader = extended.totals == _best_in_group(extended.totals, extended.windows, self._window_count)
            is_end = is_end & is_leader
        np.maximum.at(self._best_finished, extended.windows[is_end], extended.totals[is_end] / length)
        return self._best_finished[extended.windows] * length - _FINISHED_MARGIN

    def _survivors(self, extended: _Beams, rows: np.ndarray, floors: np.ndarray) -> np.ndarray:
        """Return those of `rows` that stay in the beam. Of texts that normalise alike, only the best does."""
        rows = rows[np.lexsort((-extended.totals[rows], extended.windows[rows]))]
        windows = extended.windows[rows]
        totals = extended.totals[rows]
        _, distinct = np.unique(extended.texts.keys[rows] ^ windows, return_index=True)
        is_kept = np.zeros(len(rows), bool)
        is_kept[distinct] = True
        is_kept[is_kept] = _ranks_in_group(windows[is_kept]) < self._beam
        is_kept &= totals >= _best_in_group(totals, windows, self._window_count) - _MARGIN
        is_kept &= totals >= floors[rows]
        return rows[is_kept | extended.is_anchor[rows]]

    def step(self) -> None:
        """Extend every unfinished text by one token."""
        candidates = self._candidates()
        is_end = candidates.tokens == self._decoder.end
        extended = self._extend(candidates, is_end)
        is_possible = extended.totals > -np.inf
        self._finish(extended.take(np.flatnonzero(is_end & is_possible)))
        floors = self._update_finished_floors(extended, is_end)
        kept = self._survivors(extended, np.flatnonzero(~is_end & is_possible), floors)
        self.beams = extended.take(kept)
        self._fusion.release_all_but(self.beams.texts)
        if len(kept):
            self._decoder.advance(candidates.parents[kept], candidates.tokens[kept])


def search(
    decoder: StepDecoder,
    fusion: Fusion,
    feature_weights: np.ndarray,
    beam: int,
    anchors: Sequence[FinishedText] | None = None,
) -> list[list[FinishedText]]:
    """Return each window's finished texts, best first.

    Without anchors the order is Whisper's own, by the mean score of a token.
    """
    state = _Search(decoder, fusion, feature_weights, beam, anchors)
    while len(state.beams.windows):
        state.step()
    if anchors is None:
        return [sorted(texts, key=lambda text: -text.mean_score) for texts in state.finished]
    return [sorted(texts, key=lambda text: -text.total(feature_weights)) for texts in state.finished]
