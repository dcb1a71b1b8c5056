"""`profile`, and the figures of `doctor --calibrate`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

from manystream.cli.shared import Json, Quiet, file_option, report
from manystream.runtime import machine, settings
from manystream.runtime.errors import InputError, OptionError
from manystream.runtime.outputs import check_outputs, write_lines
from manystream.runtime.progress import Progress

_SHOWN, _LEAST_SHARE = 12, 0.005
_NOTHING = "the command ran no part of manystream that can be {}; give one that trains or applies a model"


def _table(title: str, columns: Mapping[str, str], rows: Iterable[Sequence[Any]]) -> None:
    """`columns` gives each heading a format. A zero is left blank."""
    lines = [[title, *columns]]
    for name, *values in rows:
        lines.append([f"  {name}", *(format(v, f) if v else "" for v, f in zip(values, columns.values(), strict=True))])
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for name, *cells in lines if len(lines) > 1 else []:
        print(name.ljust(first), *map(str.rjust, cells, widths), sep="  ", file=sys.stderr)
    print(end="\n" * (len(lines) > 1), file=sys.stderr)


def _show(summary: dict[str, Any]) -> None:
    seconds, peaks, gpu = summary["seconds"], summary["peaks"], summary["gpu"]
    least = _LEAST_SHARE * sum(own["seconds"] for own in summary["kernels"])
    kernels = [own for own in summary["kernels"] if own["seconds"] > least][:_SHOWN]
    doing = [(name, own, own / seconds) for name, own in summary["activities"].items() if own > _LEAST_SHARE * seconds]
    print(file=sys.stderr)
    _table(f"main thread, {seconds:.2f} s in all", {"seconds": ".2f", "share": ".0%"}, doing[:_SHOWN])
    _table(
        f"memory, peak {peaks['memory'] / 1e9:.0f} GB/s a thread",
        {"GB": ",.2f", "GB/s": ",.1f", "of peak": ".0%"},
        ((own["name"], own["gigabytes"], own["gigabytes_per_second"], own["of_memory_peak"]) for own in kernels),
    )
    _table(
        "kernels",
        {"calls": ",", "seconds": ".2f", "format": "", "GFLOP/s": ",.1f", "of peak": ".0%"},
        (
            (k["name"], k["calls"], k["seconds"], k["gflops"] and k["format"], k["gflops"], k["of_arithmetic_peak"])
            for k in kernels
        ),
    )
    if gpu:
        _table("GPU kernels", {"seconds": ".3f"}, ((k["name"][:70], k["seconds"]) for k in gpu["kernels"][:_SHOWN]))
        copies = [
            "copies",
            *(gpu[own] for own in ("copied_gigabytes", "copy_seconds", "of_copy_peak", "copies_hidden")),
        ]
        _table("GPU memory", {"GB": ",.2f", "seconds": ".3f", "of peak": ".0%", "hidden": ".0%"}, [copies])
    workers = ((f"{own['job']}: {own['name']}", own["busy"], own["idle"]) for own in summary["workers"])
    _table("partition", {"busy": ".2f", "idle": ".2f"}, workers)
    print(*["advice", *summary["advice"]] * bool(summary["advice"]), sep="\n  ", file=sys.stderr)


def _profile(command: list[str], trace: str | None, as_json: bool, progress: Progress) -> None:
    from manystream.profiling import advice, peaks, running, summary

    run = running.run(command, stdout=sys.stderr if as_json else None)
    if run.status not in (0, 130):  # a long run may be cut short with Ctrl-C
        raise typer.Exit(run.status)
    if not run.records:
        raise InputError(_NOTHING.format("profiled"))
    with progress.explaining_delay("measuring this machine's peaks, once"):
        figures = summary.summarise(run, peaks.known(any(own["gpu"] for own in run.records)))
    figures["advice"] = advice.advise(figures)
    report(figures, True) if as_json else _show(figures)
    if trace:
        write_lines(trace, [json.dumps(summary.chrome_trace(run))])
    raise typer.Exit(run.status)


def _tune(command: list[str], minutes: float, as_json: bool, progress: Progress) -> None:
    from manystream.profiling import running, tuning

    def run(choice: Mapping[str, Any]) -> running.Run:
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            done = running.run(command, choice, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)
            if done.status:
                errors.seek(0)
                cause = ["", *errors.read().strip().splitlines()][-1].removeprefix("error: ")
                raise InputError(f"the command failed ({cause}); --tune needs one that can be run again and again")
        return done

    if "-" in command:
        raise OptionError("--tune runs the command many times, so it cannot use standard input; give it files")
    machine.check_home()
    start = settings.in_force()
    if not (names := {name for record in run(start).records for name in record["settings"]}):
        raise InputError(_NOTHING.format("tuned"))
    found = tuning.tune(lambda choice: run(choice).seconds, start, names, 60 * minutes, progress.say)
    machine.remember("settings", found.changes)
    if found.unsearched:
        progress.say(f"no time for {', '.join(found.unsearched)}: give more --minutes, or a shorter command")
    figures = {"seconds_before": found.before, "seconds_after": found.after, "runs": found.runs}
    if as_json:
        report(figures | {"stored": found.changes, "unsearched": found.unsearched}, True)
    else:
        stored = " ".join(f"{name}={value}" for name, value in found.changes.items())
        report(figures | {"stored": f"{stored} in {machine.place_of('settings')}" if stored else "nothing"}, False)


def profile(
    context: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(help="A command of manystream, or a program that uses it.", metavar="-- COMMAND"),
    ] = None,
    trace: Annotated[str | None, file_option("Write a timeline, for chrome://tracing or Perfetto.")] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Rerun it to find faster settings, and store them.")] = False,
    minutes: Annotated[float, typer.Option(help="How long --tune may take.", min=0, metavar="X")] = 10,
    forget: Annotated[bool, typer.Option("--forget", help="Drop the stored settings first.")] = False,
    quiet: Quiet = False,
    as_json: Json = False,
) -> None:
    """Show where a command's time goes, or tune it for this machine."""
    from manystream.profiling.running import resolved

    if tune and trace:
        raise OptionError("--tune records no timeline; drop it or --trace")
    if forget:
        machine.remember("settings", dict.fromkeys(machine.recalled("settings")))
        if not command:
            return
    group: Any = context.find_root().command
    words = resolved(command or [], list(group.commands))
    check_outputs([trace], command or [])
    with Progress(not quiet) as progress:
        _tune(words, minutes, as_json, progress) if tune else _profile(words, trace, as_json, progress)


def calibration(device: str, threads: int) -> dict[str, Any]:
    from manystream.kernels.devices import devices_for_job
    from manystream.profiling import peaks, workloads

    devices = devices_for_job(device, threads, is_small=False)
    crews = {" + ".join(one.worker().name for one in own): own for own in [*([one] for one in devices), devices]}
    rows = [
        {"workload": workload.name, "workers": name} | workloads.measure(workload, pool)
        for workload in workloads.WORKLOADS
        for name, pool in crews.items()
    ]
    return {"peaks": peaks.measured(devices[0].kind == "gpu"), "workloads": rows}


def show_calibration(figures: dict[str, Any]) -> None:
    rates = {
        f"{name}{'' if name.startswith('gpu') else ', one thread'}": f"{rate / 1e9:,.1f} "
        + ("GFLOP/s" if name[-1].isdigit() else "GB/s")
        for name, rate in figures["peaks"].items()
    }
    rates |= {f"{own['workload']}, {own['workers']}": f"{own['gflops']:,.1f} GFLOP/s" for own in figures["workloads"]}
    print()
    report(rates, False)
