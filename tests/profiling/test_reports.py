import json
import os
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from support import ENVIRONMENT

from manystream.profiling import advice, running, summary, tuning
from manystream.runtime import settings, trace
from manystream.runtime.errors import OptionError

PEAKS = {"fp32": 1e11, "int16": 2e11, "memory": 1e10, "gpu copies": 1e10}
DEFAULTS = {name: setting.default for name, setting in settings.SETTINGS.items()}

PRODUCTS = """
import numpy as np
from manystream.kernels.matmul import cpu
from manystream.kernels.native.team import parallel
left, out = np.ones((96, 64), "f"), np.zeros((96, 32), "f")
right = cpu.pack(np.ones((64, 32), "f"), "int16")
cpu.multiply(left, right, out)
with parallel(2):
    cpu.multiply(left, right, out)
    cpu.multiply(left, right, out)
"""


def test_a_programs_operations_and_bytes_are_counted(monkeypatch):
    monkeypatch.setattr(os, "environ", ENVIRONMENT | os.environ)
    run = running.run([sys.executable, "-c", PRODUCTS])
    figures = summary.summarise(run, PEAKS)
    [product] = [row for row in figures["kernels"] if row["name"] == "matmul.multiply"]
    assert (product["calls"], product["format"]) == (3, "int16")
    assert 1e9 * product["gflops"] * product["seconds"] == pytest.approx(3 * 2 * 96 * 64 * 32)
    assert 1e9 * product["gigabytes"] == pytest.approx(3 * (4 * 96 * 64 + 2 * 64 * 32 + 4 * 96 * 32))
    assert [worker["name"] for worker in figures["workers"]] == ["team thread 0", "team thread 1"]
    assert sum(figures["activities"].values()) == pytest.approx(run.seconds)
    spans = [event for event in summary.chrome_trace(run)["traceEvents"] if event["name"] == "matmul.multiply"]
    assert 3 <= len(spans) <= 5  # a thread that comes late finds its parts of a call done
    assert all(0 < span["ts"] <= span["ts"] + span["dur"] < 1e6 * run.seconds for span in spans)


def test_copies_count_as_hidden_while_a_kernel_runs_on_their_gpu(tmp_path):
    def event(category, name, start, length, device=0):
        return {"cat": category, "name": name, "ts": start, "dur": length, "args": {"device": device, "bytes": 1e5}}

    events = [event("gpu_memcpy", "Memcpy HtoD", 0, 40), event("gpu_memcpy", "Memcpy DtoH", 30, 70)]
    events += [event("kernel", "a", 20, 30), event("kernel", "a", 60, 90), event("kernel", "b", 0, 100, device=1)]
    events += [event("gpu_memcpy", "Memcpy DtoD", 200, 50), event("cuda_runtime", "cudaLaunchKernel", 0, 500)]
    (tmp_path / "1.gpu").write_text(json.dumps({"traceEvents": events, "baseTimeNanoseconds": 7e9}))
    (tmp_path / "1.json").write_text('{"clock": 5}')
    found = running._read_record(tmp_path / "1.json")["gpu"]
    assert found[0]["start"] == 2
    figures = summary.gpu_summary(found, 1e10)
    assert (figures["copies_hidden"], figures["of_copy_peak"]) == pytest.approx((0.7, 0.2))
    assert [row["name"] for row in figures["kernels"]] == ["a", "b"]


def kernel(name, seconds, operations=0, moved=0):
    return {f"{name}|fp32": {"calls": 1, "seconds": seconds, "operations": operations, "bytes": moved}}


@pytest.mark.parametrize(
    ("record", "wanted"),
    [
        ({}, []),
        ({"activities": {trace.COMPILING: 6, "x": 4}}, ["60% of the time compiled"]),
        ({"activities": {trace.IMPORTING: 3, "x": 6}}, ["40% of the time went on starting"]),
        ({"activities": {"lm.text.corpus.read": 5, "x": 5}}, ["50% of the time read input"]),
        ({"kernels": kernel("matmul.multiply", 8, 7e11)}, ["near this CPU's peak", "2.0 times as fast"]),
        ({"kernels": kernel("adam.step", 8, moved=7e10)}, ["--streams"]),
        ({"kernels": kernel("adam.step", 8, moved=1e10)}, []),
        ({"workers": {"HMM|a": {"busy": 9, "idle": 0}, "HMM|b": {"busy": 1, "idle": 8}}}, ["idles for 4.0 s"]),
    ],
)
def test_advice_follows_the_figures(record, wanted):
    plain = {
        "started": 0,
        "ended": 10,
        "activities": {"x": 10},
        "kernels": {},
        "workers": {},
        "settings": {},
        "gpu": [],
    }
    sentences = advice.advise(summary.summarise(running.Run(0, 0, 10, [plain | record]), PEAKS))
    assert len(sentences) == len(wanted)
    assert all(part in line for part, line in zip(wanted, sentences, strict=True))


def test_advice_names_modules_that_exist():
    kernel_packages = [f"kernels.{name}" for name in (advice.PRODUCT_PACKAGE, *advice.MEMORY_BOUND_REMEDIES)]
    for name in (*advice.READING_MODULES, *kernel_packages):
        assert find_spec(f"manystream.{name}"), name


def tuned(seconds, budget=60):
    names, said = ["split.policy", "crf.piece-tokens", "crf.batch-kb", "products.rows"], []
    return tuning.tune(seconds, DEFAULTS, names, budget, said.append), said


def test_tuning_climbs_to_the_best_settings_a_level_at_a_time():
    def seconds(choice):
        away = abs(np.log2(choice["crf.batch-kb"] / 8192)) + abs(np.log2(choice["crf.piece-tokens"] / 256))
        return (1 + away / 10) * (0.9 if choice["split.policy"] == "proportional" else 1)

    found, said = tuned(seconds)
    assert found.changes == {"crf.batch-kb": 8192, "crf.piece-tokens": 256, "split.policy": "proportional"}
    assert (found.before, found.after) == pytest.approx((seconds(DEFAULTS), seconds(DEFAULTS | found.changes)))
    assert list(dict.fromkeys(line.split()[0] for line in said)) == list(settings.LEVELS)


def test_tuning_seldom_takes_noise_or_drift_for_a_gain():
    random, drift = np.random.default_rng(0), iter(0.99 ** np.arange(10_000))
    assert sum(bool(tuned(lambda _: random.normal(1, 0.05))[0].changes) for _ in range(200)) < 16
    assert tuned(lambda _: next(drift))[0].changes == {}


def test_tuning_keeps_to_its_time():
    found, _ = tuned(lambda _: 10.0)
    assert (found.runs, len(found.unsearched)) == (1, 4)


def test_settings_as_typed():
    assert settings.parse("Products.Rows=64,  split.policy=SEARCH") == {"products.rows": 64, "split.policy": "search"}
    for text in ("products.rows=3", "products.rows", "rows=64"):
        with pytest.raises(OptionError, match="choose one of"):
            settings.parse(text)
