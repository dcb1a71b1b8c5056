"""The command `manystream doctor`, which describes this machine, and checks or times the kernels on it."""

import os
import platform
import sys
import time
from importlib import import_module
from typing import Annotated, Any

import typer

from manystream import __version__
from manystream.cli.shared import Device, Json, Threads, report
from manystream.runtime import settings
from manystream.runtime.devices import pick_device, pick_threads, why_no_gpu
from manystream.runtime.errors import DeviceError, OptionError
from manystream.runtime.progress import Progress
from manystream.runtime.wording import counted

_CHECKED_FAMILIES = ("lm", "crf", "dbn", "hmm", "svm", "itemsets", "vad")  # each has a module `selfcheck`


def doctor(
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Measure the machine's speed, in place of checking the kernels.")
    ] = False,
    compile_all: Annotated[
        bool, typer.Option("--compile", help="Compile every CPU kernel into the cache, as for a container's image.")
    ] = False,
    device: Device = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Describe this machine, and check that the kernels give correct results on it."""
    threads = pick_threads(threads)
    if compile_all:
        if calibrate:
            raise OptionError("--compile cannot go with --calibrate; run one after the other")
        _compile(threads, as_json)
        return
    picked_device = pick_device(device)
    facts = _machine_facts(threads)
    if calibrate:
        _calibrate(facts, device, threads, as_json)
    elif device == "auto" and picked_device == "cuda":
        _check_kernels(facts, ["cpu", "cuda"], threads, as_json)
    else:
        _check_kernels(facts, [picked_device], threads, as_json)


def _installed_version(package: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _describe_cpu(threads: int) -> str:
    from manystream.kernels.native import isa

    if isa.AVX512:
        vectors = "AVX-512"
    elif isa.AVX2:
        vectors = "AVX2"
    else:
        vectors = "portable vectors"
    thread_count = counted(threads, "thread")
    return f"{isa.CPU_NAME}, {vectors}, {thread_count}, {isa.fastest_precision()} products"


def _describe_gpu() -> str:
    reason = why_no_gpu()
    if reason:
        return f"none ({reason})"
    return sys.modules["torch"].cuda.get_device_name()  # `why_no_gpu` has imported it


def _machine_facts(threads: int) -> dict[str, Any]:
    facts = {"manystream": __version__, "python": platform.python_version()}
    for package in ("numpy", "numba", "torch", "triton"):
        facts[package] = _installed_version(package)
    facts["cpu"] = _describe_cpu(threads)
    facts["gpu"] = _describe_gpu()
    facts["tuned"] = " ".join(f"{name}={value}" for name, value in settings.stored().items()) or "nothing"
    return facts


def _check_kernels(facts: dict[str, Any], devices: list[str], threads: int, as_json: bool) -> None:
    """Compare each family's kernels with their plain reference versions, and print the facts and the outcome."""
    families = [import_module(f"manystream.{name}.selfcheck") for name in _CHECKED_FAMILIES]
    checks = []
    with Progress(True) as progress, progress.explaining_delay("compiling kernels for this machine"):
        for device in devices:
            for family in families:
                checks += [(device, check) for check in family.check_device(device, threads)]
    have_passed = all(check.passed for _, check in checks)
    if as_json:
        rows = [{"device": device, "passed": check.passed, **check._asdict()} for device, check in checks]
        report({**facts, "checks": rows, "passed": have_passed}, as_json)
    else:
        report(facts, as_json)
        print()
        for device, check in checks:
            verdict = "ok" if check.passed else "FAILED"
            print(f"{verdict:6} {device:4} {check.precision:5} error {check.error:.0e}  {check.model}")
    if not have_passed:
        raise DeviceError("some kernels disagree with the reference; train with a --device and --precision that passed")


def _compile(threads: int, as_json: bool) -> None:
    from manystream.kernels.catalogue import fill_cache

    started = time.monotonic()
    with Progress(True) as progress:
        kernel_count, folders = fill_cache(threads, progress)
    cache = os.pathsep.join(map(str, folders))
    seconds = time.monotonic() - started
    report({"cpu": _describe_cpu(threads), "kernels": kernel_count, "cache": cache, "seconds": seconds}, as_json)


def _calibrate(facts: dict[str, Any], device: str, threads: int, as_json: bool) -> None:
    """Measure the peak rates and the standard workloads, and print them after the facts."""
    with Progress(True) as progress, progress.explaining_delay("measuring this machine"):
        from manystream.kernels.devices import devices_for_job
        from manystream.profiling import integer_workloads, peaks, workloads

        devices = devices_for_job(device, threads, is_small=False)
        workload_rows = workloads.measure_all(devices)
        integer_rows = integer_workloads.measure_all(devices)
        peak_rates = peaks.measure_and_store(with_gpu=devices[0].kind == "gpu")
    if as_json:
        report(facts | {"peaks": peak_rates, "workloads": workload_rows, "integer_workloads": integer_rows}, as_json)
        return
    rates = {}
    for name, rate in peak_rates.items():
        label = name if name.startswith("gpu") else f"{name}, one thread"
        rates[label] = f"{rate / 1e9:,.1f} {peaks.unit_of(name)}"
    for row in workload_rows:
        rates[f"{row['workload']}, {row['workers']}"] = f"{row['gflops']:,.1f} GFLOP/s"
    for row in integer_rows:
        rates[f"{row['workload']}, {row['workers']}"] = f"{row['rate']:,.1f} {row['unit']}"
    report(facts, as_json)
    print()
    report(rates, as_json)
