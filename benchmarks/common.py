"""Run and measure whole processes, and keep results as data."""

import argparse
import datetime
import fcntl
import io
import json
import lzma
import os
import platform
import random
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import metadata
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from manystream.runtime.containers import usable_cores

RESULTS = Path(__file__).with_name("results")
MANYSTREAM = [sys.executable, "-m", "manystream"]
RNNLM_FLAGS = "-hidden 200 -class 100 -bptt 4 -bptt-block 10 -rand-seed 1 -binary"
SPARK_MASTER = "local-cluster[2,1,2048]"  # two executor processes, with a core each
WIDE_WORDS = 500_000  # the vocabulary of `wide_text`
_ZIPF_TOKENS = 1_500_000
_NEW_WORDS_PER_LINE = 5
PLAIN_NETWORK = "--ngram-vectors 0"
ELMAN_FLAGS = "--cell elman --hidden 200 --classes 100"


class Finished(NamedTuple):
    """What a process cost, and what it wrote to standard output and standard error."""

    seconds: float
    cpu_seconds: float
    megabytes: float  # peak resident memory
    output: str
    errors: str

    @property
    def json(self) -> dict[str, Any]:
        return json.loads(self.output)


class Process:
    """A command that runs in the background until `finish` is called."""

    def __init__(self, *command: Any) -> None:
        self._command = list(map(str, command))
        self._started = time.perf_counter()
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.popen = subprocess.Popen(self._command, stdout=self._output, stderr=self._errors)

    def finish(self) -> Finished:
        """Wait for the process and return its measurements. If it failed, end the benchmark."""
        _, status, usage = os.wait4(self.popen.pid, 0)
        seconds = time.perf_counter() - self._started
        self.popen.returncode = status
        with self._output, self._errors:
            self._output.seek(0)
            self._errors.seek(0)
            output = self._output.read()
            errors = self._errors.read()
        if status:
            sys.exit(f"{' '.join(self._command)} failed:\n{errors[-2000:]}")
        return Finished(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output, errors)


def run(*command: Any) -> Finished:
    return Process(*command).finish()


def run_once(record: Path, *command: Any) -> Finished:
    """Run a long command and keep its measurements in `record`, or return those that are already there."""
    if not record.exists():
        record.write_text(json.dumps(run(*command)))
    return Finished(*json.loads(record.read_text()))


def manystream(*arguments: Any) -> Finished:
    return run(*MANYSTREAM, *arguments)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the wall-clock seconds that a call takes, and its result."""
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def cpu_timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Like `timed`, in processor seconds, which other processes hardly change. It suits work on one thread."""
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def median_run(runs: list[Finished]) -> Finished:
    return sorted(runs)[len(runs) // 2]


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of the two folders that a benchmark takes."""
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="the folder that holds ptb/ and the other data sets")
    arguments.add_argument("work", type=Path, help="a folder for models and unpacked text")
    return arguments


def gpu_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of the two folders and of `--gpu`."""
    arguments = parser(description)
    arguments.add_argument("--gpu", action="store_true", help="measure a GPU instead of the CPU")
    return arguments


def gpu_name() -> str:
    import torch

    return torch.cuda.get_device_name()


@contextmanager
def gpu_turn(is_needed: bool = True) -> Iterator[None]:
    """Keep the other benchmarks off the GPU, so that several may run their slow peers at the same time."""
    with open(__file__) as lock:
        if is_needed:
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def find_peer(program: str) -> str | None:
    """Return the path of another project's program, or None with a notice if it is not installed."""
    path = shutil.which(program)
    if not path:
        print(f"{program} is not on PATH: skipping it", file=sys.stderr)
    return path


class Treebank:
    """The Penn Treebank's three files, unpacked, because the peers read plain text only."""

    def __init__(self, data: Path, work: Path) -> None:
        work.mkdir(parents=True, exist_ok=True)
        self.train = work / "ptb.train.txt"
        self.valid = work / "ptb.valid.txt"
        self.test = work / "ptb.test.txt"
        for path in (self.train, self.valid, self.test):
            plain = data / "ptb" / path.name
            if plain.exists():
                path.write_bytes(plain.read_bytes())
            else:
                path.write_bytes(lzma.decompress(Path(f"{plain}.xz").read_bytes()))

    def command(self, model: Path, flags: str) -> list[Any]:
        """Return the command that trains a language model on the treebank."""
        return [*MANYSTREAM, "lm", "train", self.train, "--valid", self.valid, "-o", model, "--json", *flags.split()]

    def fit(self, model: Path, flags: str) -> Finished:
        return run(*self.command(model, flags))

    def warm_up(self, model: Path, flags: str) -> None:
        """Fill the cache of compiled kernels."""
        self.fit(model, f"{flags} --epochs 0.01")

    def test_perplexity(self, model: Path) -> float:
        return manystream("lm", "eval", model, self.test, "--json").json["perplexity"]


def wide_text(work: Path) -> Path:
    """Write a synthetic text that has each of `WIDE_WORDS` words once, among words drawn by Zipf's law.

    It is written a line at a time, because on Linux a child's peak memory starts from its parent's.
    """
    path = work / "wide.txt"
    rng = random.Random(0)
    weights = list(accumulate(1 / rank for rank in range(1, WIDE_WORDS + 1)))
    drawn_per_line = _NEW_WORDS_PER_LINE * _ZIPF_TOKENS // WIDE_WORDS
    with path.open("w") as file:
        for first in range(0, WIDE_WORDS, _NEW_WORDS_PER_LINE):
            drawn = rng.choices(range(WIDE_WORDS), cum_weights=weights, k=drawn_per_line)
            words = [*range(first, first + _NEW_WORDS_PER_LINE), *drawn]
            print(*(f"w{word}" for word in rng.sample(words, len(words))), file=file)
    return path


def repeated(text: Path, times: int) -> Path:
    """Write a file that holds a text several times over, and return its path."""
    path = text.with_suffix(f".{times}.txt")
    with path.open("wb") as file:
        for _ in range(times):
            file.write(text.read_bytes())
    return path


def recordings_in(archive: Path, dtype: str) -> Iterator[tuple[str, Any, int]]:
    """Yield the id, samples and sample rate of each recording in a tar archive."""
    import soundfile

    with tarfile.open(archive) as members:
        for member in members:
            if file := members.extractfile(member):
                samples, rate = soundfile.read(io.BytesIO(file.read()), dtype=dtype)
                yield Path(member.name).stem, samples, rate


def describe_change(change: Any) -> str:
    """Return the relative change in errors that `rescoring.compare` found, with its 95% interval."""
    low, high = change.relative_interval
    return f"{change.relative:+.1%} ({low:+.1%} to {high:+.1%})"


def _describe_cpu() -> str:
    from manystream.kernels.native import isa

    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    model_name = match[1] if match else platform.processor()
    return f"{model_name} ({isa.CPU_NAME}), {usable_cores()} cores"


def save(name: str, rows: list[dict[str, Any]], gpu: str | None = None, **extras: Any) -> None:
    """Write results/`name`.json, with numbers rounded to six digits. The rows become that table in the docs."""
    packages = ["manystream", "numba", "numpy", *(["torch", "triton"] if gpu else [])]
    record = {
        "date": datetime.date.today().isoformat(),
        "hardware": f"{gpu}; {_describe_cpu()}" if gpu else _describe_cpu(),
        "versions": {"python": platform.python_version()}
        | {package: metadata.version(package) for package in packages},
        "rows": rows,
    }
    text = json.dumps(record | extras, indent=1, ensure_ascii=False)
    rounded = json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}"))
    (RESULTS / f"{name}.json").write_text(json.dumps(rounded, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print(name, *rounded["rows"], sep="\n", flush=True)
