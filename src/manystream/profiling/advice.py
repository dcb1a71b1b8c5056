"""What a user can do about the largest costs in a summary."""

from collections import defaultdict
from collections.abc import Iterator

from manystream.profiling.summary import STARTING, Row
from manystream.runtime import trace
from manystream.runtime.devices import usable_cores

_LARGE = 0.25  # of the time
_AT_THE_PEAK = 0.6
_FOR_MEMORY_BOUND = {
    "adam": "more --streams make fewer updates for the same text",
    "descent": "fewer --memories, or a higher --min-count, leave less to move",
    "sparse": "a higher --min-count leaves fewer weights to move",
    "direct": "a smaller --direct table stays in the cache",
}
_READING = ("runtime.files", "runtime.tables", "lm.corpus", "runtime.audio")


def _on_activities(summary: Row) -> Iterator[str]:
    def share(*names: str) -> float:
        return sum(own for name, own in summary["activities"].items() if name.startswith(names)) / summary["seconds"]

    if share(trace.COMPILING) > _LARGE and summary["activities"][trace.COMPILING] > 2:
        yield (
            f"{share(trace.COMPILING):.0%} of the time compiled kernels, which happens once. Profile again. If it "
            "recurs, set NUMBA_CACHE_DIR to a folder that can be written and is kept."
        )
    elif (starting := share(trace.COMPILING, trace.IMPORTING, STARTING)) > _LARGE:
        yield (
            f"{starting:.0%} of the time went on starting. Give one command more of your data at once, or call "
            "manystream from one Python process."
        )
    if share(*_READING) > _LARGE:
        yield f"{share(*_READING):.0%} of the time read input. Keep it uncompressed, on a local disk."


def _on_kernels(summary: Row) -> Iterator[str]:
    total = sum(own["seconds"] for own in summary["kernels"])
    if total < _LARGE * summary["seconds"]:
        return
    products = [own for own in summary["kernels"] if own["of_arithmetic_peak"] > _AT_THE_PEAK]
    if (share := sum(own["seconds"] for own in products) / total) > _LARGE:
        yield (
            f"{share:.0%} of kernel time is arithmetic near this CPU's peak. Only more threads, a GPU or a smaller "
            "model will shorten it."
        )
    slow = sum(own["seconds"] for own in products if own["format"] == "fp32" and own["name"].startswith("matmul"))
    if slow > _LARGE * total and (gain := summary["peaks"]["int16"] / summary["peaks"]["fp32"]) > 1.2:
        yield f"16-bit products are {gain:.1f} times as fast here. If you set --precision fp32 to train, drop it."
    for own in summary["kernels"]:
        if own["seconds"] > _LARGE / 2 * total and own["of_memory_peak"] > _AT_THE_PEAK > own["of_arithmetic_peak"]:
            remedy = _FOR_MEMORY_BOUND.get(own["name"].partition(".")[0])
            if remedy:
                yield f"{own['name']} takes {own['seconds'] / total:.0%} of kernel time, bound by memory: {remedy}."


def _on_workers(summary: Row) -> Iterator[str]:
    jobs = defaultdict(list)
    for own in summary["workers"]:
        jobs[own["job"]].append(own)
    for job, workers in jobs.items():
        idle = sum(own["idle"] for own in workers) / len(workers)
        if idle > _LARGE / 2 * summary["seconds"] and idle > _LARGE * (workers[0]["busy"] + workers[0]["idle"]):
            yield (
                f"In {job}, a worker idles for {idle:.1f} s on average. Try fewer --threads, and see that no other "
                "program is using the cores."
            )
    is_alone = jobs and all([own["name"][-2:] for own in workers] == [" 0"] for workers in jobs.values())
    if is_alone and usable_cores() > 1 and not summary["gpu"]:
        yield f"One thread did the work, and there are {usable_cores()} cores. If you set --threads 1, drop it."


def advise(summary: Row) -> list[str]:
    advice = [*_on_activities(summary), *_on_kernels(summary), *_on_workers(summary)]
    if (gpu := summary["gpu"]) and gpu["copy_seconds"] * (1 - gpu["copies_hidden"]) > _LARGE * summary["seconds"]:
        advice.append("The GPU waits for copies. Compare with --device cpu, which needs none.")
    if summary["settings"]:
        advice.append(f"profile --tune would search {', '.join(sorted(summary['settings']))}.")
    return advice
