"""Whisper's tokens: the bytes that they spell, its marks and its languages."""

from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from manystream.kernels import padded
from manystream.runtime.errors import OptionError
from manystream.transcription.hub import settings_in

BANNED = -1e4  # added to a logit; half precision holds it
# Byte-level pieces are written with a printable character for each byte: itself, or the next one from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_AS_LATIN_1 = dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), 0x100))


def _tokenizer(folder: Path) -> Any:
    if (path := folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(path))
    from manystream.rescoring.huggingface import import_transformers

    transformers = import_transformers("a Whisper model with no tokenizer.json")
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False).device_tokenizer


class Tokens:
    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self._tokenizer, generation = _tokenizer(folder), settings_in(folder, "generation_config.json")
        self._tokenizer.encode_special_tokens = True  # text that spells a mark stays text
        ids = self._tokenizer.get_vocab()
        self.end, self.start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
        self._previous, self._no_times = ids["<|startofprev|>"], ids["<|notimestamps|>"]
        self._transcribe, self.no_speech = ids["<|transcribe|>"], self._no_times - 1
        self.pieces = [b""] * self.end
        for piece, token in ids.items():
            if token < self.end:
                self.pieces[token] = piece.translate(_AS_LATIN_1).encode("latin-1")
        # The marks of the languages stand between these two. An English model has them too, but never saw them.
        is_multilingual = generation.get("is_multilingual", config["vocab_size"] >= 51865)
        marks = range(self.start + 1, ids["<|translate|>"]) if is_multilingual else ()
        self.languages = {self._tokenizer.id_to_token(mark).strip("<|>"): mark for mark in marks}
        self.padding = np.zeros(padded(config["vocab_size"]), np.float32)
        self.padding[config["vocab_size"] :] = BANNED
        self.bans = self.padding.copy()
        self.bans[self.end + 1 :] = BANNED
        self.bans[generation.get("suppress_tokens") or config.get("suppress_tokens") or []] = BANNED
        self.alignment_heads = generation.get("alignment_heads") or [
            (layer, head)
            for layer in range(config["decoder_layers"] // 2, config["decoder_layers"])
            for head in range(config["decoder_attention_heads"])
        ]

    def check_language(self, language: str) -> None:
        if language and language not in (known := self.languages or ["en"]):
            raise OptionError(f"--language {language} is not one of this recogniser's; choose from {' '.join(known)}")

    def count_pieces(self, word: str) -> int:
        return len(self.encode(f" {word}"))

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def opening(self, language: str, prompt: list[int]) -> list[int]:
        """Return the tokens that come before a transcript."""
        task = [self.languages[language], self._transcribe] if self.languages else []
        return [*([self._previous, *prompt] if prompt else []), self.start, *task, self._no_times]

    def text(self, tokens: tuple[int, ...]) -> str:
        return " ".join(b"".join(map(self.pieces.__getitem__, tokens)).decode(errors="ignore").split())
