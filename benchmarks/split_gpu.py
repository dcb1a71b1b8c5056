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

from common import Treebank, gpu_name, parser, save, timed
from crf_data import Conll, read_columns
from jobs import digits, readings

arguments = parser(__doc__)
arguments.add_argument("--cpu-only", action="store_true", help="only check that the script runs")
options = arguments.parse_args()
ptb, conll, work = Treebank(options.data, options.work), Conll(options.data, options.work), options.work
WAYS = {"CPU": "cpu"} | ({} if options.cpu_only else {"GPU": "cuda", "both": "auto"})
Job = Callable[[], Any]


def crf_training(device: str) -> Job:
    where = {"cpu": {"device": "cpu"}, "cuda": {"placement": "gpu"}, "auto": {"placement": "cooperative"}}[device]
    return partial(crf.train, conll.train, work / "split.crf", template=conll.template, max_iterations=10, **where)


def crf_tagging(device: str) -> Job:
    sentences = [[row[:-1] for row in rows] for rows in read_columns(conll.train)]
    return partial(crf.load(work / "split.crf", device=device).tag_many, sentences)


def hmm_training(device: str) -> Job:
    x = readings(4000, states=64).reshape(-1, 13)
    model = hmm.GaussianHMM(64, n_iter=3, tol=-np.inf, random_state=0, device=device).fit(x[:20_000])
    return partial(model.set_params(init_params="").fit, x, [100] * 4000)


def svm_prediction(device: str) -> Job:
    images, labels = digits(options.data, "train")
    if device == "cpu":
        svm.SVC(C=10, device=device).fit(images[:20_000] / 255, labels[:20_000]).save(work / "split.svm")
    return partial(svm.load(work / "split.svm", device=device).predict, images / 255)


def itemset_counting(device: str) -> Job:
    baskets = np.random.default_rng(0).integers(0, 10, (1_000_000, 100), np.uint8) < 3
    return partial(itemsets.mine, baskets, 0.02, device=device)


def sentence_scoring(device: str) -> Job:
    if device == "cpu":
        lm.train(ptb.train, work / "split.model", epochs=0.02, context="independent", device=device)
    return partial(lm.load(work / "split.model", device=device).score, ptb.train.read_text().splitlines()[:10_000])


def workload(which: workloads.Workload, device: str) -> Job:
    stack = workloads.problems(which, 64 if options.cpu_only else 384)
    pool = DevicePool(which.name, devices_for_job(device, pick_threads(None), is_small=False))
    return partial(workloads.run, which, pool, stack, np.zeros_like(stack))


def race(name: str, make: Callable[[str], Job]) -> dict[str, Any]:
    """The first run compiles, and teaches the splitter."""
    seconds = {}
    for way, device in WAYS.items():
        job = make(device)
        seconds[way] = min(timed(job)[0] for _ in range(3))
    alone = min(seconds["CPU"], seconds.get("GPU", np.inf))
    return {"job": name} | seconds | ({"both / better alone": seconds["both"] / alone} if "both" in seconds else {})


def overlap(name: str, job: Job) -> dict[str, Any]:
    from torch import profiler

    job()
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as recorded:
        job()
    with tempfile.TemporaryDirectory() as folder:
        recorded.export_chrome_trace(str(path := Path(folder, "trace.json")))
        events = running.gpu_events(json.loads(path.read_text(), strict=False), 0)
    found = summary.gpu_summary(events, peaks.known(with_gpu=True)["gpu copies"])
    return {"job": name, "GB copied": found["copied_gigabytes"], "hidden": f"{found['copies_hidden']:.0%}"}


makers: dict[str, Callable[[str], Job]] = {
    own.__name__.replace("_", " "): own
    for own in (crf_training, crf_tagging, hmm_training, svm_prediction, itemset_counting, sentence_scoring)
}
makers |= {own.name: partial(workload, own) for own in workloads.WORKLOADS}
with threadpool_limits(1):
    rows = [race(*own) for own in makers.items()]
if options.cpu_only:
    print(*rows, sep="\n")
else:
    save("split_gpu", rows, gpu_name())
    streamed = ["svm prediction", *(own.name for own in workloads.WORKLOADS)]
    save("split_overlap", [overlap(name, makers[name]("cuda")) for name in streamed], gpu_name())
