"""On Spark: each worker's memory with 500,000 words, and the driver's as the text grows."""

import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from common import MANYSTREAM, SPARK_MASTER, Process, Treebank, parser, repeated, run, save, wide_text


def training_command(text: Path, work: Path, flags: str) -> list[Any]:
    model = work / "spark.model"
    return [*MANYSTREAM, "lm", "train", text, "-o", model, "--spark", SPARK_MASTER, "--json", *flags.split()]


def worker_memory(text: Path, work: Path, parts: int) -> dict[str, Any]:
    """Return a worker's memory when the model is divided into this many parts."""
    report = run(*training_command(text, work, f"--hidden 512 --epochs 0.01 --workers {parts} --parts {parts}")).json
    return {
        "parts": parts,
        "weights and optimiser MB": report["model_bytes"] / 1e6,
        "process's peak MB": report["peak_bytes"] / 1e6,
        "valid perplexity": report["valid_perplexity"],
    }


def watch_driver(pid: int, peaks: dict[str, float], finished: threading.Event) -> None:
    """Keep in `peaks` the peak memory of the driver, which is this Python process and the JVM that it starts."""

    def update(column: str, process: int) -> None:
        status = Path(f"/proc/{process}/status").read_text()
        megabytes = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
        peaks[column] = max(megabytes, peaks.get(column, 0))

    while not finished.wait(0.2):
        with suppress(OSError, IndexError):  # a process may have just ended
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            update("driver's Python MB", pid)
            for child in children:
                update("driver's JVM MB", int(child))


def driver_memory(text: Path, work: Path, times: int) -> dict[str, Any]:
    """Return the driver's memory for an epoch of a text that is repeated this many times."""
    process = Process(*training_command(repeated(text, times), work, "--preset fast --hidden 128 --epochs 1"))
    peaks: dict[str, float] = {}
    finished = threading.Event()
    threading.Thread(target=watch_driver, args=(process.popen.pid, peaks, finished), daemon=True).start()
    done = process.finish()
    finished.set()
    return {"text": f"{times}x", "seconds": done.seconds, "words/s": done.json["words_per_second"]} | peaks


def main() -> None:
    options = parser(__doc__).parse_args()
    ptb = Treebank(options.data, options.work)
    wide = wide_text(options.work)
    save("spark_memory", [worker_memory(wide, options.work, parts) for parts in (1, 2)])
    save("spark_text", [driver_memory(ptb.train, options.work, times) for times in (1, 3, 10)])


if __name__ == "__main__":
    main()
