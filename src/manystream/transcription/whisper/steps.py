"""Whisper's decoder as the attention search drives it."""

from collections.abc import Callable, Sequence

import numpy as np

from manystream.decoding.attention import TOKENS_A_ROW
from manystream.kernels import Array
from manystream.transcription.whisper.network import Decoder
from manystream.transcription.whisper.tokens import Tokens


def read_whole(
    decoder: Decoder,
    places: np.ndarray,
    sequences: Sequence[Sequence[int]],
    on_queries: Callable[[int, np.ndarray], None] | None = None,
) -> tuple[Array, np.ndarray]:
    """Read a sequence for each window in one step. Return the output after each one's last token, and its ancestry."""
    lengths = np.array(list(map(len, sequences)))
    slots, ends = decoder.free_slots(np.zeros(0, int), lengths.sum()), lengths.cumsum()
    firsts, rows = np.repeat(ends - lengths, lengths)[:, None], np.arange(ends[-1])[:, None]
    past = firsts + np.arange(lengths.max())
    ancestry = np.where(past <= rows, slots[np.minimum(past, rows)], -1)
    hidden = decoder.read(np.repeat(places, lengths), np.concatenate(sequences), ancestry, on_queries)
    return hidden[(ends - 1).tolist()], ancestry[ends - 1]


class Steps:
    """A `Source` for the windows in these `places` of the decoder. Their openings are of one length."""

    def __init__(
        self, decoder: Decoder, tokens: Tokens, bans: Array, places: np.ndarray, openings: Sequence[Sequence[int]],
        limits: np.ndarray,
    ) -> None:  # fmt: skip
        self._decoder, self._bans, self._places = decoder, bans, places
        self.end, self.pieces, self.limits = tokens.end, tokens.pieces, limits
        self._hidden, self._ancestry = read_whole(decoder, places, openings)

    def advance(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        self._places, past = self._places[parents], self._ancestry[parents]
        self._ancestry = np.column_stack([past, self._decoder.free_slots(past, len(tokens))])
        self._hidden = self._decoder.read(self._places, tokens, self._ancestry)

    def best_tokens(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._decoder.best_tokens(self._hidden, self._bans, wanted, TOKENS_A_ROW)
