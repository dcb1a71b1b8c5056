"""Detections as text, and as a picture."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from manystream.runtime.audio import open_audio
from manystream.runtime.errors import OptionError
from manystream.runtime.files import FilePath
from manystream.runtime.plots import drawing, plain_lettering
from manystream.runtime.tables import csv_cell
from manystream.vad.channels import Mixer
from manystream.vad.detection import Detection
from manystream.vad.recordings import as_token, is_audio_name

_BY_ENDING = {".json": "json", ".csv": "csv", ".txt": "audacity", ".lab": "audacity", ".rttm": "rttm"}
_COLUMNS = 1500  # of a plot


def format_for(output: str | None, recordings: int) -> str:
    name = re.sub(r"\.(gz|bz2|xz)$", "", Path(output or "").name.lower())
    if is_audio_name(name):
        raise OptionError(f"--output {output} would hold text; for the speech itself, use --cut {output}")
    found = "kaldi" if name.endswith("segments") else _BY_ENDING.get(Path(name).suffix, "text")
    return "text" if found == "audacity" and recordings > 1 else found


def check_names(names: Iterable[str], form: str) -> None:
    """Refuse names that only their spaces tell apart, in a format that cannot hold spaces."""
    by_token: dict[str, str] = {}
    for name in names if form in ("text", "rttm", "kaldi") else ():
        if (other := by_token.setdefault(as_token(name), name)) != name:
            raise OptionError(f"{name!r} and {other!r} would get the same name; rename one, or use --format csv")


def _line(form: str, name: str, start: float, end: float, is_named: bool) -> str:
    token = as_token(name)
    if form == "csv":
        return f"{csv_cell(name)},{start:.3f},{end:.3f}"
    if form == "audacity":
        return f"{start:.6f}\t{end:.6f}\tspeech"
    if form == "rttm":
        return f"SPEAKER {token} 1 {start:.3f} {end - start:.3f} <NA> <NA> speech <NA> <NA>"
    if form == "kaldi":
        return f"{token}-{1000 * start:09.0f}-{1000 * end:09.0f} {token} {start:.3f} {end:.3f}"
    return f"{token}\t" * is_named + f"{start:.3f}\t{end:.3f}"


def lines(detections: dict[str, Detection], form: str, are_many: bool) -> Iterator[str]:
    if form == "json":
        listed = [
            {"recording": name, "duration": own.duration, "segments": own.segments} for name, own in detections.items()
        ]
        yield json.dumps({"recordings": listed} if are_many else listed[0], ensure_ascii=False)
        return
    if form == "csv":
        yield "recording,start,end"
    for name in sorted(detections, key=lambda name: as_token(name) + "-"):  # Kaldi wants its utterances sorted
        segments = detections[name].segments
        yield from (_line(form, name, start, end, are_many) for start, end in segments)
        # Among several, a recording with no speech is named too. Kaldi allows no segment of no length.
        if are_many and not segments and form == "rttm":
            yield f"SPKR-INFO {as_token(name)} 1 <NA> <NA> <NA> unknown speech <NA> <NA>"
        elif are_many and not segments and form in ("text", "csv"):
            yield _line(form, name, 0, 0, True)


def draw(name: str, audio: FilePath, detection: Detection, channel: int | None, path: FilePath) -> None:
    assert detection.scores is not None
    with open_audio(audio) as file:
        mixer = Mixer(file.rate, channel)
        size, done = max(1, int(detection.duration * file.rate / _COLUMNS)), 0
        highs, lows = np.full((2, 2 * _COLUMNS + 1), np.nan, np.float32)
        for block in file.blocks():
            x, columns = mixer.push(block), np.arange(done // size, (done + len(block) - 1) // size + 1)
            firsts, done = np.maximum(columns * size - done, 0), done + len(block)
            highs[columns] = np.fmax(highs[columns], np.maximum.reduceat(x, firsts))
            lows[columns] = np.fmin(lows[columns], np.minimum.reduceat(x, firsts))
        times = np.arange(len(highs)) * size / file.rate
    with drawing(path, 12, 4) as figure:
        wave, scores = figure.subplots(2, sharex=True, height_ratios=(2, 1))
        wave.fill_between(times, lows, highs, color="0.3", linewidth=0.5)
        wave.set_title(name, **plain_lettering())
        step = 1 + len(detection.scores) // (4 * _COLUMNS)
        scores.plot(
            (np.arange(len(detection.scores))[::step] + 0.5) * detection.frame_seconds, detection.scores[::step]
        )
        scores.set(xlabel="seconds", ylabel="score", xlim=(0, detection.duration), ylim=(-0.05, 1.05))
        for axes in (wave, scores):
            spans = [(start, end - start) for start, end in detection.segments]
            axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color="tab:green", alpha=0.2)
