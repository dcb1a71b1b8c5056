"""Score hypotheses with groups of language models, and with any other scorers of text."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from manystream.lm.base import Model, predictor_of, sentence_sums
from manystream.lm.mixture import MixturePredictor, fit_weights, mixing_group
from manystream.lm.predictor import Predictor
from manystream.lm.scoring.spelling import Speller, is_filler
from manystream.lm.text.normalizer import Normalizer
from manystream.lm.text.numbered import Numbered, join_as_lines
from manystream.lm.text.scripts import MIXED_UNIT, is_spaced_out, looks_unsegmented, without_gaps
from manystream.lm.text.styles import case_of, language_of, looks_raw
from manystream.lm.text.vocabulary import CLOSED_LOSS, UNKNOWN_SHARE_LOSS, UNSEEN_CODE
from manystream.rescoring.mismatch import MAX_UNKNOWN_IN_LISTS, refuse_mismatch
from manystream.rescoring.nbest import FlatLists
from manystream.rescoring.weights import ACOUSTIC, FIRST_LM, GRAPH, OLD_LM, OOV, UNIGRAM, WORDS
from manystream.runtime.errors import OptionError
from manystream.runtime.wording import counted

_BLOCK_CHARACTERS = 1 << 20  # enough for each depth of the prefix tree to fill batches
_SAMPLE_TEXTS = 500
_MAX_UNIGRAM_LOSS = 18.0  # nats; an ARPA file may give a word −99
_PRIOR_TOKENS = 20  # the default mixture counts for as much as this many tokens of the references


@runtime_checkable
class TextScorer(Protocol):
    """Anything with this method can rescore n-best lists."""

    def log_probabilities(self, texts: Sequence[str]) -> Sequence[float] | np.ndarray:
        """Return the natural log of each text's probability. Texts come as the recogniser wrote them."""


class _TextStyle:
    """How a set of hypotheses is written: with or without letter case, punctuation and spaces between words."""

    def __init__(self, texts: Sequence[str], normalize: bool | None) -> None:
        stride = max(1, len(texts) // _SAMPLE_TEXTS)
        sample = "\n".join(texts[::stride])
        self._is_spaced_out = is_spaced_out(sample)
        self._is_unsegmented = self._is_spaced_out or looks_unsegmented(sample)
        self.has_one_case = case_of(set(sample.split())) != "mixed" and not looks_raw(sample)
        may_be_prose = normalize is not False and (self._is_unsegmented or not self.has_one_case)
        self._normalizer = Normalizer(language_of(sample)) if may_be_prose else None

    def blocks(self, texts: Sequence[str]) -> Iterator[tuple[slice, str]]:
        """Yield runs of texts, each as its rows and as one string with a line for each text.

        Spaces between all characters mark no words, and are removed.
        """
        sizes = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
        block_size = _BLOCK_CHARACTERS // 4 if self._is_unsegmented else _BLOCK_CHARACTERS
        cuts = np.searchsorted(sizes.cumsum(), np.arange(block_size, sizes.sum(), block_size))
        for start, stop in pairwise(np.unique([0, *cuts, len(texts)])):
            rows = slice(start, stop)
            text = join_as_lines(texts[rows])
            yield rows, without_gaps(text) if self._is_spaced_out else text

    def word_counts(self, lines: Numbered) -> np.ndarray:
        """Count the words that are said in each line. Where words are not marked, count Chinese characters."""
        # Word 0 is the end of a line.
        spoken = ["" if is_filler(word) else word for word in lines.words[1:]]
        if self._normalizer and spoken:
            spoken = self._normalizer.normalize("\n".join(spoken)).split("\n")
        split = MIXED_UNIT.findall if self._is_unsegmented else str.split
        counts = np.array([0, *map(len, map(split, spoken))])
        line_ends = np.flatnonzero(lines.numbers == 0) + 1
        return sentence_sums(counts[lines.numbers], line_ends)


def _validated_scores(scorer: TextScorer, texts: Sequence[str]) -> np.ndarray:
    scores = np.asarray(scorer.log_probabilities(list(texts)), float)
    if scores.shape != (len(texts),) or not np.isfinite(scores).all():
        raise OptionError(f"{type(scorer).__name__}.log_probabilities must return a finite number for each text")
    return scores


class _Mixture(NamedTuple):
    """A group of several models, which are mixed word by word."""

    column: int
    members: list[int]  # indices among all the models
    predictor: MixturePredictor


class Scorers:
    """Fills the columns of a feature matrix. Models of one unit and direction form a group, and share a column.

    `predictors` has the language model of each column, and `text_scorers` the columns that other scorers fill.
    """

    def __init__(self, scorers: Sequence[Model | TextScorer], old_lm: Model | None, normalize: bool | None) -> None:
        self._normalize = normalize
        self._models: list[Predictor] = []
        self._mixtures: list[_Mixture] = []
        self._spellers: dict[tuple[int, bool], Speller] = {}
        self.predictors: dict[int, Predictor] = {}
        self.text_scorers: dict[int, TextScorer] = {}
        if old_lm is not None:
            self.predictors[OLD_LM] = predictor_of(old_lm)

        groups: dict[Hashable, list[int]] = {}
        for index, scorer in enumerate(scorers):
            if isinstance(scorer, TextScorer) and not isinstance(scorer, Model):
                self.text_scorers[FIRST_LM + len(groups)] = scorer
                groups[index] = []  # a group with no models, which only takes up the column
            else:
                predictor = predictor_of(scorer)
                groups.setdefault(mixing_group(predictor), []).append(len(self._models))
                self._models.append(predictor)
        self.groups = len(groups)
        for column, members in enumerate(groups.values(), FIRST_LM):
            if len(members) == 1:
                self.predictors[column] = self._models[members[0]]
            elif members:
                mixture = MixturePredictor([self._models[index] for index in members])
                self.predictors[column] = mixture
                self._mixtures.append(_Mixture(column, members, mixture))

    @cached_property
    def first_model_column(self) -> int | None:
        """The column of the model that says which words are unknown, and how common the others are."""
        return min(self.predictors.keys() - {OLD_LM}, default=None)

    @cached_property
    def unigram_scores(self) -> np.ndarray:
        """The first model's score of each code with no context. UNSEEN_CODE is negative, and indexes from the end."""
        assert self.first_model_column is not None
        predictor = self.predictors[self.first_model_column]
        vocabulary = predictor.vocabulary
        losses = np.minimum(predictor.word_losses(), _MAX_UNIGRAM_LOSS)
        unseen_loss = CLOSED_LOSS if vocabulary.closed else losses[vocabulary.unknown_id] + UNKNOWN_SHARE_LOSS
        return -np.append(losses, np.full(-UNSEEN_CODE, unseen_loss))

    def speller(self, column: int, any_case: bool) -> Speller:
        """Return what turns text into the codes of a column's model."""
        if (column, any_case) not in self._spellers:
            normalize = False if column == OLD_LM else self._normalize  # the first pass saw the words as they are
            self._spellers[column, any_case] = Speller(self.predictors[column], normalize, any_case)
        return self._spellers[column, any_case]

    @property
    def exact_mixture(self) -> list[float]:
        """Each model's weight within its group."""
        weights = np.ones(len(self._models))
        for mixture in self._mixtures:
            weights[mixture.members] = mixture.predictor.weights
        return weights.tolist()

    @property
    def mixture(self) -> tuple[float, ...] | None:
        """The same weights as they are shown and saved, if any models are mixed."""
        return tuple(np.round(self.exact_mixture, 4).tolist()) if self._mixtures else None

    def set_mixture(self, weights: Sequence[float] | None) -> None:
        """Set each model's weight within its group. None restores the defaults."""
        if weights is None:
            weights = [model.default_weight for model in self._models]
        if len(weights) != len(self._models):
            subject = counted(len(weights), "mixture weight was", "mixture weights were")
            raise OptionError(f"{subject} given for {counted(len(self._models), 'model')}; give one each")
        for mixture in self._mixtures:
            mixture.predictor.set_weights(weights[index] for index in mixture.members)

    def fit_mixture(self, texts: Sequence[str]) -> None:
        """Fit each mixture to these texts. The fewer they are, the closer it stays to its present weights."""
        style = _TextStyle(texts, self._normalize)
        for column, _, predictor in self._mixtures:
            losses = []
            for _, text in style.blocks(texts):
                codes, ends = self.speller(column, style.has_one_case).sentences(text)
                losses.append(predictor.sentences_by_part(codes, ends)[:, codes != UNSEEN_CODE])
            predictor.set_weights(fit_weights(np.hstack(losses), _PRIOR_TOKENS * predictor.weights))

    def features(self, lists: FlatLists) -> np.ndarray:
        """Return the matrix [hypothesis, column] of all scores and counts."""
        features = np.zeros((len(lists.texts), FIRST_LM + self.groups))
        features[:, ACOUSTIC] = lists.acoustic
        if lists.graph is not None:
            features[:, GRAPH] = lists.graph
        style = _TextStyle(lists.texts, self._normalize)
        for rows, text in style.blocks(lists.texts):
            lines = Numbered.from_text(text)
            features[rows, WORDS] = style.word_counts(lines)
            for column, predictor in self.predictors.items():
                codes, ends = self.speller(column, style.has_one_case).sentences(text, lines)
                if rows.start == 0:
                    refuse_mismatch(predictor, codes, lists.texts[0], MAX_UNKNOWN_IN_LISTS)
                losses = predictor.sentences(codes, ends, share=True)
                features[rows, column] = -sentence_sums(predictor.vocabulary.charged(codes, losses), ends)
                if column == self.first_model_column:
                    features[rows, UNIGRAM] = sentence_sums(self.unigram_scores[codes], ends)
                    features[rows, OOV] = sentence_sums(codes == UNSEEN_CODE, ends)
        for column, scorer in self.text_scorers.items():
            features[:, column] = _validated_scores(scorer, lists.texts)
        return features
