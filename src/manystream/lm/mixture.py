"""Mix models word by word: P(w | h) = Σ weight · P_model(w | h), over the union of their vocabularies.

A model shares its probability of <unk> among the words that it lacks and <unk> itself, so it still sums to 1. The
shares follow the words' frequencies in the other models. A model with a closed vocabulary gives them nothing.
"""

import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from manystream.lm.base import Model, predictor_of
from manystream.lm.histories import States
from manystream.lm.predictor import LN_10, Predictor
from manystream.lm.text.corpus import Corpus, with_unknown_id
from manystream.lm.text.reading import SPELLINGS, Source, Text
from manystream.lm.text.styles import Case, case_of, in_case
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import UNSEEN_CODE, Vocabulary
from manystream.runtime.errors import OptionError
from manystream.runtime.modelfile import ModelFile

KIND = "language-model-mixture"
VERSION = 1
_IMPOSSIBLE_LOSS = 99 * LN_10  # of a word that a closed vocabulary lacks
_MAX_WORD_LOSS = 20 * LN_10  # no word is taken to be rarer than this
_MAX_EM_ROUNDS = 1000
_EM_TOLERANCE = 1e-6
_CASE_WORDS = 20_000  # a vocabulary's case is told from this many of its words
# A table that is indexed by codes has this many spare entries at its end, where the negative codes land.
_NEGATIVE_CODES = -UNSEEN_CODE


def fit_weights(losses: np.ndarray, prior_counts: np.ndarray | float = 0) -> np.ndarray:
    """Return the mixture weights that minimise the loss, given each model's losses as an array of [models, tokens].

    The likelihood is concave, so expectation-maximisation finds the best. Each model is also credited with its
    `prior_counts` of tokens.
    """
    likelihoods = np.exp(losses.min(axis=0) - losses, dtype=np.float64)  # scaled so that each token's largest is 1
    weights = np.full(len(losses), 1 / len(losses))
    for _ in range(_MAX_EM_ROUNDS):
        expected_counts = weights * (likelihoods / (weights @ likelihoods)).sum(axis=1) + prior_counts
        previous_weights = weights
        weights = expected_counts / expected_counts.sum()
        if np.abs(weights - previous_weights).max() < _EM_TOLERANCE:
            break
    return weights


def mixing_group(part: Predictor) -> Hashable:
    """Return a key that is equal for the models that can be mixed with each other."""
    return part.tokenizer.unit, part.tokenizer.pieces, part.reverse


def _common_tokenizer(parts: Sequence[Predictor]) -> Tokenizer:
    """Return the mixture's tokenizer. If the parts read text differently, their joint vocabulary decides spelling."""
    first = parts[0].tokenizer
    if first.pieces or all(part.tokenizer == first for part in parts):
        return first
    languages = [part.tokenizer.language for part in parts if part.tokenizer.language]
    return Tokenizer(first.unit, language=languages[0] if languages else None)


def _recased(part: Predictor, case: Case) -> list[str]:
    """Return a part's words in another case. Of words that differ only in case, the likeliest gets the new spelling."""
    words = list(part.vocabulary.words)
    ids = {word: word_id for word_id, word in enumerate(words)}
    taken = set(SPELLINGS)
    for word_id in np.argsort(part.word_losses(), kind="stable").tolist():
        old_spelling = words[word_id]
        new_spelling = in_case(old_spelling, case)
        if new_spelling in taken:
            continue
        taken.add(new_spelling)
        if new_spelling in ids:  # a rarer word that had the new spelling gets the old one
            words[ids[new_spelling]] = old_spelling
        words[word_id] = new_spelling
    return words


def _in_one_case(parts: Sequence[Predictor]) -> list[Sequence[str]]:
    """Return each part's words in the case of the first part that has only one, so that THE and the are one word."""
    cases = [None if part.tokenizer.pieces else case_of(part.vocabulary.words[:_CASE_WORDS]) for part in parts]
    common_case = next((case for case in cases if case in ("lower", "upper")), None)
    spellings: list[Sequence[str]] = []
    for part, case in zip(parts, cases, strict=True):
        if common_case and case not in (None, common_case):
            spellings.append(_recased(part, common_case))
        else:
            spellings.append(part.vocabulary.words)
    return spellings


def _code_table(joint_words: Sequence[str], part_words: Sequence[str]) -> np.ndarray:
    """Return the table that turns the mixture's codes into a part's."""
    ids = dict(zip(part_words, range(len(part_words)), strict=True))
    codes = [ids.get(word, UNSEEN_CODE) for word in joint_words]
    return np.array(codes + [UNSEEN_CODE] * _NEGATIVE_CODES, np.int32)


def _word_frequencies(part: Predictor, code_table: np.ndarray) -> np.ndarray:
    """Return a part's rough probability for each of the mixture's codes, or 0 where it lacks the word."""
    is_listed = code_table >= 0
    frequencies = np.zeros(len(code_table))
    frequencies[is_listed] = np.exp(-np.minimum(part.word_losses()[code_table[is_listed]], _MAX_WORD_LOSS))
    return frequencies


class MixturePredictor(Predictor):
    """A weighted sum of the probabilities of some predictors, its `parts`."""

    def __init__(self, parts: Sequence[Predictor], weights: Sequence[float] | None = None) -> None:
        if len(set(map(mixing_group, parts))) != 1:
            raise OptionError(
                "only models of one unit, one tokenizer and one direction can be mixed word by word; "
                "rescoring can combine the others sentence by sentence"
            )
        self.parts = parts
        self.tokenizer = _common_tokenizer(parts)
        self.reverse = parts[0].reverse
        self.default_weight = sum(part.default_weight for part in parts)
        self.set_weights([part.default_weight for part in parts] if weights is None else weights)

        spellings = _in_one_case(parts)
        words = list(dict.fromkeys(chain.from_iterable(spellings)))
        self.vocabulary = Vocabulary(words, np.zeros(len(words)), closed=all(part.vocabulary.closed for part in parts))

        # All these tables are indexed by the mixture's codes.
        self._code_tables = [_code_table(words, part_words) for part_words in spellings]
        frequencies = np.array(list(map(_word_frequencies, parts, self._code_tables)))
        self._frequencies = frequencies.max(axis=0)
        self._extra_losses = [self._unknown_share_losses(index, frequencies) for index in range(len(parts))]

    def part_tables(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a part's code for each word, and the share that the word gets of that code's probability."""
        words = len(self.vocabulary)
        return self._code_tables[index][:words], np.exp(-self._extra_losses[index][:words], dtype=np.float64)

    def _unknown_share_losses(self, part_index: int, frequencies: np.ndarray) -> np.ndarray:
        """Return the loss that each word adds to a part's, because it gets only a share of that part's `<unk>`.

        It is 0 for the words that the part has. `frequencies` is an array of [parts, codes].
        """
        is_missing = self._code_tables[part_index] < 0
        if self.parts[part_index].vocabulary.closed:
            return np.where(is_missing, np.float32(_IMPOSSIBLE_LOSS), np.float32(0))
        shares = np.where(is_missing, self._frequencies, 0.0)
        # <unk> keeps what the missing words leave of its frequency, but no less than any model gives it.
        unknown_id = self.vocabulary.unknown_id
        unknown_frequencies = frequencies[:, unknown_id]
        left_over = unknown_frequencies[part_index] - shares.sum()
        shares[unknown_id] = max(left_over, unknown_frequencies[unknown_frequencies > 0].min())
        return -np.log(np.where(shares > 0, shares / shares.sum(), 1)).astype(np.float32)

    def set_weights(self, weights: Iterable[float]) -> None:
        """Set a weight for each part. They are scaled to sum to 1."""
        array = np.array(list(weights), float)
        if array.shape != (len(self.parts),) or not (np.isfinite(array).all() and array.min() >= 0 and array.any()):
            raise OptionError(f"give {len(self.parts)} mixture weights, one for each model: 0 or more, and not all 0")
        self.weights = array / array.sum()

    def part_codes(self, codes: np.ndarray) -> list[np.ndarray]:
        """Return the mixture's codes as each part's."""
        ids = with_unknown_id(codes, self.vocabulary)
        return [table[ids] for table in self._code_tables]

    def stack_losses(self, codes: np.ndarray, part_losses: Iterable[np.ndarray]) -> np.ndarray:
        """Return the parts' losses as an array of [parts, tokens], each normalised over the joint vocabulary."""
        ids = with_unknown_id(codes, self.vocabulary)
        return np.array([losses + extra[ids] for losses, extra in zip(part_losses, self._extra_losses, strict=True)])

    def mix(self, codes: np.ndarray, stacked_losses: np.ndarray) -> np.ndarray:
        """Return the mixture's loss for each token, from the result of `stack_losses`."""
        is_used = self.weights > 0
        losses = stacked_losses[is_used]
        lowest = losses.min(axis=0)  # taken out so that the exponentials cannot all underflow
        return self.with_unseen(codes, lowest - np.log(self.weights[is_used] @ np.exp(lowest - losses)))

    def sentences_by_part(self, codes: np.ndarray, ends: np.ndarray, share: bool = False) -> np.ndarray:
        """Return what `sentences` does, but for each part, as an array of [parts, tokens]."""
        pairs = zip(self.parts, self.part_codes(codes), strict=True)
        return self.stack_losses(codes, (part.sentences(part_codes, ends, share) for part, part_codes in pairs))

    def _running_by_part(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the blocks of running text in order: their codes, and their losses as an array of [parts, tokens]."""
        part_losses = []
        for part, table in zip(self.parts, self._code_tables, strict=True):
            part_blocks = (table[with_unknown_id(codes, self.vocabulary)] for codes in corpus.blocks())
            part_losses.append(part.running_losses(Corpus(part_blocks, corpus.name), adaptation))
        start = 0
        for codes in corpus.blocks():
            stop = start + len(codes)
            yield codes, self.stack_losses(codes, [losses[start:stop] for losses in part_losses])
            start = stop

    def sentences(self, codes: np.ndarray, ends: np.ndarray, share: bool = False) -> np.ndarray:
        return self.mix(codes, self.sentences_by_part(codes, ends, share))

    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        start = 0
        for codes, losses in self._running_by_part(corpus, adaptation):
            yield start + np.arange(len(codes)), self.mix(codes, losses)
            start += len(codes)

    def fit(self, corpus: Corpus) -> float:
        """Set the weights that give a text the lowest mean loss, and return that loss."""
        blocks = []
        for codes, losses in self._running_by_part(corpus):
            is_scored = codes >= 0 if self.vocabulary.closed else np.ones(len(codes), bool)
            blocks.append(losses[:, is_scored])
        losses = np.hstack(blocks)
        self.set_weights(fit_weights(losses))
        any_known_codes = np.zeros(losses.shape[1], int)
        return float(self.mix(any_known_codes, losses).mean())

    def states(self, for_search: bool = False) -> States:
        return _MixtureStates(self, for_search)

    @property
    def fingerprint(self) -> int:
        return zlib.crc32(repr([part.fingerprint for part in self.parts]).encode())

    def word_losses(self) -> np.ndarray:
        return -np.log(self._frequencies[: len(self.vocabulary)])


class _MixtureStates(States):
    """The states of all the parts of a mixture. A history has the same slot in every part."""

    def __init__(self, mixture: MixturePredictor, for_search: bool) -> None:
        self._mixture = mixture
        self._parts = [part.states(for_search) for part in mixture.parts]

    def reserve(self, slots: int) -> None:
        for part in self._parts:
            part.reserve(slots)

    def advance(self, parents: np.ndarray, codes: np.ndarray, slots: np.ndarray) -> None:
        for part, part_codes in zip(self._parts, self._mixture.part_codes(codes), strict=True):
            part.advance(parents, part_codes, slots)

    def losses(self, slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
        mixture = self._mixture
        pairs = zip(self._parts, mixture.part_codes(codes), strict=True)
        part_losses = [part.losses(slots, part_codes) for part, part_codes in pairs]
        return mixture.mix(codes, mixture.stack_losses(codes, part_losses))

    def all_losses(self, slots: np.ndarray) -> np.ndarray:
        mixture = self._mixture
        codes = np.arange(len(mixture.vocabulary))
        part_losses = []  # for each part, an array of [slots, joint vocabulary]
        for states, part, part_codes in zip(self._parts, mixture.parts, mixture.part_codes(codes), strict=True):
            # A word that a closed vocabulary lacks is clipped to column 0, and `stack_losses` makes it impossible.
            columns = with_unknown_id(part_codes, part.vocabulary)
            part_losses.append(states.all_losses(slots).take(columns, axis=1, mode="clip"))
        rows = [mixture.mix(codes, mixture.stack_losses(codes, losses)) for losses in zip(*part_losses, strict=True)]
        return np.reshape(rows, (len(slots), len(codes)))

    def export(self, slots: np.ndarray) -> list[np.ndarray]:
        return [array for part in self._parts for array in part.export(slots)]

    def restore(self, slots: np.ndarray, arrays: Iterator[np.ndarray]) -> None:
        for part in self._parts:
            part.restore(slots, arrays)


class Mixture(Model):
    """Any number of models, mixed per word. By default a network weighs three times as much as an n-gram model."""

    def __init__(self, models: Sequence[Model], weights: Sequence[float] | None = None) -> None:
        self._models = tuple(models)
        self._mixture = MixturePredictor(list(map(predictor_of, models)), weights)
        super().__init__(self._mixture)

    def __reduce__(self) -> tuple[type, tuple[Sequence[Model], Sequence[float]]]:
        return type(self), (self._models, self.weights)

    def __repr__(self) -> str:
        terms = [f"{weight:.3f} {model!r}" for weight, model in zip(self.weights, self._models, strict=True)]
        return f"<Mixture: {', '.join(terms)}>"

    def _as_file(self) -> ModelFile:
        return ModelFile.from_parts(
            KIND, VERSION, {"weights": self.weights}, [part._as_file() for part in self._models]
        )

    @property
    def models(self) -> tuple[Model, ...]:
        """The models that are mixed."""
        return self._models

    @property
    def weights(self) -> tuple[float, ...]:
        """The weight of each of `models`. They sum to 1."""
        return tuple(self._mixture.weights.tolist())

    def fit(self, text: Text, *, encoding: str = "utf-8") -> "Mixture":
        """Set the weights to those that give held-out `text` the lowest perplexity. Returns this mixture."""
        corpus = self._spellers[True].running_text(Source(text, encoding))
        self._mixture.fit(corpus)
        return self


def single_models(model: Model) -> list[Model]:
    """Return the networks and n-gram models in a mixture, or the model itself."""
    if not isinstance(model, Mixture):
        return [model]
    return [single for part in model.models for single in single_models(part)]
