"""On a GPU: each user of the splitter and the four workloads on the CPU, the GPU and both; and how well copies hide."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from manystream import crf, hmm, itemsets, lm, svm
from manystream.kernels.devices import devices_for_job
from manystream.kernels.pool import DevicePool
from manystream.profiling import peaks, running, summary, workloads
from manystream.runtime.devices import pick_threads
from manystream.runtime.options import DeviceName

from common import Treebank, gpu_name, parser, save, timed
from crf_data import Conll, read_columns
from jobs import digits, readings

arguments = parser(__doc__)
arguments.add_argument("--cpu-only", action="store_true", help="only check that the script runs")
options = arguments.parse_args()
work = options.work
ptb = Treebank(options.data, work)
conll = Conll(options.data, work)
DEVICES: dict[str, DeviceName] = {"CPU": "cpu"} if options.cpu_only else {"CPU": "cpu", "GPU": "cuda", "both": "auto"}
CRF_PLACEMENTS: dict[DeviceName, dict[str, Any]] = {
    "cpu": {"device": "cpu"},
    "cuda": {"placement": "gpu"},
    "auto": {"placement": "cooperative"},
}
Job = Callable[[], Any]
JobMaker = Callable[[DeviceName], Job]  # does what is not timed. The CPU comes first, and trains any model


def crf_training(device: DeviceName) -> Job:
    placement = CRF_PLACEMENTS[device]
    return partial(crf.train, conll.train, work / "split.crf", template=conll.template, max_iterations=10, **placement)


def crf_tagging(device: DeviceName) -> Job:
    sentences = [[row[:-1] for row in sentence] for sentence in read_columns(conll.train)]
    return partial(crf.load(work / "split.crf", device=device).tag_many, sentences)


def hmm_training(device: DeviceName) -> Job:
    x = readings(4000, states=64).reshape(-1, 13)
    model = hmm.GaussianHMM(64, n_iter=3, tol=-np.inf, random_state=0, device=device).fit(x[:20_000])
    return partial(model.set_params(init_params="").fit, x, [100] * 4000)


def svm_prediction(device: DeviceName) -> Job:
    images, labels = digits(options.data, "train")
    if device == "cpu":
        svm.SVC(C=10, device=device).fit(images[:20_000] / 255, labels[:20_000]).save(work / "split.svm")
    return partial(svm.load(work / "split.svm", device=device).predict, images / 255)


def itemset_counting(device: DeviceName) -> Job:
    baskets = np.random.default_rng(0).integers(0, 10, (1_000_000, 100), np.uint8) < 3
    return partial(itemsets.mine, baskets, 0.02, device=device)


def sentence_scoring(device: DeviceName) -> Job:
    if device == "cpu":
        lm.train(ptb.train, work / "split.model", epochs=0.02, context="independent", device=device)
    return partial(lm.load(work / "split.model", device=device).score, ptb.train.read_text().splitlines()[:10_000])


def workload_job(workload: workloads.Workload, device: DeviceName) -> Job:
    stack = workloads.problems(workload, 64 if options.cpu_only else 384)
    pool = DevicePool(workload.name, devices_for_job(device, pick_threads(None), is_small=False))
    return partial(workloads.run, workload, pool, stack, np.zeros_like(stack))


def race(name: str, make: JobMaker) -> dict[str, Any]:
    """Return the best of three times on each device. The first run compiles, and teaches the splitter."""
    seconds = {}
    for column, device in DEVICES.items():
        job = make(device)
        seconds[column] = min(timed(job)[0] for _ in range(3))
    if "both" in seconds:
        seconds["both / better alone"] = seconds["both"] / min(seconds["CPU"], seconds["GPU"])
    return {"job": name, **seconds}


def overlap(name: str, job: Job) -> dict[str, Any]:
    """Return how much a job copies to and from the GPU, and the share of that time which computing hides."""
    from torch import profiler

    job()
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as recorded:
        job()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        recorded.export_chrome_trace(str(path))
        events = running.gpu_events(json.loads(path.read_text(), strict=False), 0)
    figures = summary.gpu_summary(events, peaks.known(with_gpu=True)["gpu copies"])
    return {"job": name, "GB copied": figures["copied_gigabytes"], "hidden": f"{figures['copies_hidden']:.0%}"}


makers: dict[str, JobMaker] = {
    "crf training": crf_training,
    "crf tagging": crf_tagging,
    "hmm training": hmm_training,
    "svm prediction": svm_prediction,
    "itemset counting": itemset_counting,
    "sentence scoring": sentence_scoring,
}
makers |= {workload.name: partial(workload_job, workload) for workload in workloads.WORKLOADS}
with threadpool_limits(1):
    rows = [race(name, make) for name, make in makers.items()]
if options.cpu_only:
    print(*rows, sep="\n")
else:
    save("split_gpu", rows, gpu_name())
    streamed = ["svm prediction", *(workload.name for workload in workloads.WORKLOADS)]
    save("split_overlap", [overlap(name, makers[name]("cuda")) for name in streamed], gpu_name())
