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
# The vocabularies of a model that knows next to nothing of its language, and of one that knows nearly all its words.
_VOCABULARIES = {"word": (300, 60_000), "char": (200, 4000), "subword": (200, 4000)}
_ALPHABET = 150  # characters; a model with fewer is of a script with letters, and its size says nothing


def load_models(models: Models, device: str = "auto", threads: int | None = None) -> list[Model]:
    listed = [] if models is None else [models] if isinstance(models, str | os.PathLike | Model) else list(models)
    return [
        loading.load(model, device=device, threads=threads) if isinstance(model, str | os.PathLike) else model
        for model in listed
    ]


def _breadth(reader: Reader) -> float:
    unit, seen = reader.predictor.tokenizer.unit, len(reader.predictor.vocabulary)
    if unit == "char" and seen < _ALPHABET and reader.normalizer.language != "zh":
        return 0.6
    fewest, enough = _VOCABULARIES[unit]
    return min(1, max(0.1, math.log(seen / fewest) / math.log(enough / fewest)))


class Guide:
    def __init__(self, models: Sequence[Model] = (), phrases: Sequence[str] = ()) -> None:
        self.readers, self.phrases = [Reader(predictor_of(model)) for model in models], list(phrases)
        self.normalizer = self.readers[0].normalizer if models else Normalizer(language_of(" ".join(phrases[:1000])))
        self.hotwords = HotWords(self.normalizer.normalize("\n".join(phrases)).split("\n"))

    def __bool__(self) -> bool:
        return bool(self.readers or self.phrases)

    @property
    def language(self) -> str | None:
        """That of the models."""
        return self.normalizer.language if self.readers else None

    @property
    def breadth(self) -> float:
        """How much of a language the models know, from 0.1 to 1. A narrow one would bend speech to its words."""
        return max(map(_breadth, self.readers), default=1)
