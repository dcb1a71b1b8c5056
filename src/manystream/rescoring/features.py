"""Score hypotheses with groups of language models, and with any other scorers of text."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from manystream.lm.base import Model, predictor_of, sentence_sums
from manystream.lm.mixture import MixturePredictor, fit_weights, mixing_group
from manystream.lm.predictor import Predictor
from manystream.lm.scoring.spelling import Speller, is_filler
from manystream.lm.text.normalizer import Normalizer
from manystream.lm.text.numbered import Numbered, one_a_line
from manystream.lm.text.scripts import MIXED_UNIT, is_spaced_out, looks_unsegmented, without_gaps
from manystream.lm.text.styles import case_of, language_of, looks_raw
from manystream.lm.text.vocabulary import CLOSED_LOSS, UNKNOWN_SHARE_LOSS, UNSEEN_CODE
from manystream.rescoring.mismatch import IN_LISTS, refuse_mismatch
from manystream.rescoring.nbest import Flat
from manystream.rescoring.weights import ACOUSTIC, FIRST_LM, GRAPH, OLD_LM, OOV, UNIGRAM, WORDS
from manystream.runtime.errors import OptionError

_BLOCK_CHARACTERS = 1 << 20  # enough for each depth of the prefix tree to fill batches
_SAMPLE_TEXTS = 500
_RAREST_LOSS = 18.0  # nats; an ARPA file may give a word −99
_PRIOR_TOKENS = 20  # the default mixture counts for as much as this many tokens of the references


@runtime_checkable
class TextScorer(Protocol):
    """Anything with this method can rescore n-best lists."""

    def log_probabilities(self, texts: Sequence[str]) -> Sequence[float] | np.ndarray:
        """Return the natural log of each text's probability. Texts come as the recogniser wrote them."""


class _Style:
    """How some hypotheses are written."""

    def __init__(self, texts: Sequence[str], normalize: bool | None) -> None:
        sample = "\n".join(texts[:: max(1, len(texts) // _SAMPLE_TEXTS)])
        self._is_spaced_out = is_spaced_out(sample)
        self._is_unsegmented = self._is_spaced_out or looks_unsegmented(sample)
        self.has_one_case = case_of(set(sample.split())) != "mixed" and not looks_raw(sample)
        is_written = normalize is not False and (self._is_unsegmented or not self.has_one_case)
        self._normalizer = Normalizer(language_of(sample)) if is_written else None

    def blocks(self, texts: Sequence[str]) -> Iterator[tuple[slice, str]]:
        """Yield runs of texts as lines. Spaces between all characters mark no words, and are removed."""
        sizes = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
        step = _BLOCK_CHARACTERS // (4 if self._is_unsegmented else 1)
        cuts = np.unique([0, *np.searchsorted(sizes.cumsum(), np.arange(step, sizes.sum(), step)), len(texts)])
        for rows in map(slice, cuts, cuts[1:]):
            text = one_a_line(texts[rows])
            yield rows, without_gaps(text) if self._is_spaced_out else text

    def word_counts(self, lines: Numbered) -> np.ndarray:
        """Count the words that are said in each line. Where words are not marked, count Chinese characters."""
        said = ["" if is_filler(word) else word for word in lines.words[1:]]
        if self._normalizer and said:
            said = self._normalizer.normalize("\n".join(said)).split("\n")
        sizes = np.array([0, *map(len, map(MIXED_UNIT.findall if self._is_unsegmented else str.split, said))])
        return sentence_sums(sizes[lines.numbers], np.flatnonzero(lines.numbers == 0) + 1)


def _checked_scores(scorer: TextScorer, texts: Sequence[str]) -> np.ndarray:
    scores = np.asarray(scorer.log_probabilities(list(texts)), float)
    if scores.shape != (len(texts),) or not np.isfinite(scores).all():
        raise OptionError(f"{type(scorer).__name__}.log_probabilities must return a finite number for each text")
    return scores


class Scorers:
    """What fills each column of language-model scores. Models of one unit and direction share a column."""

    def __init__(self, scorers: Sequence[Model | TextScorer], old_lm: Model | None, normalize: bool | None) -> None:
        self._normalize = normalize
        self._predictors: list[Predictor] = []
        self.by_column: dict[int, Predictor] = {} if old_lm is None else {OLD_LM: predictor_of(old_lm)}
        self.others: dict[int, TextScorer] = {}
        groups: dict[Hashable, list[int]] = {}
        for position, scorer in enumerate(scorers):
            if isinstance(scorer, TextScorer) and not isinstance(scorer, Model):
                self.others[FIRST_LM + len(groups)] = scorer
                groups[position] = []
            else:
                groups.setdefault(mixing_group(predictor_of(scorer)), []).append(len(self._predictors))
                self._predictors.append(predictor_of(scorer))
        self.groups = len(groups)
        self._mixtures: list[tuple[int, list[int], MixturePredictor]] = []
        for column, members in enumerate(groups.values(), FIRST_LM):
            if len(members) == 1:
                self.by_column[column] = self._predictors[members[0]]
            elif members:
                self.by_column[column] = mixture = MixturePredictor([self._predictors[index] for index in members])
                self._mixtures.append((column, members, mixture))
        self._spellers: dict[tuple[int, bool], Speller] = {}

    @cached_property
    def first_model(self) -> int | None:
        """The column of the model that says which words are unknown, and how common the others are."""
        return min(self.by_column.keys() - {OLD_LM}, default=None)

    @cached_property
    def unigram_scores(self) -> np.ndarray:
        """That model's score of each code with no context. The tail serves UNSEEN_CODE."""
        assert self.first_model is not None
        predictor = self.by_column[self.first_model]
        losses, vocabulary = np.minimum(predictor.word_losses(), _RAREST_LOSS), predictor.vocabulary
        unseen = CLOSED_LOSS if vocabulary.closed else losses[vocabulary.unknown_id] + UNKNOWN_SHARE_LOSS
        return -np.append(losses, np.full(-UNSEEN_CODE, unseen))

    def speller(self, column: int, any_case: bool) -> Speller:
        """The first-pass model saw the words just as they are."""
        if (column, any_case) not in self._spellers:
            normalize = False if column == OLD_LM else self._normalize
            self._spellers[column, any_case] = Speller(self.by_column[column], normalize, any_case)
        return self._spellers[column, any_case]

    @property
    def exact_mixture(self) -> list[float]:
        """Each model's weight within its group."""
        weights = np.ones(len(self._predictors))
        for _, members, mixture in self._mixtures:
            weights[members] = mixture.weights
        return weights.tolist()

    @property
    def mixture(self) -> tuple[float, ...] | None:
        """The same weights as they are shown and saved, if any models are mixed."""
        return tuple(np.round(self.exact_mixture, 4).tolist()) if self._mixtures else None

    def set_mixture(self, weights: Sequence[float] | None) -> None:
        weights = [predictor.default_weight for predictor in self._predictors] if weights is None else weights
        if len(weights) != len(self._predictors):
            raise OptionError(
                f"{len(weights)} mixture weights were given for {len(self._predictors)} model(s); give one each"
            )
        for _, members, mixture in self._mixtures:
            mixture.set_weights(weights[index] for index in members)

    def fit_mixture(self, texts: Sequence[str]) -> None:
        """Fit each mixture to these texts, pulled towards its present weights as far as they are few."""
        style = _Style(texts, self._normalize)
        for column, _, mixture in self._mixtures:
            losses = []
            for _, text in style.blocks(texts):
                codes, ends = self.speller(column, style.has_one_case).sentences(text)
                losses.append(mixture.each_sentences(codes, ends)[:, codes != UNSEEN_CODE])
            mixture.set_weights(fit_weights(np.hstack(losses), _PRIOR_TOKENS * mixture.weights))

    def features(self, lists: Flat) -> np.ndarray:
        features, style = np.zeros((len(lists.texts), FIRST_LM + self.groups)), _Style(lists.texts, self._normalize)
        features[:, ACOUSTIC], features[:, GRAPH] = lists.acoustic, 0 if lists.graph is None else lists.graph
        for rows, text in style.blocks(lists.texts):
            lines = Numbered.from_text(text)
            features[rows, WORDS] = style.word_counts(lines)
            for column, predictor in self.by_column.items():
                codes, ends = self.speller(column, style.has_one_case).sentences(text, lines)
                if rows.start == 0:
                    refuse_mismatch(predictor, codes, lists.texts[0], IN_LISTS)
                losses = predictor.sentences(codes, ends, share=True)
                features[rows, column] = -sentence_sums(predictor.vocabulary.charged(codes, losses), ends)
                if column == self.first_model:
                    features[rows, UNIGRAM] = sentence_sums(self.unigram_scores[codes], ends)
                    features[rows, OOV] = sentence_sums(codes == UNSEEN_CODE, ends)
        for column, scorer in self.others.items():
            features[:, column] = _checked_scores(scorer, lists.texts)
        return features
