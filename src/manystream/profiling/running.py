"""Run a command so that each of our processes in it leaves a record."""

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
    status: int
    started: float
    seconds: float
    records: list[dict[str, Any]]  # as `trace.Recording` saves them, each with "pid" and "gpu" added


def resolved(words: Sequence[str], own_commands: Sequence[str]) -> list[str]:
    """One of our commands, with or without the program's name, or else any program."""
    if words and words[0] in ("manystream", *own_commands):
        return [sys.executable, "-m", "manystream", *words[words[0] == "manystream" :]]
    if words and words[0].endswith(".py") and os.path.isfile(words[0]):
        return [sys.executable, *words]
    if not words or not shutil.which(words[0]):
        cause = f"{words[0]!r} is neither a command of manystream nor a program" if words else "no command is given"
        raise OptionError(f"{cause}; type for example: manystream profile -- lm train TEXT -o MODEL")
    return list(words)


def gpu_events(exported: dict[str, Any], clock: float) -> list[dict[str, Any]]:
    """From PyTorch's trace. Times become seconds on a clock whose zero is `clock` seconds after 1970."""
    base = exported.get("baseTimeNanoseconds", 0) / 1e9 - clock
    return [
        {"name": own["name"], "is_copy": own["cat"] == "gpu_memcpy", "bytes": own["args"].get("bytes", 0)}
        | {"device": own["args"].get("device", 0), "stream": own["args"].get("stream", 0)}
        | {"start": (start := base + own["ts"] / 1e6), "end": start + own["dur"] / 1e6}
        for own in exported["traceEvents"]
        if own.get("cat") in ("kernel", "gpu_memcpy")
    ]


def _record(path: Path) -> dict[str, Any]:
    record, on_gpu = json.loads(path.read_text()) | {"pid": int(path.stem), "gpu": []}, path.with_suffix(".gpu")
    if on_gpu.exists():
        record["gpu"] = gpu_events(json.loads(on_gpu.read_text(errors="replace"), strict=False), record["clock"])
    return record


def run(command: Sequence[str], chosen: Mapping[str, Any] | None = None, **streams: Any) -> Run:
    """With `chosen` settings nothing is timed within, so that the command runs at its full speed."""
    with tempfile.TemporaryDirectory(prefix="manystream-profile-") as folder:
        environment = os.environ | {trace.VARIABLE: folder}
        if chosen is not None:
            Path(folder, trace.SETTINGS_ONLY).touch()
            environment[settings.VARIABLE] = " ".join(f"{name}={value}" for name, value in chosen.items())
        started = time.perf_counter()
        with subprocess.Popen(command, env=environment, **streams) as process:
            try:
                process.wait()
            except KeyboardInterrupt:  # it has had the signal too, and may be saving a checkpoint
                process.wait()
                if chosen is not None:
                    raise
        seconds, records = time.perf_counter() - started, list(map(_record, sorted(Path(folder).glob("*.json"))))
        return Run(
            process.returncode if process.returncode >= 0 else 128 - process.returncode, started, seconds, records
        )
