import numpy as np
import pytest
import torch
from devices import make_device

from manystream.kernels.pool import DevicePool, Stages


def doubling(pool, x, fits=np.inf):
    lengths = []

    def load(member, pieces):
        return x[pieces.start : pieces.stop]

    def compute(member, pieces, rows):
        if len(pieces) > fits:
            raise torch.OutOfMemoryError
        return 2 * rows

    def finish(member, pieces, rows):
        lengths.append(len(pieces))
        return rows.copy()

    parts = pool.run([1] * len(x), [100] * len(x), Stages(load, compute, finish))
    return np.concatenate(parts), lengths


@pytest.mark.parametrize("kinds", [["cpu"], ["gpu"], ["gpu", "cpu"], ["gpu", "gpu", "cpu"]])
def test_results_come_back_in_order(kinds, equal_workers):
    x = np.arange(300.0).reshape(100, 3)
    out, lengths = doubling(DevicePool("test", list(map(make_device, kinds))), x)
    assert (out == 2 * x).all()
    assert (max(lengths) > 1) == ("gpu" in kinds)


def test_a_segment_that_does_not_fit_is_halved_until_it_does():
    x, pool = np.arange(300.0).reshape(100, 3), DevicePool("test", [make_device("gpu")])
    out, lengths = doubling(pool, x, fits=7)
    assert (out == 2 * x).all()
    assert sum(lengths) == 100
    assert 3 <= max(lengths) <= 7
    with pytest.raises(torch.OutOfMemoryError):
        doubling(pool, x, fits=0)
