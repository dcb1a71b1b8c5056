"""The machine's peaks, the four workloads, the window layouts, and how near each headline job comes to the peaks."""

import os
import subprocess
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from manystream.kernels.spectra import Spectra
from manystream.profiling import multigrid, peaks, running, summary, workloads
from manystream.runtime import trace

from common import MANYSTREAM, manystream, parser, save, timed
from jobs import commands

NOT_WORK = (trace.IMPORTING, trace.COMPILING, trace.PROFILING, summary.STARTING)


def layouts() -> list[dict[str, Any]]:
    taper, grids = np.hanning(512), workloads.problems(workloads.WORKLOADS[-1], 1)
    audio = np.random.default_rng(0).standard_normal(8 * 16_000, np.float32)
    jobs = {
        "V-cycle, 513 × 513": partial(multigrid.v_cycle, grids),
        "spectra of 8 s": partial(Spectra(taper).power, audio),
    }
    rows = []
    for name, job in jobs.items():
        plain, ours = np.median([[timed(partial(job, way))[0] for way in (True, False)] for _ in range(200)], axis=0)
        rows.append({"work": name, "plain ms": 1000 * plain, "in phases ms": 1000 * ours, "speed-up": plain / ours})
    return rows


def shares(name: str, command: list[str]) -> dict[str, Any]:
    """The peaks are the higher of those just before and just after."""
    before = peaks.measure_thread()
    run = running.run([*MANYSTREAM, *command, "--threads", "1"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert not run.status, name
    best = {form: max(rate, before[form]) for form, rate in peaks.measure_thread().items()}
    figures = summary.summarise(run, best)
    seconds, kernels = run.seconds - sum(figures["activities"].get(own, 0) for own in NOT_WORK), figures["kernels"]

    def mean(figure: str) -> float:
        return sum(own[figure] * own["seconds"] for own in kernels) / seconds

    return {
        "job": name, "seconds": seconds, "in kernels": f"{sum(own['seconds'] for own in kernels) / seconds:.0%}",
        "GFLOP/s": mean("gflops"), "of the fp32 rate": f"{1e9 * mean('gflops') / best['fp32']:.0%}",
        "of its formats' rates": f"{mean('of_arithmetic_peak'):.0%}",
        "of the bandwidth": f"{mean('of_memory_peak'):.0%}",
        "largest kernel": f"`{kernels[0]['name']}`",
    }  # fmt: skip


options = parser(__doc__).parse_args()
os.environ["OPENBLAS_NUM_THREADS"] = "1"
one, two = (manystream("doctor", "--calibrate", "--device", "cpu", "--threads", n, "--json").json for n in (1, 2))
save(
    "machine_peaks",
    [{f"{name} {'GB' if name == 'memory' else 'GFLOP'}/s": rate / 1e9 for name, rate in one["peaks"].items()}],
)
save(
    "machine_workloads",
    [
        {"workload": a["workload"], "GFLOP/s, 1 thread": a["gflops"], "2 threads": b["gflops"]}
        for a, b in zip(one["workloads"], two["workloads"], strict=True)
    ],
)
with threadpool_limits(1):
    save("machine_windows", layouts())
save("machine_shares", [shares(*job) for job in commands(options.data, options.work, 1).items()])
