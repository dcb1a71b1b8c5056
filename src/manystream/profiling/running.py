"""Run a command so that each of its processes that uses manystream leaves a record of its time."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from manystream.runtime import settings, trace
from manystream.runtime.errors import OptionError


class Run(NamedTuple):
    """A command that has ended."""

    status: int  # as a shell gives it: 128 + the signal's number if a signal ended the command
    started: float  # by `time.perf_counter`
    seconds: float
    records: list[dict[str, Any]]  # as `trace.Recording` saves them, each with "pid" and "gpu" added


def command_line(words: Sequence[str], our_commands: Sequence[str]) -> list[str]:
    """Return the program and arguments to start.

    `words` may be one of our commands, with or without the word `manystream`, a Python script, or any program.
    """
    example = "type for example: manystream profile -- lm train TEXT -o MODEL"
    if not words:
        raise OptionError(f"no command is given; {example}")
    program = words[0]
    if program == "manystream":
        return [sys.executable, "-m", *words]
    if program in our_commands:
        return [sys.executable, "-m", "manystream", *words]
    if program.endswith(".py") and os.path.isfile(program):
        return [sys.executable, *words]
    if not shutil.which(program):
        raise OptionError(f"{program!r} is neither a command of manystream nor a program; {example}")
    return list(words)


def gpu_events(pytorch_trace: dict[str, Any], clock: float) -> list[dict[str, Any]]:
    """Return the kernels and copies in a trace from PyTorch's profiler.

    Their times become seconds on a clock whose zero is `clock` seconds after 1970.
    """
    origin = pytorch_trace.get("baseTimeNanoseconds", 0) / 1e9 - clock
    events = []
    for event in pytorch_trace["traceEvents"]:
        if event.get("cat") not in ("kernel", "gpu_memcpy"):
            continue
        start = origin + event["ts"] / 1e6
        events.append(
            {
                "name": event["name"],
                "is_copy": event["cat"] == "gpu_memcpy",
                "bytes": event["args"].get("bytes", 0),
                "device": event["args"].get("device", 0),
                "stream": event["args"].get("stream", 0),
                "start": start,
                "end": start + event["dur"] / 1e6,
            }
        )
    return events


def _read_record(path: Path) -> dict[str, Any]:
    """Return the record in the file PID.json, with the GPU's events from PID.gpu if there is such a file."""
    record = json.loads(path.read_text()) | {"pid": int(path.stem), "gpu": []}
    gpu_path = path.with_suffix(".gpu")
    if gpu_path.exists():
        pytorch_trace = json.loads(gpu_path.read_text(errors="replace"), strict=False)
        record["gpu"] = gpu_events(pytorch_trace, record["clock"])
    return record


def run(command: Sequence[str], chosen_settings: Mapping[str, Any] | None = None, **streams: Any) -> Run:
    """Run the command to its end. `streams` are the stdin, stdout and stderr of `subprocess.Popen`.

    With `chosen_settings`, it records only which settings it reads, and so runs at its full speed.
    """
    with tempfile.TemporaryDirectory(prefix="manystream-profile-") as folder:
        environment = os.environ | {trace.VARIABLE: folder}
        if chosen_settings is not None:
            Path(folder, trace.SETTINGS_ONLY).touch()
            environment[settings.VARIABLE] = " ".join(f"{name}={value}" for name, value in chosen_settings.items())
        started = time.perf_counter()
        with subprocess.Popen(command, env=environment, **streams) as process:
            try:
                process.wait()
            except KeyboardInterrupt:  # it has had the signal too, and may be saving a checkpoint
                process.wait()
                if chosen_settings is not None:
                    raise
        seconds = time.perf_counter() - started
        records = [_read_record(path) for path in sorted(Path(folder).glob("*.json"))]
    status = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return Run(status, started, seconds, records)
