"""The interface through which `Transcriber` uses a recogniser."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from manystream.decoding.results import Word
from manystream.transcription.windows import Window

SearchWeights = Mapping[str, float]
EncodedWindow = TypeVar("EncodedWindow")


class WindowText(NamedTuple):
    """A window's transcript. The words' times are seconds from the window's start."""

    text: str
    words: tuple[Word, ...] = ()
    text_without_model: str = ""  # and without hot words
    language: str = ""  # if the recogniser detects it


class Recogniser(ABC, Generic[EncodedWindow]):
    """A speech recogniser in two stages: encoding a window, and searching for its text."""

    batch: int  # windows that are searched together

    @abstractmethod
    def default_weights(self) -> dict[str, float]:
        """Return the default of each weight that applies to this recogniser and its guide."""

    @abstractmethod
    def encode(self, window: Window) -> EncodedWindow:
        """Do the work that no weight changes. The result may be searched any number of times."""

    @abstractmethod
    def search(
        self, encoded: Sequence[EncodedWindow], weights: SearchWeights, times: bool = False, compare: bool = False
    ) -> list[WindowText]:
        """Return each window's text. `times` asks for its `words` too, and `compare` for `text_without_model`."""

    def compact(self, encoded: EncodedWindow) -> EncodedWindow:
        """Return an encoded window in less memory, to keep beside many others."""
        return encoded

    def choose_again(self, encoded: Sequence[EncodedWindow], weights: SearchWeights) -> list[WindowText]:
        """Like `search`, but it may save time by choosing among the texts that earlier searches found."""
        return self.search(encoded, weights)
