"""How arguments reach a CPU kernel, directly and through a recorded call."""

import _thread
import threading
from typing import NamedTuple

import numpy as np
import pytest

from manystream.kernels import Floats, Ints
from manystream.kernels.devices import CpuDevice
from manystream.kernels.native.compiler import inlined
from manystream.kernels.native.graph import MAX_ARGUMENTS
from manystream.kernels.native.launch import Kernel
from manystream.kernels.native.memory import Scratch
from manystream.kernels.native.vector import address_of, part_range


class Terms(NamedTuple):
    first: Floats
    second: Floats
    optional: Floats


class Job(NamedTuple):
    size: int
    terms: Terms
    order: Ints
    buffer: Floats
    out: Floats


@inlined
def _sum_at(terms, index):
    extra = terms.optional[index] if address_of(terms.optional) else 0
    return terms.first[index] + 10 * terms.second[index] + extra


@Kernel
def _combine(part: int, parts: int, factor: int, job: Job, offset: int) -> None:
    first, last = part_range(job.size, part, parts)
    for index in range(first, last):
        job.buffer[0] = _sum_at(job.terms, job.order[index])
        job.out[index] = factor * job.buffer[0] + offset


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("has_optional", [False, True])
def test_a_kernel_takes_nested_records(is_recorded, has_optional):
    random = np.random.default_rng(0)
    first, second, third = random.integers(100, size=(3, 50)).astype(np.float32)
    order = random.permutation(50).astype(np.int32)
    job = Job(50, Terms(first, second, third if has_optional else None), order, Scratch(1), np.zeros(50, np.float32))
    if is_recorded:
        replay = CpuDevice(2).record(lambda: _combine(3, job, -7))
        assert not job.out.any()
        replay()
    else:
        _combine(3, job, -7)
    np.testing.assert_array_equal(job.out, 3 * (first + 10 * second + has_optional * third)[order] - 7)


def test_wrong_arguments_are_named_when_the_call_is_recorded():
    floats = np.zeros(4, np.float32)
    job = Job(4, Terms(floats, floats, None), np.zeros(4, np.int32), floats, floats)
    for arguments, message in [
        ((0.5, job, 0), "_combine: factor takes an integer"),
        ((1, job._replace(order=floats), 0), "job.order takes a contiguous int32 array"),
        ((1, job._replace(terms=(floats,) * 3), 0), "job.terms takes a Terms record"),
        ((1, job), "takes 3 arguments, and was given 2"),
    ]:
        with pytest.raises(TypeError, match=message):
            CpuDevice().record(lambda arguments=arguments: _combine(*arguments))


def test_a_float_parameter_is_refused():
    @Kernel
    def scale(part: int, parts: int, values: Floats, factor: float) -> None:
        values[0] *= factor

    with pytest.raises(TypeError, match=r"scale: factor is a float.*float_array"):
        CpuDevice().record(lambda: scale(np.ones(1, np.float32), 0.5))


Many = NamedTuple("Many", [(f"field_{index}", int) for index in range(MAX_ARGUMENTS - 1)])


@Kernel
def _last_of_many(part: int, parts: int, out: Ints, many: Many) -> None:
    out[0] = many[-1]


def test_a_recorded_call_holds_a_stated_number_of_arguments():
    @Kernel
    def one_more(part: int, parts: int, out: Ints, many: Many, extra: int) -> None:
        out[0] = extra

    out = np.zeros(1, np.int32)
    many = Many(*range(100, 100 + MAX_ARGUMENTS - 1))
    CpuDevice().record(lambda: _last_of_many(out, many))()
    assert out[0] == many[-1]
    with pytest.raises(TypeError, match=f"takes {MAX_ARGUMENTS + 1} arguments.*at most {MAX_ARGUMENTS}"):
        CpuDevice().record(lambda: one_more(out, many, 1))


@Kernel
def _add_neighbours(part: int, parts: int, source: Ints, target: Ints, size: int) -> None:
    first, last = part_range(size, part, parts)
    for index in range(first, last):
        target[index] = (target[index] + source[index] + source[(index + size // 2) % size]) % 1009


@pytest.mark.parametrize("helpers", ["prompt", "late", "after the end", "refused"])
def test_a_team_gives_one_threads_result_whenever_its_helpers_get_a_core(helpers, monkeypatch):
    def outcome(threads):
        a, b = np.arange(200, dtype=np.int32).reshape(2, 100)

        def step():
            _add_neighbours(a, b, 100)
            _add_neighbours.configured(pieces=100)(b, a, 100)

        replay = CpuDevice(threads).record(step)
        replay(2000)
        for helper in held_back:
            helper()
        replay(3)
        return [a.tolist(), b.tolist()]

    def start(function, arguments):
        if helpers == "refused":
            raise RuntimeError("can't start new thread")
        if helpers == "late":
            real_start(lambda: (threading.Event().wait(arguments[0] / 1000), function(*arguments)), ())
        else:
            held_back.append(lambda: function(*arguments))

    held_back = []
    real_start = _thread.start_new_thread
    expected = outcome(1)
    if helpers != "prompt":
        monkeypatch.setattr(_thread, "start_new_thread", start)
    assert outcome(5) == expected


@pytest.mark.parametrize("size", [1, 16, 37])
def test_recorded_copies_reach_the_last_element(size):
    device = CpuDevice(2)
    source = np.arange(1, size + 1, dtype=np.float32)
    target = np.full(size + 1, -1, np.float32)
    device.record(lambda: (device.copy(source, target[:size]), device.clear(source)))()
    assert target.tolist() == [*range(1, size + 1), -1]
    assert not source.any()
