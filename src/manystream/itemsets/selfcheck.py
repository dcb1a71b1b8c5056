"""Check a device's counting kernel against the reference device, by mining the same baskets on both."""

from collections.abc import Iterator

import numpy as np

from manystream.itemsets.baskets import from_one_hot
from manystream.itemsets.search import Search
from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device

_ITEM_FREQUENCIES = [0.02, 0.03, 0.3, 0.5, 0.7, 0.9]  # two rare items and four common ones
_BASKETS = 20_000


def _itemset_counts(device: Device, table: np.ndarray) -> np.ndarray:
    search = Search([device], min_count=3, max_length=len(_ITEM_FREQUENCIES), limit=100)
    levels = search.run(from_one_hot(table).rows, table.sum(axis=0))
    return np.concatenate([level.counts for level in levels])


def compare(device: Device) -> Iterator[Comparison]:
    """Yield an error of 0 if all the counts agree, and 1 otherwise."""
    table = np.random.default_rng(0).random((_BASKETS, len(_ITEM_FREQUENCIES))) < _ITEM_FREQUENCIES
    agrees = np.array_equal(_itemset_counts(device, table), _itemset_counts(ReferenceDevice(), table))
    yield Comparison("itemsets", "bits", 0.0 if agrees else 1.0, 0)


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    """Open the named device and `compare` it, for `manystream doctor`."""
    return compare(open_device(name, threads))
