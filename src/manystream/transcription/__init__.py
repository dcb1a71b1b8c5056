"""Audio in, text out, with a language model inside the search. The names here are the public interface."""

from typing import TYPE_CHECKING

from manystream.runtime.exports import on_first_use

if TYPE_CHECKING:
    from manystream.transcription.formats import write
    from manystream.transcription.options import TranscribeOptions
    from manystream.transcription.results import Segment, Transcript
    from manystream.transcription.transcriber import Transcriber, transcribe

__all__ = ["Segment", "TranscribeOptions", "Transcriber", "Transcript", "transcribe", "write"]
__getattr__ = on_first_use(
    __name__,
    formats="write",
    options="TranscribeOptions",
    results="Segment Transcript",
    transcriber="Transcriber transcribe",
)
