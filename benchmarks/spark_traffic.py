"""With 500,000 words: what each saving on traffic does, beside a plain Spark loop, and a cost model from that.

Run spark_training.py first: the model is checked against its figures.
"""

import json
import os
import time
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from manystream.cluster import merging
from manystream.cluster.job import Job
from manystream.cluster.learner import Division, SharedLearner, WholeText
from manystream.cluster.part import Part
from manystream.cluster.part_weights import PartWeights
from manystream.cluster.session import open_session
from manystream.kernels.devices import open_device
from manystream.lm.rnn.classes import class_bounds, class_count
from manystream.lm.rnn.config import ModelConfig
from manystream.lm.rnn.learner import Learner, Recipe
from manystream.lm.rnn.weights import DeviceWeights, initial_weights
from manystream.lm.text.corpus import Corpus
from manystream.lm.text.streams import Streams
from manystream.lm.text.vocabulary import Vocabulary
from manystream.runtime.progress import Progress

from common import RESULTS, SPARK_MASTER, WIDE_WORDS, parser, save

STEPS, STREAMS, BPTT, TOKENS = 20, 32, 16, 2_000_000  # a round's steps, and each worker's streams and text
CONFIG = ModelConfig("lstm", "tanh", 128, 1, "class", True, "word", "carry")
LATENCY = 50e-6  # seconds for each hop of a ring: assumed, not measured
WAYS = {  # enough change for a row to be sent, whether arrays are sent apart, and the format
    "every row, an array a message": (-1, True, "fp32"),
    "every row, one message": (-1, False, "fp32"),
    "rows that changed at all": (0, False, "fp32"),
    "rows that moved enough (the default)": (merging._ENOUGH, False, "fp32"),
    "the same, `--wire bf16`": (merging._ENOUGH, False, "bf16"),
}


def made_up(worker: int) -> tuple[Vocabulary, Corpus]:
    """Zipf's law."""
    chances = 1 / np.arange(1, WIDE_WORDS + 1)
    counts, ids = chances / chances.sum() * 20 * TOKENS, np.random.default_rng(worker).random(TOKENS)
    words, bounds = (
        ["</s>", "<unk>", *map(str, range(WIDE_WORDS - 2))],
        class_bounds(counts, class_count(WIDE_WORDS, {})),
    )
    return Vocabulary(words, counts, bounds), Corpus(
        [np.searchsorted(np.cumsum(chances)[:-1], ids * chances.sum())], "text"
    )


def take_round(learner: Learner, corpus: Corpus, number: int) -> None:
    windows = Streams(corpus, STREAMS, BPTT).windows(number * STEPS, STEPS)
    learner.learn(windows, 1000 + number * STEPS, 0, np.ones(STEPS))


def recipe(workers: int) -> Recipe:
    return Recipe(workers * STREAMS, BPTT, 1, 1, 20, 0, 0.5, 0, 0)


def rounds(enough: float, apart: bool, wire: str, count: int, member: Any, _: Any) -> tuple[float, float, float]:
    """Seconds, bytes and seconds of waiting in each."""
    (vocabulary, corpus), merging._ENOUGH = made_up(member.rank), enough
    part, division = Part(CONFIG, vocabulary, 0, 1), Division(member.size, 1, STEPS, 0.5, wire)
    weights = PartWeights(open_device("cpu", 1, None), part, part.first_weights(0))
    learner = SharedLearner(
        member, division, weights, recipe(member.size), WholeText(20 * TOKENS, vocabulary.counts), {}
    )
    if apart:
        group, reduce = learner._merger._copies, learner._merger._copies.start_reducing
        sizes = [array.size for name, array in weights.arrays.items() if name.startswith("layers")]
        sizes += [len(table.arrays[0]) * width for table in learner._merger._tables for width in table.widths]

        def one_by_one(message: Any, *operation: Any) -> Any:
            waits = [reduce(piece, *operation) for piece in ([message] if operation else message.split(sizes))]
            return lambda: [wait() for wait in waits]

        group.start_reducing = one_by_one
    figures = []
    for number in range(count + 1):
        take_round(learner, corpus, number)
        figures.append([time.perf_counter(), member.traffic.bytes, member.traffic.waiting_seconds])
    return tuple(np.median(np.diff(figures, axis=0), axis=0).tolist())


def plain_round(weights: Any, number: int, worker: int) -> dict[str, np.ndarray]:
    vocabulary, corpus = made_up(worker)
    own = DeviceWeights(open_device("cpu", 1, None), CONFIG, vocabulary, weights.value)
    take_round(Learner(own, recipe(1), corpus), corpus, number)
    return own.export()


def plain_loop(context: Any) -> dict[str, Any]:
    """The driver broadcasts the weights, collects each worker's new ones, and takes their mean."""
    weights, times = initial_weights(CONFIG, made_up(0)[0], 0), []
    for number in range(3):
        started, sent = time.perf_counter(), context.broadcast(weights)
        learnt = context.parallelize(range(2), 2).map(partial(plain_round, sent, number)).collect()
        weights = {name: (learnt[0][name] + learnt[1][name]) / 2 for name in weights}
        sent.destroy()
        times.append(time.perf_counter() - started)
    started, size = time.perf_counter(), sum(array.nbytes for array in weights.values())
    made_up(0)  # a real loop would have its text cached, so this is not counted
    seconds = min(times) - (time.perf_counter() - started)
    return {"exchange": "broadcast and collect", "MB a round": size / 1e6, "seconds a round": seconds}


def message_bytes(most: int) -> list[float]:
    """For 1 to `most` workers. The rows that one learner moves in n rounds stand for those that n move in one."""
    vocabulary, corpus = made_up(0)
    weights = DeviceWeights(open_device("cpu", 1, None), CONFIG, vocabulary, initial_weights(CONFIG, vocabulary, 0))
    learner, moved, sizes = Learner(weights, recipe(1), corpus), np.zeros(WIDE_WORDS, bool), []
    sums = [learner._squares[name] for name in ("embedding", "output.weights", "output.bias")]
    for number in range(most):
        before = [own.copy() for own in sums]
        take_round(learner, corpus, number)
        for own, earlier in zip(sums, before, strict=True):
            moved |= (own > earlier * (1 + merging._ENOUGH))[:WIDE_WORDS]
        rows = moved.sum() + vocabulary.class_count
        sizes.append(float(WIDE_WORDS + weights.flat.nbytes + 4 * rows * (CONFIG.hidden + 6)))
    return sizes


parser(__doc__).parse_args()
os.environ["PYSPARK_SUBMIT_ARGS"] = (
    "--driver-memory 4g --executor-memory 2g --conf spark.driver.maxResultSize=0 pyspark-shell"
)
with open_session(SPARK_MASTER, 1, 120) as spark:
    one, two = (Job(spark, {"workers": workers}, Progress(False)) for workers in (1, 2))
    compute = one.run(None, partial(rounds, 0, False, "fp32", 12))[0][0]
    found = {name: two.run(None, partial(rounds, *way, 12 if way[0] > 0 else 4))[0] for name, way in WAYS.items()}
    rows = [plain_loop(spark.sparkContext)]
for name, (seconds, sent, waited) in found.items():
    rows.append({"exchange": name, "MB a round": sent / 1e6, "seconds a round": seconds, "of which waiting": waited})
save("spark_traffic", [*rows, {"exchange": "none: one worker alone", "seconds a round": compute}])

# round = compute + handling · bytes + what the network needs beyond the eighth of a round that hides each message
fitted = np.array([figures[:2] for name, figures in found.items() if "bf16" not in name])
handling = float(
    np.sum((fitted[:, 0] - compute) * fitted[:, 1] / fitted[:, 0] ** 2) / np.sum((fitted[:, 1] / fitted[:, 0]) ** 2)
)
measured = json.loads((RESULTS / "spark_workers.json").read_text())["rows"]
checks = [("500,000 words (in the fit)", compute, *fitted[-1].tolist())]
for alone, pair in pairwise(measured):
    if alone["workers"] == "one":
        tokens = 929_589 * int(alone["recipe"].split()[-2]) / pair["rounds"]
        checks.append(
            (alone["recipe"], tokens / 2 / alone["words/s"], tokens / pair["words/s"], 1e6 * pair["MB a round"])
        )
rows = [{"run": n, "predicted speed-up": 2 * c / (c + handling * b), "measured": 2 * c / s} for n, c, s, b in checks]
save("spark_model_check", rows, seconds_a_byte=handling)

sizes, rows = message_bytes(64), []
for workers in (2, 4, 8, 16, 32, 64):
    size, row = sizes[workers - 1], {"workers": workers, "MB in a merge": sizes[workers - 1] / 1e6}
    for gigabits in (10, 100):
        hops = 2 * (workers - 1) * LATENCY
        network = max(0, hops + 2 * (workers - 1) / workers * size * 8 / gigabits / 1e9 - compute / 8)
        row[f"{gigabits} Gbit/s"] = (
            workers * compute / (compute + handling * size + network + max(0, hops - compute / 8))
        )
    rows.append(row)
save("spark_projection", rows)
