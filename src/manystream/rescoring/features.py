"""Score hypotheses with groups of language models."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from manystream.lm.base import Model, predictor_of, sentence_sums
from manystream.lm.mixture import MixturePredictor, fit_weights
from manystream.lm.scoring.spelling import Speller, is_filler
from manystream.lm.text.numbered import Numbered
from manystream.lm.text.reading import UNSPACED_LETTERS, looks_unsegmented
from manystream.lm.text.vocabulary import UNSEEN_CODE
from manystream.rescoring.error_rates import MIXED_UNIT
from manystream.rescoring.nbest import Flat
from manystream.rescoring.weights import ACOUSTIC, FIRST_LM, GRAPH, OLD_LM, OOV, WORDS
from manystream.runtime.errors import OptionError

_BLOCK_CHARACTERS = 1 << 20  # enough for each depth of the prefix tree to fill batches
_GAP = re.compile(f"(?<=[{UNSPACED_LETTERS}]) +(?=[{UNSPACED_LETTERS}])")
_PAIR = re.compile(f"[{UNSPACED_LETTERS}]{{2}}")


def _blocks(texts: Sequence[str]) -> Iterator[tuple[slice, Numbered, bool]]:
    """Runs of texts, and whether their words are not marked. Spaces between all characters mark none."""
    sample = "\n".join(texts[:: max(1, len(texts) // 500)])
    is_spaced_out = _GAP.search(sample) is not None and _PAIR.search(sample) is None
    is_unsegmented = looks_unsegmented(sample)
    sizes = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
    step = _BLOCK_CHARACTERS // (4 if is_unsegmented else 1)
    cuts = np.unique([0, *np.searchsorted(sizes.cumsum(), np.arange(step, sizes.sum(), step)), len(texts)])
    for rows in map(slice, cuts, cuts[1:]):
        lines = [_GAP.sub("", text) for text in texts[rows]] if is_spaced_out else texts[rows]
        yield rows, Numbered.from_lines(lines), is_spaced_out or is_unsegmented


class Scorers:
    """A speller for each column of language-model scores. Models of one unit and direction share a column."""

    def __init__(self, models: Sequence[Model], old_lm: Model | None, normalize: bool) -> None:
        self._predictors, groups = list(map(predictor_of, models)), dict[tuple[str, bool], list[int]]()
        for index, predictor in enumerate(self._predictors):
            groups.setdefault((predictor.unit, predictor.reverse), []).append(index)
        self.groups, self.by_column = len(groups), dict[int, Speller]()
        self._mixtures: list[tuple[list[int], MixturePredictor, Speller]] = []
        if old_lm is not None:
            self.by_column[OLD_LM] = Speller(predictor_of(old_lm), normalize=False)
        for column, members in enumerate(groups.values(), FIRST_LM):
            if len(members) == 1:
                self.by_column[column] = Speller(self._predictors[members[0]], normalize)
            else:
                mixture = MixturePredictor([self._predictors[index] for index in members])
                self.by_column[column] = Speller(mixture, normalize)
                self._mixtures.append((members, mixture, self.by_column[column]))

    @property
    def mixture(self) -> tuple[float, ...] | None:
        """Each model's weight within its group, if any are mixed."""
        weights = np.ones(len(self._predictors))
        for members, mixture, _ in self._mixtures:
            weights[members] = mixture.weights
        return tuple(weights.round(4).tolist()) if self._mixtures else None

    def set_mixture(self, weights: Sequence[float] | None) -> None:
        weights = [predictor.default_weight for predictor in self._predictors] if weights is None else weights
        if len(weights) != len(self._predictors):
            raise OptionError(
                f"{len(weights)} mixture weights were given for {len(self._predictors)} model(s); give one each"
            )
        for members, mixture, _ in self._mixtures:
            mixture.set_weights(weights[index] for index in members)

    def fit_mixture(self, texts: Sequence[str]) -> None:
        for _, mixture, speller in self._mixtures:
            losses = []
            for _, lines, _ in _blocks(texts):
                codes, ends = speller.sentences(lines)
                losses.append(mixture.each_sentences(codes, ends)[:, codes != UNSEEN_CODE])
            mixture.set_weights(fit_weights(np.hstack(losses)))

    def features(self, lists: Flat) -> np.ndarray:
        features = np.zeros((len(lists.texts), FIRST_LM + self.groups))
        features[:, ACOUSTIC], features[:, GRAPH] = lists.acoustic, 0 if lists.graph is None else lists.graph
        for rows, lines, is_unsegmented in _blocks(lists.texts):
            sizes = [0] + [
                0 if is_filler(word) else len(MIXED_UNIT.findall(word)) if is_unsegmented else 1
                for word in lines.words[1:]
            ]
            features[rows, WORDS] = sentence_sums(
                np.array(sizes)[lines.numbers], np.flatnonzero(lines.numbers == 0) + 1
            )
            for column, speller in self.by_column.items():
                codes, ends = speller.sentences(lines)
                losses = speller.predictor.sentences(codes, ends, share=True)
                features[rows, column] = -sentence_sums(speller.for_choosing(codes, losses), ends)
                if column == FIRST_LM:
                    features[rows, OOV] = sentence_sums(codes == UNSEEN_CODE, ends)
        return features
