"""Whisper's tokens: the bytes that they spell, its special tokens and its languages."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from manystream.kernels import padded
from manystream.runtime.errors import OptionError
from manystream.transcription.hub import read_json

BANNED = -1e4  # added to a logit; half precision holds it
_MULTILINGUAL_VOCABULARY_SIZE = 51865  # an English model's is smaller

# Byte-level pieces are written with a printable character for each byte: itself, or the next one from U+0100 on.
_PRINTABLE_BYTES = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_BYTES_BY_STAND_IN = dict(enumerate(sorted(set(range(256)) - _PRINTABLE_BYTES), 0x100))


def _load_tokenizer(folder: Path) -> Tokenizer:
    path = folder / "tokenizer.json"
    if path.exists():
        return Tokenizer.from_file(str(path))
    from manystream.rescoring.huggingface import import_transformers

    transformers = import_transformers("a Whisper model with no tokenizer.json")
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer


def _all_upper_heads(config: dict[str, Any]) -> list[tuple[int, int]]:
    """Return the layer and index of every head in the upper half of the decoder."""
    layers = range(config["decoder_layers"] // 2, config["decoder_layers"])
    return [(layer, head) for layer in layers for head in range(config["decoder_attention_heads"])]


class Tokens:
    """A Whisper model's vocabulary. The tokens of text come before `end`, and the special tokens after it."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self._tokenizer = _load_tokenizer(folder)
        self._tokenizer.encode_special_tokens = True  # text that spells a special token stays text
        generation_config = read_json(folder / "generation_config.json")
        vocabulary_size = config["vocab_size"]

        ids = self._tokenizer.get_vocab()
        self.end = ids["<|endoftext|>"]
        self.start = ids["<|startoftranscript|>"]
        self._start_of_prompt = ids["<|startofprev|>"]
        self._no_timestamps = ids["<|notimestamps|>"]
        self._transcribe = ids["<|transcribe|>"]
        self.no_speech = self._no_timestamps - 1  # its name differs between models

        self.pieces = [b""] * self.end
        for piece, token in ids.items():
            if token < self.end:
                self.pieces[token] = piece.translate(_BYTES_BY_STAND_IN).encode("latin-1")

        self.languages: dict[str, int] = {}  # an English model has these tokens too, but never saw them
        if generation_config.get("is_multilingual", vocabulary_size >= _MULTILINGUAL_VOCABULARY_SIZE):
            for token in range(self.start + 1, ids["<|translate|>"]):
                name = str(self._tokenizer.id_to_token(token))
                self.languages[name.strip("<|>")] = token

        # Biases for the logits. The first bans only the padding, and the second all that a transcript may not hold.
        self.padding_bias = np.zeros(padded(vocabulary_size), np.float32)
        self.padding_bias[vocabulary_size:] = BANNED
        self.text_bias = self.padding_bias.copy()
        self.text_bias[self.end + 1 :] = BANNED
        self.text_bias[generation_config.get("suppress_tokens") or config.get("suppress_tokens") or []] = BANNED

        # The layer and index of each head whose cross-attention follows the speech.
        self.alignment_heads = generation_config.get("alignment_heads") or _all_upper_heads(config)

    def check_language(self, language: str) -> None:
        """Refuse a language that the model lacks. An empty one means that none was chosen."""
        known = list(self.languages) or ["en"]
        if language and language not in known:
            raise OptionError(f"--language {language} is not one of this recogniser's; choose from {' '.join(known)}")

    def count_pieces(self, word: str) -> int:
        """Return the number of tokens that spell a word within a sentence."""
        return len(self.encode(f" {word}"))

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def prefix(self, language: str, prompt: Sequence[int] = ()) -> list[int]:
        """Return the tokens that come before a transcript."""
        tokens = [self._start_of_prompt, *prompt] if prompt else []
        tokens.append(self.start)
        if self.languages:
            tokens += [self.languages[language], self._transcribe]
        return [*tokens, self._no_timestamps]

    def text(self, tokens: tuple[int, ...]) -> str:
        """Return the text that some tokens spell, with single spaces between its words."""
        spelling = b"".join(map(self.pieces.__getitem__, tokens))
        return " ".join(spelling.decode(errors="ignore").split())
