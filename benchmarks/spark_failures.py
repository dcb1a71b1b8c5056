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

options = parser(__doc__).parse_args()
ptb, model, local = Treebank(options.data, options.work), options.work / "spark.model", options.work / "local"
flags = f"--preset fast --epochs 3 --spark {SPARK_MASTER} --checkpoint-every {INTERVAL} --local-folder {local}"


def descendants(pid: int) -> Iterator[tuple[int, str]]:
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


def start(more: str = "") -> subprocess.Popen[str]:
    command = list(map(str, ptb.command(model, f"{flags} {more}")))
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def trial(victim: str) -> dict[str, Any]:
    shutil.rmtree(local, ignore_errors=True)
    process, started, seen = start(), time.monotonic(), {}
    while victim and len(seen) < 3:
        assert process.poll() is None, "training ended before its third checkpoint"
        seen |= {step: time.monotonic() for step in saved_steps() - seen.keys()}
        time.sleep(0.005)
    family = dict(descendants(process.pid))
    if victim == "a worker, while it saves":
        workers = [pid for pid, line in family.items() if "pyspark.daemon" in line and not any(descendants(pid))]
        while not (writers := [pid for pid in workers if is_saving(pid)]):
            assert process.poll() is None, "training ended before a worker was seen saving"
            time.sleep(0.0005)
        os.kill(writers[0], signal.SIGKILL)
    elif victim:
        time.sleep(0.7 * INTERVAL)
        executor = next(pid for pid, line in family.items() if "ExecutorBackend" in line)
        os.kill(process.pid if victim == "the driver" else executor, signal.SIGKILL)
    killed = time.monotonic()
    seen |= dict.fromkeys(saved_steps() - seen.keys(), killed)
    if victim == "the driver":
        process.wait()
        while any(Path(f"/proc/{pid}/fd/0").exists() for pid in family):  # all must end by themselves
            time.sleep(0.1)
        process = start("--resume")
    output, log = process.communicate()
    assert process.returncode == 0, log
    result, row = json.loads(output), {"killed": victim or "nothing", "seconds": time.monotonic() - started}
    row["test perplexity"] = f"{ptb.test_perplexity(model):.2f}"
    if victim:
        first, second = sorted(seen.values())[:2]
        resumed = int(re.search(r"resuming at .* step (\d+)", log)[1])
        repeated = 0.0 if resumed > max(seen) else killed - seen[resumed]  # workers may outlive the driver a little
        return row | {"seconds between checkpoints": second - first, "seconds repeated": repeated}
    learning = result["epochs"] * manystream("info", model, "--json").json["tokens"] / result["words_per_second"]
    return row | {"standing still to save": f"{result['checkpoint_seconds'] / learning:.1%}"}


save("spark_failures", [trial(victim) for victim in ("", "an executor", "a worker, while it saves", "the driver")])
