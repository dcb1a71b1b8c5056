"""What `Transcriber` asks of a recogniser."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from manystream.decoding.results import Word
from manystream.transcription.windows import Window

Weights = Mapping[str, float]


class Text(NamedTuple):
    """A window's transcript. The words' times count from the window's start."""

    text: str
    words: tuple[Word, ...] = ()
    plain: str = ""  # with no model and no hot words
    language: str = ""  # if the recogniser tells it


class Recogniser(ABC):
    batch: int  # windows that are searched together

    @abstractmethod
    def default_weights(self) -> dict[str, float]: ...

    @abstractmethod
    def encode(self, window: Window) -> Any:
        """Do the work that no weight changes. The result may be searched any number of times."""

    @abstractmethod
    def search(self, encoded: Sequence[Any], weights: Weights, times: bool = False, plain: bool = False) -> list[Text]:
        """`times` and `plain` ask for those parts of the result."""

    def compact(self, encoded: Any) -> Any:
        """Return the same in less memory, to keep beside many others."""
        return encoded

    def choose_again(self, encoded: Sequence[Any], weights: Weights) -> list[Text]:
        """As `search`, but it may save time by choosing among the texts that earlier searches found."""
        return self.search(encoded, weights)
