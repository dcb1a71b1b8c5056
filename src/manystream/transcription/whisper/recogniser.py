"""Whisper in two passes: alone, which gives the language and the anchor, and then with the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from manystream.decoding import attention
from manystream.decoding.attention import FinishedText
from manystream.decoding.fusion import ACOUSTIC, DRIFT, FEATURE_COUNT, HOT, LOSS, UNIGRAM, WORDS, Fusion
from manystream.decoding.guide import Guide
from manystream.decoding.results import Word
from manystream.decoding.tries import as_symbols
from manystream.kernels.devices import open_device
from manystream.kernels.native import isa
from manystream.runtime.errors import OptionError
from manystream.transcription.recogniser import Recogniser, SearchWeights, WindowText
from manystream.transcription.whisper import timing
from manystream.transcription.whisper.features import log_mel
from manystream.transcription.whisper.network import Decoder, Encoder
from manystream.transcription.whisper.steps import Steps, prefill
from manystream.transcription.whisper.tokens import BANNED, Tokens
from manystream.transcription.whisper.weights import WhisperWeights
from manystream.transcription.windows import RATE, Window

DEFAULT_BEAM = 8
MAX_BEAM = 64

_BROAD_MODEL_WEIGHTS = {"lm_scale": 0.5, "unigram_scale": 0.15, "word_bonus": 0.5}
_DRIFT_PENALTY = 0.4
_LONG_LIST_BONUS = 3  # for a hot word
_BONUS_PER_RARITY = 0.5

_CACHE_BYTES = {"cpu": 3e8, "gpu": 2e9}  # for the cross-attention keys and values of a batch of windows
_MIN_BATCH = 4
_MAX_BATCH = {"cpu": 16, "gpu": 64}

# A transcript may have this many tokens, plus this many for each second.
_BASE_TOKENS = 16
_TOKENS_PER_SECOND = 20
# Whisper's own rule for silence: its token for no speech is likelier than the first, and its text's mean score is
# below the second.
_NO_SPEECH_SCORE = math.log(0.6)
_UNSURE_SCORE = -1.0
_LANGUAGE_PRIOR = 4.0  # nats in favour of the language model's language
_MAX_PROMPT_TOKENS = 64


@dataclass
class Encoded:
    """The encoder's output for one window, and what searches have learnt about the window."""

    frames: np.ndarray
    seconds: float
    language: str = ""
    anchor: FinishedText | None = None  # once the first pass is done. It has no tokens if nothing is said
    found: dict[tuple[int, ...], FinishedText] = field(default_factory=dict)  # by all second passes so far

    @property
    def anchor_tokens(self) -> tuple[int, ...]:
        return self.anchor.tokens if self.anchor else ()


def _feature_weights(weights: SearchWeights) -> np.ndarray:
    """Return the factor by which each of a text's features enters its score."""
    factors = np.zeros(FEATURE_COUNT)
    factors[ACOUSTIC] = 1
    factors[LOSS] = -weights.get("lm_scale", 0)
    factors[UNIGRAM] = weights.get("unigram_scale", 0)
    factors[WORDS] = weights.get("word_bonus", 0)
    factors[HOT] = weights.get("hotword_bonus", 0)
    factors[DRIFT] = -weights.get("drift_penalty", 0)
    return factors


def _precision_for(device_name: str) -> str | None:
    """Return the format of matrix products. At the speed of bf16, int16 is seven times closer to float32."""
    if device_name == "cuda":
        return None
    return "int16" if isa.AVX2 else "fp32"


def _batch_size(weights: WhisperWeights) -> int:
    """Return how many windows are searched together."""
    window_bytes = 4 * len(weights.decoder_layers) * weights.shape.frames * weights.shape.width  # 2 arrays of 16 bits
    kind = weights.device.kind
    return int(np.clip(_CACHE_BYTES[kind] // window_bytes, _MIN_BATCH, _MAX_BATCH[kind]))


def _prompt_of(phrases: Sequence[str], tokens: Tokens) -> list[int]:
    """Return the hot phrases as a prompt, or no tokens if they are too many."""
    if not phrases:
        return []
    prompt = tokens.encode(f" {', '.join(phrases[:_MAX_PROMPT_TOKENS])}.")
    return prompt if len(prompt) <= _MAX_PROMPT_TOKENS else []


class Whisper(Recogniser[Encoded]):
    """Whisper on our own kernels. Without `language`, each window's language is detected.

    A window's index in its batch is also its index in the decoder's caches.
    """

    def __init__(
        self,
        folder: Path,
        config: dict[str, Any],
        tokens: Tokens,
        guide: Guide,
        language: str | None,
        beam: int | None,
        device_name: str,
        threads: int,
    ) -> None:
        if beam and beam > MAX_BEAM:
            raise OptionError(f"--beam cannot be {beam} for Whisper; give a number from 1 to {MAX_BEAM}")
        self._tokens = tokens
        self._guide = guide
        self._language = language
        self._beam = beam or DEFAULT_BEAM

        device = open_device(device_name, threads, _precision_for(device_name))
        weights = WhisperWeights(folder, config, device)
        self._shape = weights.shape
        self.batch = _batch_size(weights)
        self._encoder = Encoder(weights)
        self._decoder = Decoder(weights, self.batch)
        self._text_bias = device.array(tokens.text_bias)
        self._padding_bias = device.array(tokens.padding_bias)

        self._empty_fusion = Fusion([], Guide().hotwords, guide.normalizer)
        self._fusion = Fusion(guide.readers, guide.hotwords, guide.normalizer)
        self._prompt = _prompt_of(guide.phrases, tokens)

    def default_weights(self) -> dict[str, float]:
        guide = self._guide
        weights = {}
        if guide.readers:
            weights = {name: round(value * guide.breadth**0.5, 3) for name, value in _BROAD_MODEL_WEIGHTS.items()}
        if guide:
            weights["drift_penalty"] = _DRIFT_PENALTY
        if guide.phrases:
            weights["hotword_bonus"] = round(_LONG_LIST_BONUS + _BONUS_PER_RARITY * guide.hotwords.rarity, 2)
        return weights

    def encode(self, window: Window) -> Encoded:
        features = log_mel(window.samples, 2 * self._shape.frames, self._shape.bands)
        return Encoded(self._encoder(features), len(window.samples) / RATE)

    def compact(self, encoded: Encoded) -> Encoded:
        return Encoded(encoded.frames.astype(np.float16), encoded.seconds)

    def _start_steps(self, batch: Sequence[Encoded], indices: Sequence[int], prompt: Sequence[int] = ()) -> Steps:
        """Return the decoder, ready to write a text for these windows of the batch."""
        prefixes = [self._tokens.prefix(batch[index].language, prompt) for index in indices]
        limits = np.array([_BASE_TOKENS + _TOKENS_PER_SECOND * batch[index].seconds for index in indices], int)
        limits = np.minimum(limits, self._shape.max_tokens - len(prefixes[0]))
        return Steps(self._decoder, self._tokens, self._text_bias, np.array(indices), prefixes, limits)

    def _likeliest_language(self, ids: np.ndarray, scores: np.ndarray) -> str:
        """Return a window's language, from the best tokens after the start token."""
        languages = self._tokens.languages
        scores_by_token = dict(zip(ids.tolist(), scores.tolist(), strict=True))

        def score_of(language: str) -> float:
            prior = _LANGUAGE_PRIOR if language == self._guide.language else 0
            return scores_by_token.get(languages[language], BANNED) + prior

        return max(languages, key=score_of, default="en")

    def _first_pass(self, batch: Sequence[Encoded], indices: list[int]) -> None:
        """Set the language and the anchor of these windows of the batch."""
        hidden, _ = prefill(self._decoder, np.array(indices), [[self._tokens.start]] * len(indices))
        wanted = np.full(len(indices), self._tokens.no_speech)
        ids, scores = self._decoder.best_tokens(hidden, self._padding_bias, wanted, attention.TOKENS_PER_ROW)
        for row, index in enumerate(indices):
            batch[index].language = self._language or self._likeliest_language(ids[row], scores[row])

        steps = self._start_steps(batch, indices)
        results = attention.search(steps, self._empty_fusion, _feature_weights({}), self._beam)
        for index, no_speech_score, texts in zip(indices, scores[:, -1], results, strict=True):
            best = texts[0]
            is_silent = no_speech_score > _NO_SPEECH_SCORE and best.mean_score < _UNSURE_SCORE
            batch[index].anchor = best._replace(tokens=()) if is_silent else best

    def _needs_second_pass(self, window: Encoded) -> bool:
        """Return whether there is a guide that suits the window. A model of another language would only do harm."""
        return bool(window.anchor_tokens and self._guide) and self._guide.language in (None, window.language)

    def _second_pass(self, batch: Sequence[Encoded], weights: SearchWeights) -> list[tuple[int, ...]]:
        """Return each window's final tokens."""
        best_tokens = [window.anchor_tokens for window in batch]
        anchors = {
            index: window.anchor
            for index, window in enumerate(batch)
            if window.anchor and self._needs_second_pass(window)
        }
        if not anchors:
            return best_tokens
        steps = self._start_steps(batch, list(anchors), self._prompt)
        results = attention.search(steps, self._fusion, _feature_weights(weights), self._beam, list(anchors.values()))
        for index, texts in zip(anchors, results, strict=True):
            batch[index].found |= {text.tokens: text for text in texts}
            # Where the model changes no word, the capitals and punctuation stay as they were too.
            if self._normalized_words(texts[0].tokens) != self._normalized_words(best_tokens[index]):
                best_tokens[index] = texts[0].tokens
        return best_tokens

    def _normalized_words(self, tokens: tuple[int, ...]) -> list[bytes]:
        return as_symbols(self._guide.normalizer.normalize(self._tokens.text(tokens))).split()

    def _alignment_columns(self, arrays_by_layer: dict[int, np.ndarray]) -> np.ndarray:
        """Return [alignment head, row, head width], from arrays of [row, width]."""
        heads = self._tokens.alignment_heads
        return np.array([np.hsplit(arrays_by_layer[layer], self._shape.heads)[head] for layer, head in heads])

    def _timed_words(self, index: int, window: Encoded, tokens: tuple[int, ...]) -> tuple[Word, ...]:
        """Read a window's final tokens once more, and time their words by the cross-attention."""
        prefix = self._tokens.prefix(window.language)
        queries: dict[int, np.ndarray] = {}
        prefill(self._decoder, np.array([index]), [[*prefix, *tokens]], on_queries=queries.__setitem__)
        frame_count = math.ceil(window.seconds / timing.FRAME_SECONDS)
        layers = {layer for layer, _ in self._tokens.alignment_heads}
        keys = {layer: self._decoder.cross_attention_keys(window.frames, layer)[:frame_count] for layer in layers}

        # The query at a token looks for the sound of the next.
        token_queries = self._alignment_columns(queries)[:, len(prefix) - 1 :]
        affinity = timing.affinities(token_queries, self._alignment_columns(keys))
        starts = timing.first_frames(affinity) * timing.FRAME_SECONDS
        return timing.timed_words([self._tokens.pieces[token] for token in tokens], starts)

    def _window_text(self, window: Encoded, tokens: tuple[int, ...], words: tuple[Word, ...] = ()) -> WindowText:
        return WindowText(self._tokens.text(tokens), words, self._tokens.text(window.anchor_tokens), window.language)

    def _search_batch(self, batch: Sequence[Encoded], weights: SearchWeights, times: bool) -> list[WindowText]:
        for index, window in enumerate(batch):
            self._decoder.load_window(index, window.frames)
        without_anchor = [index for index, window in enumerate(batch) if window.anchor is None]
        if without_anchor:
            self._first_pass(batch, without_anchor)
        texts = []
        for index, tokens in enumerate(self._second_pass(batch, weights)):
            words = self._timed_words(index, batch[index], tokens) if times and tokens else ()
            texts.append(self._window_text(batch[index], tokens, words))
        return texts

    def search(
        self, encoded: Sequence[Encoded], weights: SearchWeights, times: bool = False, compare: bool = False
    ) -> list[WindowText]:
        texts = []
        for first in range(0, len(encoded), self.batch):
            texts += self._search_batch(encoded[first : first + self.batch], weights, times)
        return texts

    def choose_again(self, encoded: Sequence[Encoded], weights: SearchWeights) -> list[WindowText]:
        feature_weights = _feature_weights(weights)
        texts = []
        for window in encoded:
            best = max(window.found.values(), key=lambda text: text.total(feature_weights), default=None)
            texts.append(self._window_text(window, best.tokens if best else window.anchor_tokens))
        return texts
