"""Transcribe Mandarin with Whisper, and let a manystream model choose among its hypotheses.

    pip install ctranslate2 transformers
    python examples/whisper_mandarin.py zh.model *.wav --lists lists.jsonl

docs/recognisers.md shows how to train the model and tune the weights.
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import ctranslate2
import soundfile
import soxr
import transformers

from manystream import lm, rescoring

RATE, _LONGEST_SECONDS = 16_000, 30
_BEAMS, _FEWEST_HYPOTHESES = (32, 64, 128), 20
HAN = re.compile("[\u4e00-\u9fff]+")
_NORMALIZER = lm.Normalizer("zh")


class Whisper:
    def __init__(self, name: str = "openai/whisper-base", threads: int = 0) -> None:
        self._processor = transformers.WhisperProcessor.from_pretrained(name)
        with tempfile.TemporaryDirectory() as folder:
            ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
            self._model = ctranslate2.models.Whisper(folder, compute_type="int8", intra_threads=threads)
        tokenizer = self._processor.tokenizer
        start = ["<|startoftranscript|>", "<|zh|>", "<|transcribe|>", "<|notimestamps|>"]
        self._prompt = tokenizer.convert_tokens_to_ids(start)
        # Left alone, the beam fills with one sentence in several scripts and punctuations. So tokens are allowed
        # only if they are simplified characters, or bytes of a character.
        pieces = [tokenizer.decode([token]).replace("\ufffd", "") for token in range(tokenizer.eos_token_id)]
        self._banned = [
            token
            for token, piece in enumerate(pieces)
            if piece and not (HAN.fullmatch(piece) and _NORMALIZER.normalize(piece) == piece)
        ]

    def hypotheses(self, audio: Path) -> list[dict]:
        """Distinct transcripts in Whisper's own order, each with its log probability."""
        samples, rate = soundfile.read(audio, dtype="float32", always_2d=True)
        if len(samples) > _LONGEST_SECONDS * rate:  # Whisper would drop the rest
            sys.exit(f"{audio}: longer than {_LONGEST_SECONDS} s; cut it into sentences")
        samples = soxr.resample(samples.mean(axis=1), rate, RATE)
        features = self._processor(samples, sampling_rate=RATE, return_tensors="np").input_features
        encoded = self._model.encode(ctranslate2.StorageView.from_array(features.copy()))
        for beam in _BEAMS:  # different tokens can spell one text, so a beam may hold too few
            (result,) = self._model.generate(
                encoded,
                [self._prompt],
                beam_size=beam,
                num_hypotheses=beam,
                return_scores=True,
                suppress_tokens=[-1, *self._banned],
                max_length=40 + 24 * len(samples) // RATE,
            )
            scores: dict[str, float] = {}
            for tokens, mean in zip(result.sequences_ids, result.scores, strict=True):
                text = _NORMALIZER.normalize(self._processor.decode(tokens, skip_special_tokens=True)).replace(" ", "")
                scores.setdefault(text, mean * len(tokens))  # Whisper ranks by the mean over tokens
            if len(scores) >= _FEWEST_HYPOTHESES:
                break
        return [{"text": text, "score": score} for text, score in scores.items()]


def write_lists(recogniser: Whisper, recordings: Iterable[Path], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for audio in recordings:
            entry = {"id": audio.stem, "hypotheses": recogniser.hypotheses(audio)}
            print(json.dumps(entry, ensure_ascii=False), file=file, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a manystream model, or an ARPA file")
    parser.add_argument("audio", nargs="+", type=Path, help="recordings of up to 30 s")
    parser.add_argument("--lists", type=Path, default=Path("lists.jsonl"), help="where to keep the hypotheses")
    parser.add_argument("--weights", help="a file from `rescore nbest --tune ... --save-weights`")
    parser.add_argument("--whisper", default="openai/whisper-base", help="a name on the model hub, or a folder")
    options = parser.parse_args()
    if len({audio.stem for audio in options.audio if " " not in audio.stem}) < len(options.audio):
        parser.error("a file's name is its id, so the names must differ and hold no spaces")
    if options.lists.suffix != ".jsonl":
        parser.error("the name of --lists must end in .jsonl, so that it cannot replace a recording")
    weights = rescoring.Weights.load(options.weights) if options.weights else None
    rescorer = rescoring.Rescorer(lm.load(options.model), weights=weights)
    write_lists(Whisper(options.whisper), options.audio, options.lists)
    lists = rescoring.read_nbest(options.lists)
    for key, text in rescorer.rescore(lists).best().items():
        print(f"{key}\n  whisper:  {lists[key][0]}\n  rescored: {text}")


if __name__ == "__main__":
    main()
