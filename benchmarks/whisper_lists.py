"""Whisper's n-best lists as it writes them, with capitals, punctuation, digits and either Chinese script."""

import io
import json
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RATE = 16_000
BEAM = 16


def _recordings(archive: Path) -> Iterator[tuple[str, Any]]:
    import soundfile
    import soxr

    with tarfile.open(archive) as members:
        for member in members:
            samples, rate = soundfile.read(io.BytesIO(members.extractfile(member).read()), dtype="float32")
            yield Path(member.name).stem, soxr.resample(samples, rate, RATE)


def whisper_lists(archive: Path, language: str, path: Path, threads: int = 0) -> Path:
    """Decode each recording of a tar archive with Whisper base, unless `path` exists already.

    A hypothesis has its log probability as `score`, and Whisper's own mean over the tokens as `mean`.
    """
    if path.exists():
        return path
    import ctranslate2
    import transformers

    name = "openai/whisper-base"
    processor = transformers.WhisperProcessor.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
        model = ctranslate2.models.Whisper(folder, compute_type="int8", intra_threads=threads)
    marks = ["<|startoftranscript|>", f"<|{language}|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = processor.tokenizer.convert_tokens_to_ids(marks)
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".unfinished")
    with unfinished.open("w", encoding="utf-8") as file:
        for key, samples in _recordings(archive):
            features = processor(samples, sampling_rate=RATE, return_tensors="np").input_features
            (result,) = model.generate(
                ctranslate2.StorageView.from_array(features.copy()),
                [prompt],
                beam_size=BEAM,
                num_hypotheses=BEAM,
                return_scores=True,
                max_length=min(448, 40 + 24 * len(samples) // RATE),
            )
            hypotheses = [
                {"text": processor.decode(tokens, skip_special_tokens=True), "score": mean * len(tokens), "mean": mean}
                for tokens, mean in zip(result.sequences_ids, result.scores, strict=True)
            ]
            print(json.dumps({"id": key, "hypotheses": hypotheses}, ensure_ascii=False), file=file, flush=True)
    return unfinished.rename(path)
