"""A CTC recogniser from Transformers, such as wav2vec2, under our own search."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manystream.decoding import ctc
from manystream.decoding.alphabet import Alphabet
from manystream.decoding.ctc_setup import Setup, default_weights
from manystream.decoding.guide import Guide
from manystream.decoding.posteriors import log_probabilities
from manystream.decoding.results import Word
from manystream.kernels.native import isa
from manystream.rescoring.huggingface import import_transformers, quietly
from manystream.transcription.recogniser import Recogniser, Text, Weights
from manystream.transcription.windows import RATE, Window

_SHORTEST = RATE // 2  # samples; the convolutions need some


class Encoded(NamedTuple):
    frames: np.ndarray  # log probabilities
    frame_seconds: float


def _alphabet(tokenizer: Any, config: Any) -> Alphabet:
    """Transformers takes the padding token for the blank."""
    spellings = {getattr(tokenizer, "word_delimiter_token", None): " "}
    tokens = tokenizer.convert_ids_to_tokens(list(range(min(len(tokenizer), config.vocab_size))))
    labels = [spellings.get(token, token) if token else "<none>" for token in tokens]
    return Alphabet([*labels, *["<none>"] * (config.vocab_size - len(labels))], config.pad_token_id)


class CtcRecogniser(Recogniser):
    batch = 32

    def __init__(self, folder: Path, guide: Guide, beam: int | None, device: str, threads: int) -> None:
        transformers = import_transformers("a CTC recogniser")
        import torch

        self._torch, self._device, self._threads, self._beam = torch, device, threads, beam or ctc.BEAM
        self._dtype = torch.bfloat16 if device == "cpu" and isa.BF16 else torch.float32
        safely = {"trust_remote_code": False, "local_files_only": True}
        with quietly(transformers):
            model = transformers.AutoModelForCTC.from_pretrained(folder, use_safetensors=True, **safely)
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **safely)
            self._alphabet = _alphabet(transformers.AutoTokenizer.from_pretrained(folder, **safely), model.config)
        self._model = model.eval().to(device, self._dtype)
        self._setup, self._alone = Setup(self._alphabet, guide), Setup(self._alphabet, Guide())

    def default_weights(self) -> dict[str, float]:
        return default_weights(self._setup.guide)

    def encode(self, window: Window) -> Encoded:
        torch, samples = self._torch, np.pad(window.samples, (0, max(0, _SHORTEST - len(window.samples))))
        inputs = self._extractor(samples, sampling_rate=RATE, return_tensors="pt").to(self._device, self._dtype)
        earlier_threads = torch.get_num_threads()
        torch.set_num_threads(self._threads)
        try:
            with torch.inference_mode():
                frames = log_probabilities(self._model(**inputs).logits, self._alphabet)
        finally:
            torch.set_num_threads(earlier_threads)
        return Encoded(frames, len(samples) / RATE / len(frames))

    def search(
        self, encoded: Sequence[Encoded], weights: Weights, times: bool = False, plain: bool = False
    ) -> list[Text]:
        frames, texts = [window.frames for window in encoded], []
        found = ctc.search(self._setup, frames, weights, self._beam, 1, self._threads)
        alone = ctc.search(self._alone, frames, {}, self._beam, 1, self._threads) if plain else found
        for (_, seconds), (best,), (unguided,) in zip(encoded, found, alone, strict=True):
            words = tuple(Word(text, start * seconds, end * seconds) for text, start, end in best.words)
            texts.append(Text(best.text, words, unguided.text))
        return texts
