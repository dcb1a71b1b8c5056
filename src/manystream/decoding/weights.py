"""The weights with which a search adds a model to a recogniser's log probability. It adds, in nats:

lm_scale · the model's log probability − unigram_scale · its unigram log probability + word_bonus · words
− drift_penalty · drift − letter_penalty · letters of unknown words + hotword_bonus · hot words
"""

import math
import numbers
from dataclasses import asdict, dataclass

from manystream.runtime.errors import OptionError
from manystream.runtime.options import flag

_LARGEST = 1000


@dataclass(frozen=True, kw_only=True)
class Weights:
    """A search's weights. One that is None takes a default that suits the recogniser and the model, and is tunable."""

    lm_scale: float | None = None
    word_bonus: float | None = None  # a Chinese character is a word
    unigram_scale: float | None = None  # for Whisper, which has a language model of its own inside it
    drift_penalty: float | None = None  # for Whisper, on runs of changes to its own transcript
    letter_penalty: float | None = None  # for CTC
    hotword_bonus: float | None = None  # for a word of seven letters

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if not (isinstance(value, numbers.Real) and math.isfinite(value) and abs(value) <= _LARGEST):
                raise OptionError(f"{flag(name)} cannot be {value!r:.60}; give a number from -{_LARGEST} to {_LARGEST}")

    def given(self) -> dict[str, float]:
        """Return the weights that are not None, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def over(self, defaults: dict[str, float]) -> dict[str, float]:
        """Return `defaults` overridden by these weights. A weight with no default does not apply, and is left out."""
        return defaults | {name: value for name, value in self.given().items() if name in defaults}
