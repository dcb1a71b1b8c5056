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
_HYPOTHESES, _PATHS_TRIED = 100, 3000  # many paths differ only in timing
_SCORE_SHIFT = 1024  # pocketsphinx keeps log scores divided by this


def _distinct_hypotheses(decoder: pocketsphinx.Decoder) -> list[tuple[str, float]]:
    """Scores are divided by the language weight, which puts them on the scale of a language model's."""
    scores: dict[str, float] = {}
    for path in islice(decoder.nbest(), _PATHS_TRIED):
        if path is not None and path.score > 0:
            scores.setdefault(path.hypstr, math.log(path.score) * _SCORE_SHIFT / decoder.config["bestpathlw"])
        if len(scores) == _HYPOTHESES:
            break
    return sorted(scores.items(), key=lambda pair: -pair[1])


def decode(recordings: Iterable[Path], folder: Path) -> None:
    """Writes a lattice for each recording, with lists.jsonl and first.txt, the recogniser's own choices."""
    decoder, first, lists = pocketsphinx.Decoder(samprate=RATE), {}, {}
    folder.mkdir(parents=True, exist_ok=True)
    for audio in recordings:
        samples, rate = soundfile.read(audio, dtype="int16", always_2d=True)
        mono = samples.mean(axis=1).astype("int16")
        decoder.start_utt()
        decoder.process_raw(soxr.resample(mono, rate, RATE).tobytes(), full_utt=True)
        decoder.end_utt()
        first[audio.stem] = decoder.hyp().hypstr if decoder.hyp() else ""
        if lattice := decoder.get_lattice():
            lattice.write_htk(str(folder / f"{audio.stem}.slf"))
        # Its lists never hold the empty text, so they would put words into a silent recording.
        lists[audio.stem] = _distinct_hypotheses(decoder) if lattice and first[audio.stem] else []
    rescoring.NBest.from_data(lists).save(folder / "lists.jsonl")
    rescoring.write_transcripts(folder / "first.txt", first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a manystream model, or an ARPA file")
    parser.add_argument("audio", nargs="+", type=Path, help="recordings of a sentence each")
    parser.add_argument("--folder", type=Path, default=Path("decoded"), help="where to keep lattices and lists")
    options = parser.parse_args()
    if len({audio.stem for audio in options.audio if " " not in audio.stem}) < len(options.audio):
        parser.error("a file's name is its id, so the names must differ and hold no spaces")
    rescorer = rescoring.Rescorer(lm.load(options.model))
    decode(options.audio, options.folder)
    lists = rescoring.read_nbest(options.folder / "lists.jsonl")
    from_lists = rescorer.rescore(lists).best()
    lattices = rescoring.read_lattices([options.folder / f"{key}.slf" for key in lists if lists[key]])
    from_lattices = {lattice.id: lattice.best() for lattice in rescorer.rescore_lattices(lattices)}
    for key, text in rescoring.read_transcripts(options.folder / "first.txt").items():
        print(f"{key}\n  pocketsphinx: {text}")
        print(f"  from list:    {from_lists.get(key, '')}\n  from lattice: {from_lattices.get(key, '')}")


if __name__ == "__main__":
    main()
