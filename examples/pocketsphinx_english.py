"""Transcribe English with pocketsphinx, and rescore its lattices and n-best lists with a manystream model.

    pip install pocketsphinx
    python examples/pocketsphinx_english.py en.model *.wav --folder decoded

docs/recognisers.md shows how to train the model and tune the weights.
"""

import argparse
import math
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import pocketsphinx
import soundfile
import soxr

from manystream import lm, rescoring

RATE = 16_000
_HYPOTHESES = 100
_PATHS_TRIED = 3000  # many paths differ only in timing
_SCORE_SHIFT = 1024  # pocketsphinx keeps log scores divided by this


def _distinct_hypotheses(decoder: pocketsphinx.Decoder) -> list[tuple[str, float]]:
    """Return the latest recording's distinct texts with their scores, best first.

    Scores are divided by the language weight, which puts them on the scale of a language model's.
    """
    language_weight = decoder.config["bestpathlw"]
    scores: dict[str, float] = {}
    for path in islice(decoder.nbest(), _PATHS_TRIED):
        if path is not None and path.score > 0:
            scores.setdefault(path.hypstr, math.log(path.score) * _SCORE_SHIFT / language_weight)
        if len(scores) == _HYPOTHESES:
            break
    return sorted(scores.items(), key=lambda text_and_score: text_and_score[1], reverse=True)


def _read_audio(path: Path) -> bytes:
    """Return a recording as one channel of 16-bit samples at the decoder's rate."""
    samples, rate = soundfile.read(path, dtype="int16", always_2d=True)
    mono = samples.mean(axis=1).astype("int16")
    return soxr.resample(mono, rate, RATE).tobytes()


def decode(recordings: Iterable[Path], folder: Path) -> None:
    """Write a lattice for each recording, the n-best lists to lists.jsonl, and the first choices to first.txt."""
    decoder = pocketsphinx.Decoder(samprate=RATE)
    first_choices = {}
    lists = {}
    folder.mkdir(parents=True, exist_ok=True)
    for recording in recordings:
        key = recording.stem
        samples = _read_audio(recording)
        decoder.start_utt()
        decoder.process_raw(samples, full_utt=True)
        decoder.end_utt()
        first_choices[key] = decoder.hyp().hypstr if decoder.hyp() else ""
        lattice = decoder.get_lattice()
        if lattice:
            lattice.write_htk(str(folder / f"{key}.slf"))
        # Its lists never hold the empty text, so they would put words into a silent recording.
        lists[key] = _distinct_hypotheses(decoder) if lattice and first_choices[key] else []
    rescoring.NBest.from_data(lists).save(folder / "lists.jsonl")
    rescoring.write_transcripts(folder / "first.txt", first_choices)


def print_rescored(rescorer: rescoring.Rescorer, folder: Path) -> None:
    """Print each recording's first choice beside the best texts from its rescored list and its rescored lattice."""
    lists = rescoring.read_nbest(folder / "lists.jsonl")
    from_lists = rescorer.rescore(lists).best()
    lattices = rescoring.read_lattices([folder / f"{key}.slf" for key in lists if lists[key]])
    from_lattices = {lattice.id: lattice.best() for lattice in rescorer.rescore_lattices(lattices)}
    for key, text in rescoring.read_transcripts(folder / "first.txt").items():
        print(key)
        print(f"  pocketsphinx: {text}")
        print(f"  from list:    {from_lists.get(key, '')}")
        print(f"  from lattice: {from_lattices.get(key, '')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a manystream model, or an ARPA file")
    parser.add_argument("audio", nargs="+", type=Path, help="recordings of a sentence each")
    parser.add_argument("--folder", type=Path, default=Path("decoded"), help="where to keep lattices and lists")
    options = parser.parse_args()
    ids = [recording.stem for recording in options.audio]
    if len(set(ids)) < len(ids) or any(" " in key for key in ids):
        parser.error("a file's name is its id, so the names must differ and hold no spaces")
    rescorer = rescoring.Rescorer(lm.load(options.model))
    decode(options.audio, options.folder)
    print_rescored(rescorer, options.folder)


if __name__ == "__main__":
    main()
