"""The machine's peaks, the four workloads, the window layouts, and how near each headline job comes to the peaks."""

import os
import subprocess
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from manystream.profiling import multigrid, peaks, running, summary, workloads
from manystream.runtime import trace

from common import MANYSTREAM, manystream, parser, save, timed
from jobs import commands

NOT_WORK = (trace.IMPORTING, trace.COMPILING, trace.PROFILING, summary.STARTING)


def layouts() -> list[dict[str, Any]]:
    """Time a multigrid V-cycle, with its grids stored plainly and in phases."""
    cycle = partial(multigrid.v_cycle, workloads.problems(workloads.WORKLOADS[-1], 1))
    rounds = [[timed(partial(cycle, is_plain=is_plain))[0] for is_plain in (True, False)] for _ in range(200)]
    plain, phased = 1000 * np.median(rounds, axis=0)
    return [{"work": "V-cycle, 513 × 513", "plain ms": plain, "in phases ms": phased, "speed-up": plain / phased}]


def shares(name: str, command: list[str]) -> dict[str, Any]:
    """Profile a command against the machine's peaks, which are the higher of those just before and just after it."""
    peaks_before = peaks.measure_thread()
    run = running.run([*MANYSTREAM, *command, "--threads", "1"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert not run.status, name
    best_peaks = {peak: max(rate, peaks_before[peak]) for peak, rate in peaks.measure_thread().items()}
    figures = summary.summarise(run, best_peaks)
    seconds = run.seconds - sum(figures["activities"].get(activity, 0) for activity in NOT_WORK)
    kernels = figures["kernels"]

    def mean(figure: str, of: list[summary.Row] = kernels) -> float:
        """Return the mean over all the time of work, in which time outside these kernels counts as 0."""
        return sum(kernel[figure] * kernel["seconds"] for kernel in of) / seconds

    gflops = mean("gflops", [kernel for kernel in kernels if kernel["format"] != "integer"])

    return {
        "job": name,
        "seconds": seconds,
        "in kernels": f"{sum(kernel['seconds'] for kernel in kernels) / seconds:.0%}",
        "GFLOP/s": gflops,
        "of the fp32 rate": f"{1e9 * gflops / best_peaks['fp32']:.0%}",
        "of its formats' rates": f"{mean('of_arithmetic_peak'):.0%}",
        "of the bandwidth": f"{mean('of_memory_peak'):.0%}",
        "largest kernel": f"`{kernels[0]['name']}`",
    }


def calibrate() -> None:
    """Save the peaks and the workloads' rates that `doctor --calibrate` measures."""
    one_thread, two_threads = (
        manystream("doctor", "--calibrate", "--device", "cpu", "--threads", threads, "--json").json
        for threads in (1, 2)
    )
    rates = {f"{name} {peaks.unit_of(name)}": rate / 1e9 for name, rate in one_thread["peaks"].items()}
    save("machine_peaks", [rates])
    rows = [
        {"workload": on_one["workload"], "GFLOP/s, 1 thread": on_one["gflops"], "2 threads": on_two["gflops"]}
        for on_one, on_two in zip(one_thread["workloads"], two_threads["workloads"], strict=True)
    ]
    save("machine_workloads", rows)


def main() -> None:
    options = parser(__doc__).parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    calibrate()
    with threadpool_limits(1):
        save("machine_windows", layouts())
    jobs = commands(options.data, options.work, epochs=1)
    save("machine_shares", [shares(name, command) for name, command in jobs.items()])


if __name__ == "__main__":
    main()
