"""Itemsets against mlxtend and PyFIM, on one thread, from data in memory. Or a GPU's counting against the CPU's."""

import gc
import lzma
import statistics
import sys
from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np

from manystream import itemsets
from manystream.kernels.bitsets import Candidates, empty_bitmaps
from manystream.kernels.devices import Device, open_device
from manystream.kernels.sparse import starts_of

from common import Treebank, gpu_name, gpu_parser, save, timed

options = gpu_parser(__doc__).parse_args()
CASES = {  # the file, and the least count
    "chess": (options.data / "itemsets/chess.dat.xz", 1918),
    "mushroom": (options.data / "itemsets/mushroom.dat.xz", 813),
    "Penn Treebank": (Treebank(options.data, options.work).train, 200),
}


def median(work: Callable[[], Any], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        gc.collect()
        times.append(timed(work)[0])
    return statistics.median(times)


def counting(device: Device, baskets: int = 10**7, items: int = 256) -> float:
    """Seconds for all pairs of items."""
    bitmaps, offsets = empty_bitmaps(np.full(items, baskets)), starts_of(np.arange(items)[::-1])
    bitmaps.words[:] = np.random.default_rng(0).integers(2**63, size=len(bitmaps.words))
    candidates = Candidates(np.arange(items, dtype=np.int32)[:, None], offsets, int(bitmaps.starts[1]))
    arguments = device.put((bitmaps, candidates, np.zeros(offsets[-1], np.int32)))
    return median(lambda: (device.bitsets.count(*arguments), device.get(arguments[2])), 5)


if options.gpu:
    cpu, gpu = (counting(open_device(name, 1)) for name in ("cpu", "cuda"))
    row = {"CPU ms": 1000 * cpu, "GPU ms": 1000 * gpu, "speed-up": cpu / gpu}
    save("itemsets_gpu", [row], gpu_name())
    sys.exit()

import fim  # noqa: E402
import pandas as pd  # noqa: E402
from mlxtend import frequent_patterns  # noqa: E402
from mlxtend.preprocessing import TransactionEncoder  # noqa: E402

with_mlxtend, with_fim = [], []
for name, (path, least) in CASES.items():
    text = (lzma.decompress if path.suffix == ".xz" else bytes)(path.read_bytes()).decode()
    baskets, encoder = [line.split() for line in text.splitlines()], TransactionEncoder()
    frame = pd.DataFrame(encoder.fit_transform(baskets), columns=encoder.columns_)
    arguments, ours = (frame, (least - 0.5) / len(frame), True), partial(itemsets.mine, threads=1, device="cpu")
    seconds, theirs = timed(partial(frequent_patterns.fpgrowth, *arguments[:2], use_colnames=True))
    found = {frozenset(own): count for own, count in ours(baskets, least)}
    is_same = found == dict(zip(theirs.itemsets, (theirs.support * len(frame)).round(), strict=True))
    row = {"data": f"{name}, {least:,} of {len(baskets):,}", "itemsets": len(found)}
    del found, theirs
    peers = {
        "`fpgrowth`": seconds,
        "`apriori`": median(partial(frequent_patterns.apriori, *arguments, low_memory=True), 1),
    }
    own = {"`mine`": partial(ours, frame, least), "our `apriori`": partial(itemsets.apriori, *arguments, n_jobs=1)}
    own = {way: median(work, 5) for way, work in own.items()}
    figures = {f"{way} ms": 1000 * value for way, value in (peers | own).items()}
    figures |= {f"{way} speed-up": min(peers.values()) / value for way, value in own.items()}
    with_mlxtend.append(row | figures | {"same": "yes" if is_same else "NO"})
    peers = {
        way: median(partial(getattr(fim, way), baskets, supp=-least), 5) for way in ("apriori", "eclat", "fpgrowth")
    }
    own = {"`mine`": partial(ours, baskets, least), "`list(mine)`": lambda: list(ours(baskets, least))}  # noqa: B023
    times = {f"`{way}`": value for way, value in peers.items()} | {way: median(work, 5) for way, work in own.items()}
    with_fim.append(row | {f"{way} ms": 1000 * value for way, value in times.items()})
versions = {package: metadata.version(package) for package in ("mlxtend", "pyfim")}
save("itemsets_mlxtend", with_mlxtend, peers=versions)
save("itemsets_pyfim", with_fim, peers=versions)
