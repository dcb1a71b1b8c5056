"""Find the speech in many files, and write what `manystream vad` writes."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Unpack, get_args

from manystream.runtime.batches import OnError, skipping_bad_file
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import OptionError, require_choice
from manystream.runtime.files import FilePath
from manystream.runtime.options import validate_options
from manystream.runtime.outputs import check_outputs, write_lines
from manystream.runtime.plots import check_plot
from manystream.runtime.recordings import Paths, is_audio_name, recordings
from manystream.vad import cutting
from manystream.vad import output as writer
from manystream.vad.detection import Detection, Stream, detect
from manystream.vad.framing import RATE
from manystream.vad.options import DETECTING, DetectOptions, FormatName


def are_several(audio: Paths) -> bool:
    """Return whether the input may be several recordings, so that the output must name each."""
    paths = [audio] if isinstance(audio, str | os.PathLike) else audio
    return len(paths) > 1 or os.path.isdir(paths[0])


def _check_outputs(
    files: Mapping[str, FilePath], output: FilePath | None, format: str, cut: FilePath | None, plot: FilePath | None,
    model: FilePath | None,
) -> None:  # fmt: skip
    """Refuse outputs that do not suit these recordings or cannot be written, before any work is done."""
    joined_audio = cut if cut and is_audio_name(cut) else None
    if len(files) > 1 and (plot or joined_audio or format == "audacity"):
        raise OptionError("--plot, Audacity labels and --cut into one file take one recording; give one at a time")
    if (plot or cut) and any(path == "-" or Path(path).is_fifo() for path in files.values()):
        raise OptionError("--plot and --cut read the audio twice; give a file, not standard input or a pipe")
    writer.check_names(files, format)
    if cut:
        cutting.check_target(cut)
    if plot:
        check_plot(plot)
    check_outputs([None if output == "-" else output, plot, joined_audio], [*files.values(), model])


def detect_files(
    audio: Paths, output: FilePath | None = None, *, format: FormatName | None = None, cut: FilePath | None = None,
    plot: FilePath | None = None, on_error: OnError = None, **options: Unpack[DetectOptions],
) -> dict[str, Detection]:  # fmt: skip
    """Return the speech in files and folders, by the name of each recording. `threads` of them are read at a time.

    The segments are written to `output`, where "-" is standard output. `cut` and `plot` are as the command's flags.
    With `on_error`, a recording that cannot be read is left out, and that function is given its error.
    """
    settings = validate_options(DETECTING, options)
    threads = pick_threads(settings.pop("threads", None))
    Stream(RATE, **settings)  # so that a bad option or model is one error, not one for each file
    files = recordings(audio, on_error)
    format_name: str = format or "json"
    if output is not None:
        format_name = format or writer.format_for(None if output == "-" else os.fspath(output), len(files))
    require_choice("--format", format_name, get_args(FormatName))
    _check_outputs(files, output, format_name, cut, plot, settings.get("model"))

    def detect_in(name: str) -> Detection | None:
        with skipping_bad_file(on_error):
            detection = detect(files[name], scores=bool(plot), **settings)
            if cut:
                cutting.cut(name, files[name], detection.segments, cut)
            if plot:
                writer.draw(name, files[name], detection, settings.get("channel"), plot)
            return detection
        return None

    with ThreadPoolExecutor(threads) as pool:
        results = pool.map(detect_in, files) if len(files) > 1 else map(detect_in, files)
        detections = {name: detection for name, detection in zip(files, results, strict=True) if detection}
    if detections and output is not None:
        write_lines(output, writer.lines(detections, format_name, are_several(audio)))
    return detections
