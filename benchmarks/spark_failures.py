"""Kill an executor, a worker in the middle of a checkpoint, and the driver. Compare with an unbroken run."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from common import SPARK_MASTER, Treebank, manystream, parser, save

INTERVAL = 2  # seconds between checkpoints
EXECUTOR = "an executor"
SAVING_WORKER = "a worker, while it saves"
DRIVER = "the driver"

options = parser(__doc__).parse_args()
ptb = Treebank(options.data, options.work)
model = options.work / "spark.model"
local = options.work / "local"
flags = f"--preset fast --epochs 3 --spark {SPARK_MASTER} --checkpoint-every {INTERVAL} --local-folder {local}"


def descendants(pid: int) -> Iterator[tuple[int, str]]:
    """Yield the id and command line of every process under this one."""
    for thread in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, thread.read_text().split()):
                yield child, Path(f"/proc/{child}/cmdline").read_text()
                yield from descendants(child)


def saved_steps() -> set[int]:
    return {int(path.name.split("-")[1]) for path in local.glob("*/step-*")}


def is_saving(pid: int) -> bool:
    with suppress(OSError):
        return any(os.readlink(link).endswith(".partial") for link in Path(f"/proc/{pid}/fd").iterdir())
    return False


def start(extra_flags: str = "") -> subprocess.Popen[str]:
    command = list(map(str, ptb.command(model, f"{flags} {extra_flags}")))
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_checkpoints(process: subprocess.Popen[str], count: int) -> dict[int, float]:
    """Return the time at which each of the first checkpoints appears, by its step."""
    saved_at: dict[int, float] = {}
    while len(saved_at) < count:
        assert process.poll() is None, f"training ended before checkpoint {count}"
        saved_at |= {step: time.monotonic() for step in saved_steps() - saved_at.keys()}
        time.sleep(0.005)
    return saved_at


def wait_for_victim(victim: str, process: subprocess.Popen[str], family: dict[int, str]) -> int:
    """Wait for the moment to kill, and return the victim's process id. `family` has the driver's descendants."""
    if victim == SAVING_WORKER:
        workers = [pid for pid, line in family.items() if "pyspark.daemon" in line and not any(descendants(pid))]
        while not (writers := [pid for pid in workers if is_saving(pid)]):
            assert process.poll() is None, "training ended before a worker was seen saving"
            time.sleep(0.0005)
        return writers[0]
    time.sleep(0.7 * INTERVAL)
    if victim == DRIVER:
        return process.pid
    return next(pid for pid, line in family.items() if "ExecutorBackend" in line)


def finish(process: subprocess.Popen[str], victim: str, started: float) -> tuple[dict[str, Any], str, str]:
    """Wait for training to end. Return the columns that every row has, the standard output and the log."""
    output, log = process.communicate()
    assert process.returncode == 0, log
    seconds = time.monotonic() - started
    return {"killed": victim, "seconds": seconds, "test perplexity": f"{ptb.test_perplexity(model):.2f}"}, output, log


def unbroken_run() -> dict[str, Any]:
    shutil.rmtree(local, ignore_errors=True)
    process = start()
    row, output, _ = finish(process, "nothing", time.monotonic())
    result = json.loads(output)
    tokens = manystream("info", model, "--json").json["tokens"]
    learning_seconds = result["epochs"] * tokens / result["words_per_second"]
    return row | {"standing still to save": f"{result['checkpoint_seconds'] / learning_seconds:.1%}"}


def broken_run(victim: str) -> dict[str, Any]:
    """Kill a process after the third checkpoint, and measure how much work is done again."""
    shutil.rmtree(local, ignore_errors=True)
    process = start()
    started = time.monotonic()
    saved_at = wait_for_checkpoints(process, 3)
    family = dict(descendants(process.pid))
    os.kill(wait_for_victim(victim, process, family), signal.SIGKILL)
    killed_at = time.monotonic()
    saved_at |= dict.fromkeys(saved_steps() - saved_at.keys(), killed_at)
    if victim == DRIVER:
        process.wait()
        while any(Path(f"/proc/{pid}/fd/0").exists() for pid in family):  # all must end by themselves
            time.sleep(0.1)
        process = start("--resume")
    row, _, log = finish(process, victim, started)
    first, second = sorted(saved_at.values())[:2]
    resumed_step = int(re.findall(r"resuming at .* step (\d+)", log)[0])
    # Workers may outlive the driver a little, and save once more.
    repeated = 0.0 if resumed_step > max(saved_at) else killed_at - saved_at[resumed_step]
    return row | {"seconds between checkpoints": second - first, "seconds repeated": repeated}


save("spark_failures", [unbroken_run(), *map(broken_run, (EXECUTOR, SAVING_WORKER, DRIVER))])
