"""Pocketsphinx's output, references and training text for the rescoring benchmarks, made once in the work folder."""

import re
import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from manystream import rescoring

from common import Treebank

sys.path.append(str(Path(__file__).parent.parent / "examples"))
VOICES = {"valid": "john", "test": "ljspeech"}
SENTENCES = {"valid": 150, "test": 250}


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _without(transcripts: Iterable[str], sentences: Iterable[str]) -> list[str]:
    """Return the sentences that hold none of the transcripts."""
    pattern = re.compile("|".join(map(re.escape, set(transcripts))))
    return [sentence for sentence in sentences if sentence and not pattern.search(sentence)]


def _as_spoken(path: Path) -> list[str]:
    """Return a treebank file's lines with their contractions joined: it writes "do n't" for "don't"."""
    return [re.sub(r" (n't|'s|'re|'ll|'ve|'d|'m)\b", r"\1", line).replace(" ' ", " ").strip() for line in path.open()]


def _speak_and_decode(folder: Path, voice: str) -> None:
    """Synthesise a folder's references, decode them with pocketsphinx, and write their length in seconds."""
    import numpy as np
    import piper
    import soundfile
    from huggingface_hub import hf_hub_download
    from pocketsphinx_english import decode

    name = f"en/en_US/{voice}/medium/en_US-{voice}-medium.onnx"
    speaker = piper.PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in (name, f"{name}.json")))
    seconds = 0.0
    for key, text in rescoring.read_transcripts(folder / "reference.txt").items():
        chunks = list(speaker.synthesize(f"{text}."))
        rate = chunks[0].sample_rate
        samples = np.pad(np.concatenate([chunk.audio_int16_array for chunk in chunks]), rate // 5)
        soundfile.write(folder / f"{key}.wav", samples, rate)
        seconds += len(samples) / rate
    decode(sorted(folder.glob("*.wav")), folder)
    (folder / "seconds").write_text(str(seconds))


def english(data: Path, work: Path) -> Path:
    """Return a folder with train.txt and the folders valid and test.

    Those two hold the treebank's first sentences that can be spoken as they are written.
    """
    folder = work / "english"
    ptb = Treebank(data, work)
    if all((folder / part / "seconds").exists() for part in VOICES):
        return folder
    references = []
    for part, count in SENTENCES.items():
        lines = [line for line in _as_spoken(getattr(ptb, part)) if re.fullmatch(r"([a-z']+ ){5,19}[a-z']+", line)]
        (folder / part).mkdir(parents=True, exist_ok=True)
        numbered = (f"{part}{index:03} {line}" for index, line in enumerate(lines[:count]))
        _write(folder / part / "reference.txt", numbered)
        references += lines[:count]
    _write(folder / "train.txt", _without(references, _as_spoken(ptb.train)))
    with ProcessPoolExecutor() as pool:
        list(pool.map(_speak_and_decode, (folder / part for part in VOICES), VOICES.values()))
    return folder
