"""Whisper's n-best lists as it writes them, with capitals, punctuation, digits and either Chinese script."""

import json
import tempfile
from pathlib import Path

from common import recordings_in

RATE = 16_000
BEAM = 16
MAX_TOKENS = 448  # that Whisper can write


def whisper_lists(archive: Path, language: str, path: Path, threads: int = 0) -> Path:
    """Decode each recording of a tar archive with Whisper base, unless `path` exists already.

    A hypothesis has its log probability as `score`, and Whisper's own mean over the tokens as `mean`.
    """
    if path.exists():
        return path
    import ctranslate2
    import soxr
    import transformers

    name = "openai/whisper-base"
    processor = transformers.WhisperProcessor.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)
        model = ctranslate2.models.Whisper(folder, compute_type="int8", intra_threads=threads)
    special_tokens = ["<|startoftranscript|>", f"<|{language}|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = processor.tokenizer.convert_tokens_to_ids(special_tokens)
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".unfinished")
    with unfinished.open("w", encoding="utf-8") as file:
        for key, original, rate in recordings_in(archive, "float32"):
            samples = soxr.resample(original, rate, RATE)
            features = processor(samples, sampling_rate=RATE, return_tensors="np").input_features
            (result,) = model.generate(
                ctranslate2.StorageView.from_array(features.copy()),
                [prompt],
                beam_size=BEAM,
                num_hypotheses=BEAM,
                return_scores=True,
                max_length=min(MAX_TOKENS, 40 + 24 * len(samples) // RATE),
            )
            hypotheses = [
                {"text": processor.decode(tokens, skip_special_tokens=True), "score": mean * len(tokens), "mean": mean}
                for tokens, mean in zip(result.sequences_ids, result.scores, strict=True)
            ]
            print(json.dumps({"id": key, "hypotheses": hypotheses}, ensure_ascii=False), file=file, flush=True)
    return unfinished.rename(path)
