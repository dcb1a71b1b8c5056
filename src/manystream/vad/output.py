"""Write detections as text in several formats, or draw one as a picture."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from manystream.runtime.audio import open_audio
from manystream.runtime.channels import Mixer
from manystream.runtime.errors import OptionError
from manystream.runtime.files import FilePath
from manystream.runtime.plots import drawing, literal_text_properties
from manystream.runtime.recordings import as_token, is_audio_name, segment_id
from manystream.runtime.tables import csv_cell
from manystream.vad.detection import Detection

_FORMAT_BY_SUFFIX = {".json": "json", ".csv": "csv", ".txt": "audacity", ".lab": "audacity", ".rttm": "rttm"}
_SPACE_SEPARATED_FORMATS = ("text", "rttm", "kaldi")
_PLOT_COLUMNS = 1500
_SCORES_PER_COLUMN = 4  # at most


def format_for(output: str | None, recording_count: int) -> str:
    """Return the format that the name of an output file implies."""
    name = re.sub(r"\.(gz|bz2|xz)$", "", Path(output or "").name.lower())
    if is_audio_name(name):
        raise OptionError(f"--output {output} would hold text; for the speech itself, use --cut {output}")
    if name.endswith("segments"):
        return "kaldi"
    format_name = _FORMAT_BY_SUFFIX.get(Path(name).suffix, "text")
    if format_name == "audacity" and recording_count > 1:  # Audacity's labels cannot name a recording
        return "text"
    return format_name


def check_names(names: Iterable[str], format_name: str) -> None:
    """Refuse names that only their spaces tell apart, in a format that cannot hold spaces."""
    if format_name not in _SPACE_SEPARATED_FORMATS:
        return
    name_by_token: dict[str, str] = {}
    for name in names:
        earlier_name = name_by_token.setdefault(as_token(name), name)
        if earlier_name != name:
            raise OptionError(f"{name!r} and {earlier_name!r} would get the same name; rename one, or use --format csv")


def _segment_line(format_name: str, name: str, start: float, end: float, are_many: bool) -> str:
    token = as_token(name)
    if format_name == "csv":
        return f"{csv_cell(name)},{start:.3f},{end:.3f}"
    if format_name == "audacity":
        return f"{start:.6f}\t{end:.6f}\tspeech"
    if format_name == "rttm":
        return f"SPEAKER {token} 1 {start:.3f} {end - start:.3f} <NA> <NA> speech <NA> <NA>"
    if format_name == "kaldi":
        return f"{segment_id(token, start, end)} {token} {start:.3f} {end:.3f}"
    times = f"{start:.3f}\t{end:.3f}"
    return f"{token}\t{times}" if are_many else times


def _no_speech_lines(format_name: str, name: str) -> Iterator[str]:
    """Yield a line that names a recording with no speech. Kaldi's format has none, as it allows no empty segment."""
    if format_name == "rttm":
        yield f"SPKR-INFO {as_token(name)} 1 <NA> <NA> <NA> unknown speech <NA> <NA>"
    elif format_name in ("text", "csv"):
        yield _segment_line(format_name, name, 0, 0, are_many=True)


def _json_text(detections: dict[str, Detection], are_many: bool) -> str:
    entries = [
        {"recording": name, "duration": detection.duration, "segments": detection.segments}
        for name, detection in detections.items()
    ]
    return json.dumps({"recordings": entries} if are_many else entries[0], ensure_ascii=False)


def _kaldi_order(name: str) -> str:
    """Return the part of a `segment_id` before its times. Kaldi needs those identifiers to be sorted."""
    return as_token(name) + "-"


def lines(detections: dict[str, Detection], format_name: str, are_many: bool) -> Iterator[str]:
    """Yield the lines of the output. With `are_many`, it names every recording, even one with no speech."""
    if format_name == "json":
        yield _json_text(detections, are_many)
        return
    if format_name == "csv":
        yield "recording,start,end"
    for name in sorted(detections, key=_kaldi_order):
        segments = detections[name].segments
        for start, end in segments:
            yield _segment_line(format_name, name, start, end, are_many)
        if are_many and not segments:
            yield from _no_speech_lines(format_name, name)


def _envelope(audio: FilePath, duration: float, channel: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the time, the lowest sample and the highest sample of each column of the plot. Spare columns are NaN."""
    # Rounding the samples in a column down can nearly double the number of columns.
    highs, lows = np.full((2, 2 * _PLOT_COLUMNS + 1), np.nan, np.float32)
    with open_audio(audio) as file:
        mixer = Mixer(file.rate, channel)
        samples_per_column = max(1, int(duration * file.rate / _PLOT_COLUMNS))
        block_start = 0
        for block in file.blocks():
            mono = mixer.push(block)
            last_sample = block_start + len(block) - 1
            columns = np.arange(block_start // samples_per_column, last_sample // samples_per_column + 1)
            column_starts = np.maximum(columns * samples_per_column - block_start, 0)
            highs[columns] = np.fmax(highs[columns], np.maximum.reduceat(mono, column_starts))
            lows[columns] = np.fmin(lows[columns], np.minimum.reduceat(mono, column_starts))
            block_start += len(block)
        times = np.arange(len(highs)) * samples_per_column / file.rate
    return times, lows, highs


def draw(name: str, audio: FilePath, detection: Detection, channel: int | None, path: FilePath) -> None:
    """Save a picture of the waveform and the scores, with the speech shaded. The detection must have scores."""
    assert detection.scores is not None
    times, lows, highs = _envelope(audio, detection.duration, channel)
    frame_step = 1 + len(detection.scores) // (_SCORES_PER_COLUMN * _PLOT_COLUMNS)
    frames = np.arange(0, len(detection.scores), frame_step)
    speech_spans = [(start, end - start) for start, end in detection.segments]
    with drawing(path, 12, 4) as figure:
        wave_axes, score_axes = figure.subplots(2, sharex=True, height_ratios=(2, 1))
        wave_axes.fill_between(times, lows, highs, color="0.3", linewidth=0.5)
        wave_axes.set_title(name, **literal_text_properties())
        score_axes.plot((frames + 0.5) * detection.frame_seconds, detection.scores[frames])
        score_axes.set(xlabel="seconds", ylabel="score", xlim=(0, detection.duration), ylim=(-0.05, 1.05))
        for axes in (wave_axes, score_axes):
            axes.broken_barh(speech_spans, (0, 1), transform=axes.get_xaxis_transform(), color="tab:green", alpha=0.2)
