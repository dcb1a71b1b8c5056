"""Whisper in two passes: alone, which gives the language and the anchor, and then with the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from manystream.decoding import attention
from manystream.decoding.attention import Written
from manystream.decoding.fusion import Fusion
from manystream.decoding.guide import Guide
from manystream.decoding.results import Word
from manystream.decoding.tries import as_symbols
from manystream.kernels.devices import open_device
from manystream.kernels.native import isa
from manystream.runtime.errors import OptionError
from manystream.transcription import recogniser
from manystream.transcription.recogniser import Recogniser, Text
from manystream.transcription.whisper import timing
from manystream.transcription.whisper.features import log_mel
from manystream.transcription.whisper.network import Decoder, Encoder
from manystream.transcription.whisper.steps import Steps, read_whole
from manystream.transcription.whisper.tokens import BANNED, Tokens
from manystream.transcription.whisper.weights import Weights
from manystream.transcription.windows import RATE, Window

BEAM, WIDEST_BEAM = 8, 64
_BATCH_BYTES = {"cpu": 3e8, "gpu": 2e9}  # of the windows' keys and values
_MOST_WINDOWS = {"cpu": 16, "gpu": 64}
_FIRST_TOKENS, _TOKENS_A_SECOND = 16, 20  # a transcript's limit
_SILENT, _UNSURE = math.log(0.6), -1.0  # Whisper's own rule: its mark for no speech is likely, and its text is not
_LANGUAGE_PRIOR = 4.0  # nats for the model's language
_MOST_PROMPT_TOKENS = 64


@dataclass
class Encoded:
    frames: np.ndarray
    seconds: float
    language: str = ""
    anchor: Written | None = None  # once the first pass is done. It has no tokens if nothing is said
    found: dict[tuple[int, ...], Written] = field(default_factory=dict)  # by every second pass


def _factors(weights: recogniser.Weights) -> np.ndarray:
    names = "lm_scale", "unigram_scale", "word_bonus", "hotword_bonus", "drift_penalty"
    return np.array([1, *(weights.get(name, 0) for name in names)]) * [1, -1, 1, 1, 1, -1]


class Whisper(Recogniser):
    def __init__(
        self, folder: Path, config: dict[str, Any], tokens: Tokens, guide: Guide, language: str | None,
        beam: int | None, device_name: str, threads: int,
    ) -> None:  # fmt: skip
        if beam and beam > WIDEST_BEAM:
            raise OptionError(f"--beam cannot be {beam} for Whisper; give a number from 1 to {WIDEST_BEAM}")
        self._tokens, self._guide, self._beam = tokens, guide, beam or BEAM
        self._language = language
        # At the speed of bf16, int16 products are seven times closer to float32's.
        device = open_device(device_name, threads, None if device_name == "cuda" else "int16" if isa.AVX2 else "fp32")
        self._weights = weights = Weights(folder, config, device)
        window_bytes = 4 * len(weights.decoder) * weights.shape.frames * weights.shape.width
        self.batch = int(np.clip(_BATCH_BYTES[device.kind] // window_bytes, 4, _MOST_WINDOWS[device.kind]))
        self._encoder, self._decoder = Encoder(weights), Decoder(weights, self.batch)
        self._bans, self._no_bans = map(device.array, (self._tokens.bans, self._tokens.padding))
        self._alone = Fusion([], Guide().hotwords, guide.normalizer)
        self._fusion = Fusion(guide.readers, guide.hotwords, guide.normalizer)
        prompt = self._tokens.encode(f" {', '.join(guide.phrases[:_MOST_PROMPT_TOKENS])}.") if guide.phrases else []
        self._prompt = prompt if len(prompt) <= _MOST_PROMPT_TOKENS else []

    def default_weights(self) -> dict[str, float]:
        guide, weights = self._guide, {}
        if guide.readers:
            weights = {"lm_scale": 0.5, "unigram_scale": 0.15, "word_bonus": 0.5}
            weights = {name: round(value * guide.breadth**0.5, 3) for name, value in weights.items()}
        weights |= {"drift_penalty": 0.4} if guide else {}
        return weights | ({"hotword_bonus": round(3 + guide.hotwords.rarity / 2, 2)} if guide.phrases else {})

    def encode(self, window: Window) -> Encoded:
        shape = self._weights.shape
        return Encoded(
            self._encoder(log_mel(window.samples, 2 * shape.frames, shape.bands)), len(window.samples) / RATE
        )

    def compact(self, encoded: Encoded) -> Encoded:
        return Encoded(encoded.frames.astype(np.float16), encoded.seconds)

    def _steps(self, windows: Sequence[Encoded], places: Sequence[int], prompt: list[int]) -> Steps:
        openings = [self._tokens.opening(windows[place].language, prompt) for place in places]
        limits = np.array([_FIRST_TOKENS + _TOKENS_A_SECOND * windows[place].seconds for place in places], int)
        limits = np.minimum(limits, self._weights.shape.longest - len(openings[0]))
        return Steps(self._decoder, self._tokens, self._bans, np.array(places), openings, limits)

    def _likeliest_language(self, ids: np.ndarray, scores: np.ndarray) -> str:
        by_mark = dict(zip(ids.tolist(), scores.tolist(), strict=True))
        languages, expected = self._tokens.languages or {"en": -1}, self._guide.language
        return max(languages, key=lambda own: by_mark.get(languages[own], BANNED) + _LANGUAGE_PRIOR * (own == expected))

    def _first_pass(self, windows: Sequence[Encoded], places: list[int]) -> None:
        hidden, _ = read_whole(self._decoder, np.array(places), [[self._tokens.start]] * len(places))
        no_speech = np.full(len(places), self._tokens.no_speech)
        ids, scores = self._decoder.best_tokens(hidden, self._no_bans, no_speech, attention.TOKENS_A_ROW)
        for place, own_ids, own_scores in zip(places, ids, scores, strict=True):
            windows[place].language = self._language or self._likeliest_language(own_ids, own_scores)
        found = attention.search(self._steps(windows, places, []), self._alone, _factors({}), self._beam)
        for place, silence, (best, *_) in zip(places, scores[:, -1], found, strict=True):
            windows[place].anchor = (
                best._replace(tokens=()) if silence > _SILENT and best.mean_score < _UNSURE else best
            )

    def _is_guided(self, window: Encoded) -> bool:
        """A model of another language would only do harm."""
        has_speech = bool(window.anchor and window.anchor.tokens)
        return has_speech and bool(self._guide) and self._guide.language in (None, window.language)

    def _best_tokens(self, windows: Sequence[Encoded], factors: np.ndarray) -> list[tuple[int, ...]]:
        anchors = [window.anchor for window in windows if window.anchor]
        best = [anchor.tokens for anchor in anchors]
        if places := [place for place, window in enumerate(windows) if self._is_guided(window)]:
            steps, own_anchors = self._steps(windows, places, self._prompt), [anchors[place] for place in places]
            found = attention.search(steps, self._fusion, factors, self._beam, own_anchors)
            for place, texts in zip(places, found, strict=True):
                best[place] = self._or_anchor(texts[0].tokens, anchors[place].tokens)
                windows[place].found |= {text.tokens: text for text in texts}
        return best

    def _or_anchor(self, tokens: tuple[int, ...], anchor: tuple[int, ...]) -> tuple[int, ...]:
        """Where the model changes no word, the capitals and punctuation stay as they were too."""
        first, second = (
            as_symbols(self._guide.normalizer.normalize(self._tokens.text(own))) for own in (tokens, anchor)
        )
        return anchor if first.split() == second.split() else tokens

    def _timed_words(self, place: int, window: Encoded, tokens: tuple[int, ...]) -> tuple[Word, ...]:
        opening, queries = self._tokens.opening(window.language, []), dict[int, np.ndarray]()
        read_whole(self._decoder, np.array([place]), [[*opening, *tokens]], queries.__setitem__)
        heads, frames = self._tokens.alignment_heads, math.ceil(window.seconds / timing.FRAME_SECONDS)
        keys = {layer: self._decoder.keys(window.frames, layer)[:frames] for layer in {layer for layer, _ in heads}}

        def of_heads(arrays: dict[int, np.ndarray]) -> np.ndarray:
            return np.array([np.hsplit(arrays[layer], self._weights.shape.heads)[head] for layer, head in heads])

        # The query at a token looks for the sound of the next.
        affinity = timing.affinities(of_heads(queries)[:, len(opening) - 1 :], of_heads(keys))
        starts = timing.first_frames(affinity) * timing.FRAME_SECONDS
        return timing.timed_words([self._tokens.pieces[token] for token in tokens], starts)

    def search(
        self, encoded: Sequence[Encoded], weights: recogniser.Weights, times: bool = False, plain: bool = False
    ) -> list[Text]:
        texts = []
        for first in range(0, len(encoded), self.batch):
            windows = encoded[first : first + self.batch]
            for place, window in enumerate(windows):
                self._decoder.listen(place, window.frames)
            if unheard := [place for place, window in enumerate(windows) if window.anchor is None]:
                self._first_pass(windows, unheard)
            for place, tokens in enumerate(self._best_tokens(windows, _factors(weights))):
                words = self._timed_words(place, windows[place], tokens) if times and tokens else ()
                texts.append(self._text(windows[place], tokens, words))
        return texts

    def _text(self, window: Encoded, tokens: tuple[int, ...], words: tuple[Word, ...] = ()) -> Text:
        plain = self._tokens.text(window.anchor.tokens if window.anchor else ())
        return Text(self._tokens.text(tokens), words, plain, window.language)

    def choose_again(self, encoded: Sequence[Encoded], weights: recogniser.Weights) -> list[Text]:
        factors, texts = _factors(weights), []
        for window in encoded:
            best = max(window.found.values(), key=lambda own: own.total(factors), default=window.anchor)
            texts.append(self._text(window, best.tokens if best else ()))
        return texts
