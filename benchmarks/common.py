"""Run and measure whole processes, and keep results as data."""

import argparse
import datetime
import json
import lzma
import os
import platform
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import metadata
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from manystream.runtime.devices import usable_cores

RESULTS = Path(__file__).with_name("results")
MANYSTREAM = [sys.executable, "-m", "manystream"]
RNNLM_FLAGS = "-hidden 200 -class 100 -bptt 4 -bptt-block 10 -rand-seed 1 -binary"
SPARK_MASTER = "local-cluster[2,1,2048]"  # two executor processes, with a core each
WIDE_WORDS, _ZIPF_TOKENS = 500_000, 1_500_000
ELMAN_FLAGS = "--cell elman --hidden 200 --classes 100"


class Finished(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # peak resident memory
    output: str
    errors: str

    @property
    def json(self) -> dict[str, Any]:
        return json.loads(self.output)


class Process:
    def __init__(self, *command: Any) -> None:
        self._command, self._started = list(map(str, command)), time.perf_counter()
        self._output, self._errors = tempfile.TemporaryFile("w+"), tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.popen = subprocess.Popen(self._command, stdout=self._output, stderr=self._errors)

    def finish(self) -> Finished:
        _, status, usage = os.wait4(self.popen.pid, 0)
        seconds, self.popen.returncode = time.perf_counter() - self._started, status
        with self._output, self._errors:
            self._output.seek(0)
            self._errors.seek(0)
            output, errors = self._output.read(), self._errors.read()
        if status:
            sys.exit(f"{' '.join(self._command)} failed:\n{errors[-2000:]}")
        return Finished(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output, errors)


def run(*command: Any) -> Finished:
    return Process(*command).finish()


def run_once(record: Path, *command: Any) -> Finished:
    """A peer's long run is made once, and kept."""
    if not record.exists():
        record.write_text(json.dumps(run(*command)))
    return Finished(*json.loads(record.read_text()))


def manystream(*arguments: Any) -> Finished:
    return run(*MANYSTREAM, *arguments)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def cpu_timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """For work on one thread. Other processes hardly change its processor time."""
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def median_run(runs: list[Finished]) -> Finished:
    return sorted(runs)[len(runs) // 2]


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("data", type=Path, help="the folder that holds ptb/ and the other data sets")
    made.add_argument("work", type=Path, help="a folder for models and unpacked text")
    return made


def gpu_parser(description: str | None) -> argparse.ArgumentParser:
    made = parser(description)
    made.add_argument("--gpu", action="store_true", help="measure a GPU instead of the CPU")
    return made


def gpu_name() -> str:
    import torch

    return torch.cuda.get_device_name()


def find_peer(program: str) -> str | None:
    if not (path := shutil.which(program)):
        print(f"{program} is not on PATH: skipping it", file=sys.stderr)
    return path


class Treebank:
    """The Penn Treebank's three files, unpacked, because the peers read plain text only."""

    def __init__(self, data: Path, work: Path) -> None:
        work.mkdir(parents=True, exist_ok=True)
        self.train, self.valid, self.test = (work / f"ptb.{part}.txt" for part in ("train", "valid", "test"))
        for path in (self.train, self.valid, self.test):
            plain = data / "ptb" / path.name
            path.write_bytes(
                plain.read_bytes() if plain.exists() else lzma.decompress(Path(f"{plain}.xz").read_bytes())
            )

    def command(self, model: Path, flags: str) -> list[Any]:
        return [*MANYSTREAM, "lm", "train", self.train, "--valid", self.valid, "-o", model, "--json", *flags.split()]

    def fit(self, model: Path, flags: str) -> Finished:
        return run(*self.command(model, flags))

    def warm_up(self, model: Path, flags: str) -> None:
        """Fill the cache of compiled kernels."""
        self.fit(model, f"{flags} --epochs 0.01")

    def test_perplexity(self, model: Path) -> float:
        return manystream("lm", "eval", model, self.test, "--json").json["perplexity"]


def wide_text(work: Path) -> Path:
    """Made up: every word once, among words drawn by Zipf's law.

    Written in pieces, because on Linux a child's peak memory starts from its parent's.
    """
    path, draws = work / "wide.txt", random.Random(0)
    weights = list(accumulate(1 / rank for rank in range(1, WIDE_WORDS + 1)))
    with path.open("w") as file:
        for first in range(0, WIDE_WORDS, 5):
            common = draws.choices(range(WIDE_WORDS), cum_weights=weights, k=5 * _ZIPF_TOKENS // WIDE_WORDS)
            words = draws.sample([*range(first, first + 5), *common], 5 + len(common))
            print(*(f"w{word}" for word in words), file=file)
    return path


def repeated(text: Path, times: int) -> Path:
    path = text.with_suffix(f".{times}.txt")
    with path.open("wb") as file:
        for _ in range(times):
            file.write(text.read_bytes())
    return path


def save(name: str, rows: list[dict[str, Any]], gpu: str | None = None, **extras: Any) -> None:
    """`rows` become the table of that name in the docs."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    from manystream.kernels.native import isa

    record = {
        "date": datetime.date.today().isoformat(),
        "hardware": gpu or f"{found[1] if found else platform.processor()} ({isa.CPU_NAME}), {usable_cores()} cores",
        "versions": {"python": platform.python_version()}
        | {package: metadata.version(package) for package in ("manystream", "numba", "numpy", "torch")},
        "rows": rows,
    }
    text = json.dumps(record | extras, indent=1, ensure_ascii=False)
    rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))
    (RESULTS / f"{name}.json").write_text(json.dumps(rounded, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print(name, *rounded["rows"], sep="\n", flush=True)
