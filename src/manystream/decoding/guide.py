"""What guides a search besides the recogniser: language models and hot words."""

import math
import os
from collections.abc import Sequence

from manystream.decoding.hotwords import HotWords
from manystream.decoding.reader import Reader
from manystream.lm import loading
from manystream.lm.base import Model, predictor_of
from manystream.lm.text.normalizer import Normalizer
from manystream.lm.text.styles import language_of
from manystream.runtime.files import FilePath

Models = Model | FilePath | Sequence[Model | FilePath] | None

# For each unit, the vocabulary size of a model that knows next to nothing of its language, and of one that knows
# nearly all its words.
_VOCABULARY_SIZES = {"word": (300, 60_000), "char": (200, 4000), "subword": (200, 4000)}
_MIN_BREADTH = 0.1
# A model with fewer characters than this is of an alphabetic script, so its size says nothing about its breadth.
_MAX_ALPHABET = 150
_ALPHABETIC_BREADTH = 0.6
_LANGUAGE_SAMPLE = 1000  # phrases


def load_models(models: Models, device: str = "auto", threads: int | None = None) -> list[Model]:
    """Return the models as a new list, with those that were given as files loaded."""
    if models is None:
        return []
    if isinstance(models, str | os.PathLike | Model):
        models = [models]
    return [
        loading.load(model, device=device, threads=threads) if isinstance(model, str | os.PathLike) else model
        for model in models
    ]


def _breadth(reader: Reader) -> float:
    unit = reader.predictor.tokenizer.unit
    size = len(reader.predictor.vocabulary)
    if unit == "char" and size < _MAX_ALPHABET and reader.normalizer.language != "zh":
        return _ALPHABETIC_BREADTH
    narrow_size, broad_size = _VOCABULARY_SIZES[unit]
    return min(1, max(_MIN_BREADTH, math.log(size / narrow_size) / math.log(broad_size / narrow_size)))


class Guide:
    """A search's language models and hot phrases. It is false if there are none of either."""

    def __init__(self, models: Sequence[Model] = (), phrases: Sequence[str] = ()) -> None:
        self.readers = [Reader(predictor_of(model)) for model in models]
        self.phrases = list(phrases)
        if models:
            self.normalizer = self.readers[0].normalizer
        else:
            self.normalizer = Normalizer(language_of(" ".join(phrases[:_LANGUAGE_SAMPLE])))
        self.hotwords = HotWords(self.normalizer.normalize("\n".join(phrases)).split("\n"))

    def __bool__(self) -> bool:
        return bool(self.readers or self.phrases)

    @property
    def language(self) -> str | None:
        """The language of the models, or None if there are none."""
        return self.normalizer.language if self.readers else None

    @property
    def breadth(self) -> float:
        """How much of a language the models know, from 0.1 to 1. A narrow one would bend speech to its words."""
        return max(map(_breadth, self.readers), default=1)
