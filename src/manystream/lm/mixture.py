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
from manystream.lm.text.corpus import Corpus, as_known
from manystream.lm.text.reading import SPELLINGS, Source, Text
from manystream.lm.text.styles import Case, case_of, in_case
from manystream.lm.text.tokenizer import Tokenizer
from manystream.lm.text.vocabulary import UNSEEN_CODE, Vocabulary
from manystream.runtime.errors import OptionError
from manystream.runtime.modelfile import ModelFile

KIND, VERSION = "language-model-mixture", 1
_IMPOSSIBLE, _RAREST = 99 * LN_10, 20 * LN_10
_MOST_ROUNDS, _TOLERANCE = 1000, 1e-6
_CASE_WORDS = 20_000  # of a vocabulary, from which its case is told


def fit_weights(losses: np.ndarray, prior_counts: np.ndarray | float = 0) -> np.ndarray:
    """Expectation-maximisation on an array of [model, token]. The likelihood is concave, so it finds the best.

    Each model starts with the credit for its `prior_counts` of tokens.
    """
    chances, weights = np.exp(losses.min(axis=0) - losses, dtype=np.float64), np.full(len(losses), 1 / len(losses))
    for _ in range(_MOST_ROUNDS):
        credits = weights * (chances / (weights @ chances)).sum(axis=1) + prior_counts
        previous, weights = weights, credits / credits.sum()
        if np.abs(weights - previous).max() < _TOLERANCE:
            break
    return weights


def mixing_group(part: Predictor) -> Hashable:
    """Models can be mixed if this is equal for them."""
    return part.tokenizer.unit, part.tokenizer.pieces, part.reverse


def _common_tokenizer(parts: Sequence[Predictor]) -> Tokenizer:
    """Where the parts read text differently, the united vocabulary decides the spelling."""
    first = parts[0].tokenizer
    if first.pieces or all(part.tokenizer == first for part in parts):
        return first
    return Tokenizer(first.unit, language=next(filter(None, (part.tokenizer.language for part in parts)), None))


def _recased(part: Predictor, case: Case) -> list[str]:
    """Of the words that differ only in case, the likeliest takes the new spelling."""
    words = list(part.vocabulary.words)
    ids, taken = {word: code for code, word in enumerate(words)}, set(SPELLINGS)
    for code in np.argsort(part.word_losses(), kind="stable").tolist():
        old = words[code]
        if (new := in_case(old, case)) not in taken:
            taken.add(new)
            holder = ids.get(new, code)
            words[holder], words[code] = old, new  # a rarer word that had the new spelling gets the old one
    return words


def _in_one_case(parts: Sequence[Predictor]) -> list[Sequence[str]]:
    """Return each part's words in the case of the first part that has only one, so that THE and the are one word."""
    cases = [None if part.tokenizer.pieces else case_of(part.vocabulary.words[:_CASE_WORDS]) for part in parts]
    common = next((case for case in cases if case in ("lower", "upper")), None)
    return [
        _recased(part, common) if common and case not in (None, common) else part.vocabulary.words
        for part, case in zip(parts, cases, strict=True)
    ]


class MixturePredictor(Predictor):
    def __init__(self, parts: Sequence[Predictor], weights: Sequence[float] | None = None) -> None:
        if len(set(map(mixing_group, parts))) != 1:
            raise OptionError(
                "only models of one unit, one tokenizer and one direction can be mixed word by word; "
                "rescoring can combine the others sentence by sentence"
            )
        self.parts, self.tokenizer, self.reverse = parts, _common_tokenizer(parts), parts[0].reverse
        self.default_weight = sum(part.default_weight for part in parts)
        self.set_weights([part.default_weight for part in parts] if weights is None else weights)
        spellings = _in_one_case(parts)
        words = list(dict.fromkeys(chain.from_iterable(spellings)))
        self.vocabulary = Vocabulary(words, np.zeros(len(words)), closed=all(part.vocabulary.closed for part in parts))
        # Indexed by our codes: each part's own code, and the loss of sharing. The tail serves UNSEEN_CODE.
        self._codes, frequencies = [], np.zeros((len(parts), len(words) - UNSEEN_CODE))
        for part, own_words, own in zip(parts, spellings, frequencies, strict=True):
            ids = dict(zip(own_words, range(len(part.vocabulary)), strict=True))
            codes = np.array([ids.get(word, UNSEEN_CODE) for word in words] + [UNSEEN_CODE] * -UNSEEN_CODE, np.int32)
            own[codes >= 0] = np.exp(-np.minimum(part.word_losses()[codes[codes >= 0]], _RAREST))
            self._codes.append(codes)
        self._frequencies = frequencies.max(axis=0)
        self._sharing = [self._sharing_losses(index, frequencies) for index in range(len(parts))]

    def _sharing_losses(self, index: int, frequencies: np.ndarray) -> np.ndarray:
        lacks, unknown = self._codes[index] < 0, self.vocabulary.unknown_id
        if self.parts[index].vocabulary.closed:
            return lacks * np.float32(_IMPOSSIBLE)
        shares, others = lacks * self._frequencies, frequencies[:, unknown]
        # <unk> keeps what the missing words leave of its frequency, but no less than any model gives it.
        shares[unknown] = max(others[index] - shares.sum(), others[others > 0].min())
        return -np.log(np.where(shares > 0, shares / shares.sum(), 1)).astype(np.float32)

    def set_weights(self, weights: Iterable[float]) -> None:
        array = np.array(list(weights), float)
        if array.shape != (len(self.parts),) or not (np.isfinite(array).all() and array.min() >= 0 and array.any()):
            raise OptionError(f"give {len(self.parts)} mixture weights, one for each model: 0 or more, and not all 0")
        self.weights = array / array.sum()

    def own_codes(self, codes: np.ndarray) -> list[np.ndarray]:
        return [table[as_known(codes, self.vocabulary)] for table in self._codes]

    def shared(self, codes: np.ndarray, losses: Iterable[np.ndarray]) -> np.ndarray:
        """The parts' own losses as an array of [model, token], over our vocabulary."""
        ids = as_known(codes, self.vocabulary)
        return np.array([own + sharing[ids] for own, sharing in zip(losses, self._sharing, strict=True)])

    def mixed(self, codes: np.ndarray, losses: np.ndarray) -> np.ndarray:
        used = self.weights > 0
        least = losses[used].min(axis=0)
        return self.with_unseen(codes, least - np.log(self.weights[used] @ np.exp(least - losses[used])))

    def each_sentences(self, codes: np.ndarray, ends: np.ndarray, share: bool = False) -> np.ndarray:
        pairs = zip(self.parts, self.own_codes(codes), strict=True)
        return self.shared(codes, (part.sentences(own, ends, share) for part, own in pairs))

    def each_running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        losses, done = [], 0
        for part, table in zip(self.parts, self._codes, strict=True):
            own = Corpus((table[as_known(codes, self.vocabulary)] for codes in corpus.blocks()), corpus.name)
            losses.append(part.in_order(own, adaptation))
        for codes in corpus.blocks():
            yield codes, self.shared(codes, (own[done : done + len(codes)] for own in losses))
            done += len(codes)

    def sentences(self, codes: np.ndarray, ends: np.ndarray, share: bool = False) -> np.ndarray:
        return self.mixed(codes, self.each_sentences(codes, ends, share))

    def running(self, corpus: Corpus, adaptation: float = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        done = 0
        for codes, losses in self.each_running(corpus, adaptation):
            yield done + np.arange(len(codes)), self.mixed(codes, losses)
            done += len(codes)

    def fit(self, corpus: Corpus) -> float:
        """Set the weights that give a text the lowest mean loss, and return that loss."""
        blocks = [losses[:, (codes >= 0) | (not self.vocabulary.closed)] for codes, losses in self.each_running(corpus)]
        losses = np.hstack(blocks)
        self.set_weights(fit_weights(losses))
        return float(self.mixed(np.zeros(losses.shape[1], int), losses).mean())

    def states(self) -> States:
        return _MixtureStates(self)

    @property
    def fingerprint(self) -> int:
        return zlib.crc32(repr([part.fingerprint for part in self.parts]).encode())

    def word_losses(self) -> np.ndarray:
        return -np.log(self._frequencies[: len(self.vocabulary)])


class _MixtureStates(States):
    """A history has the same slot in every part."""

    def __init__(self, mixture: MixturePredictor) -> None:
        self._mixture, self._parts = mixture, [part.states() for part in mixture.parts]

    def reserve(self, slots: int) -> None:
        for part in self._parts:
            part.reserve(slots)

    def advance(self, parents: np.ndarray, codes: np.ndarray, slots: np.ndarray) -> None:
        for part, own in zip(self._parts, self._mixture.own_codes(codes), strict=True):
            part.advance(parents, own, slots)

    def losses(self, slots: np.ndarray, codes: np.ndarray) -> np.ndarray:
        pairs = zip(self._parts, self._mixture.own_codes(codes), strict=True)
        return self._mixture.mixed(codes, self._mixture.shared(codes, (part.losses(slots, own) for part, own in pairs)))

    def all_losses(self, slots: np.ndarray) -> np.ndarray:
        mixture, codes = self._mixture, np.arange(len(self._mixture.vocabulary))
        each = [
            states.all_losses(slots).take(as_known(own, part.vocabulary), axis=1, mode="clip")
            for states, part, own in zip(self._parts, mixture.parts, mixture.own_codes(codes), strict=True)
        ]
        rows = [mixture.mixed(codes, mixture.shared(codes, losses)) for losses in zip(*each, strict=True)]
        return np.reshape(rows, (len(slots), len(codes)))

    def export(self, slots: np.ndarray) -> list[np.ndarray]:
        return [array for part in self._parts for array in part.export(slots)]

    def restore(self, slots: np.ndarray, arrays: Iterator[np.ndarray]) -> None:
        for part in self._parts:
            part.restore(slots, arrays)


class Mixture(Model):
    """Any number of models, mixed per word. By default a network weighs three times as much as an n-gram model."""

    def __init__(self, models: Sequence[Model], weights: Sequence[float] | None = None) -> None:
        self._models, self._mixture = tuple(models), MixturePredictor(list(map(predictor_of, models)), weights)
        super().__init__(self._mixture)

    def __reduce__(self) -> tuple[type, tuple[Sequence[Model], Sequence[float]]]:
        return type(self), (self._models, self.weights)

    def __repr__(self) -> str:
        return f"<Mixture: {', '.join(f'{w:.3f} {m!r}' for w, m in zip(self.weights, self._models, strict=True))}>"

    def _as_file(self) -> ModelFile:
        return ModelFile.holding(KIND, VERSION, {"weights": self.weights}, [part._as_file() for part in self._models])

    @property
    def models(self) -> tuple[Model, ...]:
        return self._models

    @property
    def weights(self) -> tuple[float, ...]:
        return tuple(self._mixture.weights.tolist())

    def fit(self, text: Text, *, encoding: str = "utf-8") -> "Mixture":
        """Set the weights to those that give held-out `text` the lowest perplexity. Returns this mixture."""
        corpus, _ = self._spellers[True].running_text(Source(text, encoding))
        self._mixture.fit(corpus)
        return self


def single_models(model: Model) -> list[Model]:
    """Return the networks and n-gram models in a mixture, or the model itself."""
    return (
        [single for part in model.models for single in single_models(part)] if isinstance(model, Mixture) else [model]
    )
