"""A run's records, added up on three levels and set against the machine's peaks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from manystream.profiling.peaks import Peaks
from manystream.profiling.running import Run

STARTING = "starting and ending"
Row = dict[str, Any]
Span = tuple[float, float]


def _totals(run: Run, part: str) -> Iterator[tuple[list[str], Counter[str]]]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for record in run.records:
        for key, own in record[part].items():
            totals[key].update(own)
    return ((key.split("|"), own) for key, own in totals.items())


def _kernel(name: str, form: str, own: Counter[str], peaks: Peaks) -> Row:
    operations, moved = (own[amount] / max(own["seconds"], 1e-9) for amount in ("operations", "bytes"))
    return {
        "name": name, "format": form, "calls": own["calls"], "seconds": own["seconds"],
        "gflops": operations / 1e9, "of_arithmetic_peak": operations / peaks[form],
        "gigabytes": own["bytes"] / 1e9, "gigabytes_per_second": moved / 1e9, "of_memory_peak": moved / peaks["memory"],
    }  # fmt: skip


def covered(spans: Iterable[Span]) -> float:
    """The time during which at least one lasts."""
    total, reach = 0.0, -float("inf")
    for start, end in sorted(spans):
        total, reach = total + max(0.0, end - max(start, reach)), max(reach, end)
    return total


def gpu_summary(events: list[Row], peak: float) -> Row:
    """A copy is hidden while a kernel runs on the same GPU."""
    copies, hidden, seconds = [own for own in events if own["is_copy"] and "DtoD" not in own["name"]], 0.0, 0.0
    kernels, by_name = [own for own in events if not own["is_copy"]], defaultdict[str, float](float)
    for device in {own["device"] for own in events}:
        moving, working = ([(e["start"], e["end"]) for e in own if e["device"] == device] for own in (copies, kernels))
        seconds += covered(moving)
        hidden += covered(moving) + covered(working) - covered(moving + working)
    for own in kernels:
        by_name[own["name"]] += own["end"] - own["start"]
    moved = sum(own["bytes"] for own in copies)
    return {
        "kernels": [{"name": name, "seconds": by_name[name]} for name in sorted(by_name, key=lambda n: -by_name[n])],
        "copied_gigabytes": moved / 1e9, "copy_seconds": seconds,
        "of_copy_peak": moved / seconds / peak if seconds else 0.0,
        "copies_hidden": hidden / seconds if seconds else 1.0,
    }  # fmt: skip


def summarise(run: Run, peaks: Peaks) -> Row:
    """The activities are those of the process that lived longest."""
    main = max(run.records, key=lambda own: own["ended"] - own["started"])
    activities = main["activities"] | {STARTING: max(0.0, run.seconds - sum(main["activities"].values()))}
    kernels = [_kernel(name, form, own, peaks) for (name, form), own in _totals(run, "kernels")]
    events = [event for record in run.records for event in record["gpu"]]
    return {
        "seconds": run.seconds,
        "activities": dict(sorted(activities.items(), key=lambda item: -item[1])),
        "kernels": sorted(kernels, key=lambda own: -own["seconds"]),
        "workers": [{"job": job, "name": name, **own} for (job, name), own in _totals(run, "workers")],
        "gpu": gpu_summary(events, peaks["gpu copies"]) if events else None,
        "settings": {name: value for record in run.records for name, value in record["settings"].items()},
        "peaks": peaks,
    }


def chrome_trace(run: Run) -> Row:
    """In the Trace Event format: complete events, in microseconds, and a name for each track."""
    events, tracks = [], dict[tuple[int, str], int]()
    for record in run.records:
        on_gpu = [(f"GPU {e['device']} stream {e['stream']}", e["name"], e["start"], e["end"]) for e in record["gpu"]]
        for track, name, start, end in [*record["spans"], *on_gpu]:
            place = {"pid": record["pid"], "tid": tracks.setdefault((record["pid"], track), len(tracks) + 1)}
            times = {"ts": round(1e6 * (start - run.started), 1), "dur": round(1e6 * (end - start), 1)}
            events.append({"name": name, "ph": "X"} | place | times)
    names = [
        {"name": "thread_name", "ph": "M", "pid": pid, "tid": tid, "args": {"name": track}}
        for (pid, track), tid in tracks.items()
    ]
    return {"traceEvents": names + events}
