"""Beam search with a language model inside it. The names here are the public interface."""

from typing import TYPE_CHECKING

from manystream.runtime.exports import on_first_use

if TYPE_CHECKING:
    from manystream.decoding.ctc import Decoder, Stream
    from manystream.decoding.results import Hypothesis, Word
    from manystream.decoding.tuning import Tuning
    from manystream.decoding.weights import Weights

__all__ = ["Decoder", "Hypothesis", "Stream", "Tuning", "Weights", "Word"]
__getattr__ = on_first_use(
    __name__, ctc="Decoder Stream", results="Hypothesis Word", tuning="Tuning", weights="Weights"
)
