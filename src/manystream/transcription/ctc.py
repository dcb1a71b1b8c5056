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
from manystream.transcription.recogniser import Recogniser, SearchWeights, WindowText
from manystream.transcription.windows import RATE, Window

_MIN_SAMPLES = RATE // 2  # a shorter window is padded, since the convolutions need some
_SILENT_LABEL = "<none>"  # for a column that has no token; it writes nothing


class Encoded(NamedTuple):
    """The network's output for one window."""

    frames: np.ndarray  # log probabilities, [frames, labels]
    frame_seconds: float


def _alphabet(tokenizer: Any, config: Any) -> Alphabet:
    """Return the alphabet of a Transformers model, which takes its padding token for the blank."""
    word_delimiter = getattr(tokenizer, "word_delimiter_token", None)
    tokens = tokenizer.convert_ids_to_tokens(list(range(min(len(tokenizer), config.vocab_size))))
    labels = [_SILENT_LABEL] * config.vocab_size
    for column, token in enumerate(tokens):
        if token:
            labels[column] = " " if token == word_delimiter else token
    return Alphabet(labels, config.pad_token_id)


class CtcRecogniser(Recogniser[Encoded]):
    """Runs the network in PyTorch, which is imported only when one is made."""

    batch = 32

    def __init__(self, folder: Path, guide: Guide, beam: int | None, device: str, threads: int) -> None:
        transformers = import_transformers("a CTC recogniser")
        import torch

        self._device = device
        self._threads = threads
        self._beam = beam or ctc.DEFAULT_BEAM
        self._dtype = torch.bfloat16 if device == "cpu" and isa.BF16 else torch.float32
        safe_loading = {"trust_remote_code": False, "local_files_only": True}
        with quietly(transformers):
            model = transformers.AutoModelForCTC.from_pretrained(folder, use_safetensors=True, **safe_loading)
            self._extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **safe_loading)
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safe_loading)
            self._alphabet = _alphabet(tokenizer, model.config)
        self._model = model.eval().to(device, self._dtype)
        self._setup = Setup(self._alphabet, guide)
        self._unguided_setup = Setup(self._alphabet, Guide())

    def default_weights(self) -> dict[str, float]:
        return default_weights(self._setup.guide)

    def encode(self, window: Window) -> Encoded:
        import torch

        samples = np.pad(window.samples, (0, max(0, _MIN_SAMPLES - len(window.samples))))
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
        self, encoded: Sequence[Encoded], weights: SearchWeights, times: bool = False, compare: bool = False
    ) -> list[WindowText]:
        frames = [window.frames for window in encoded]
        guided = ctc.search(self._setup, frames, weights, self._beam, 1, self._threads)
        unguided = ctc.search(self._unguided_setup, frames, {}, self._beam, 1, self._threads) if compare else guided
        texts = []
        for (_, frame_seconds), (best,), (best_unguided,) in zip(encoded, guided, unguided, strict=True):
            words = tuple(Word(text, start * frame_seconds, end * frame_seconds) for text, start, end in best.words)
            texts.append(WindowText(best.text, words, best_unguided.text))
        return texts
