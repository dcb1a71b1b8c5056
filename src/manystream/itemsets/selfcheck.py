"""Mine with a device's kernel and with the reference's, and compare."""

from collections.abc import Iterator

import numpy as np

from manystream.itemsets.baskets import from_one_hot
from manystream.itemsets.search import Search
from manystream.kernels.comparison import Comparison
from manystream.kernels.devices import Device, ReferenceDevice, open_device


def compare(device: Device) -> Iterator[Comparison]:
    table = np.random.default_rng(0).random((20_000, 6)) < [0.02, 0.03, 0.3, 0.5, 0.7, 0.9]
    found, expected = (
        np.concatenate(
            [level.counts for level in Search([own], 3, 6, 100).run(from_one_hot(table).rows, table.sum(axis=0))]
        )
        for own in (device, ReferenceDevice())
    )
    yield Comparison("itemsets", "bits", float(not np.array_equal(found, expected)), 0)


def check_device(name: str, threads: int) -> Iterator[Comparison]:
    return compare(open_device(name, threads))
