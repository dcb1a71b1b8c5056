"""Whisper's decoder as the attention search drives it."""

from collections.abc import Sequence

import numpy as np

from manystream.decoding.attention import TOKENS_PER_ROW
from manystream.kernels import Array
from manystream.transcription.whisper.network import Decoder, OnQueries
from manystream.transcription.whisper.tokens import Tokens


def prefill(
    decoder: Decoder, windows: np.ndarray, sequences: Sequence[Sequence[int]], on_queries: OnQueries | None = None
) -> tuple[Array, np.ndarray]:
    """Read a whole sequence for each window in one step. Return the output and the ancestry of each one's last token.

    Any of the decoder's slots may be overwritten.
    """
    lengths = np.array(list(map(len, sequences)))
    ends = lengths.cumsum()
    slots = decoder.free_slots(np.zeros(0, int), lengths.sum())
    # Each token is a row, which attends to the rows from its sequence's first up to itself.
    rows = np.arange(ends[-1])[:, None]
    first_rows = np.repeat(ends - lengths, lengths)[:, None]
    attended_rows = first_rows + np.arange(lengths.max())
    ancestry = np.where(attended_rows <= rows, slots[np.minimum(attended_rows, rows)], -1)
    hidden = decoder.read(np.repeat(windows, lengths), np.concatenate(sequences), ancestry, on_queries)
    last_rows = ends - 1
    return hidden[last_rows.tolist()], ancestry[last_rows]


class Steps:
    """A `StepDecoder` for these `windows` of the decoder. Their `prefixes` of tokens must be of one length."""

    def __init__(
        self,
        decoder: Decoder,
        tokens: Tokens,
        logit_bias: Array,
        windows: np.ndarray,
        prefixes: Sequence[Sequence[int]],
        limits: np.ndarray,
    ) -> None:
        self.end = tokens.end
        self.pieces = tokens.pieces
        self.limits = limits
        self._decoder = decoder
        self._logit_bias = logit_bias
        self._windows = windows  # of each row
        self._hidden, self._ancestry = prefill(decoder, windows, prefixes)

    def advance(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        self._windows = self._windows[parents]
        inherited = self._ancestry[parents]
        self._ancestry = np.column_stack([inherited, self._decoder.free_slots(inherited, len(tokens))])
        self._hidden = self._decoder.read(self._windows, tokens, self._ancestry)

    def best_tokens(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._decoder.best_tokens(self._hidden, self._logit_bias, wanted, TOKENS_PER_ROW)
