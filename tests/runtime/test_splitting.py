"""Workers here only claim to take time: a made-up clock for each thread keeps every test exact and quick."""

import itertools
import json
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manystream.runtime import machine
from manystream.runtime.splitting import Curve, Splitter, Worker, batch, estimates, policies, splitter

GUESS = Curve(0, 1e-3)


@pytest.fixture(autouse=True)
def _new_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("MANYSTREAM_HOME", str(tmp_path))
    monkeypatch.setattr(estimates, "_estimates", {})


class Simulation:
    """Of the threads that are between calls, only the one whose clock is earliest may go on."""

    def __init__(self, monkeypatch, curves, **options):
        self.curves = curves
        self._turn = threading.Condition()
        self._thread = threading.local()
        self.splitter = Splitter("test", [Worker(str(n), f"kind {n}", GUESS) for n in range(len(curves))], **options)
        self.now = 0.0
        self._clocks = {}
        run_worker = batch.Batch._run_worker
        finish = batch.Batch.finish

        def run_in_turn(running_batch, worker):
            self._thread.worker = worker
            self._wait()
            run_worker(running_batch, worker)
            with self._turn:
                self.now = max(self.now, self._clocks.pop(worker))
                del self._thread.worker
                self._turn.notify_all()

        def finishing(running_batch):
            self._clocks = dict.fromkeys(running_batch._remaining, self.now)
            return finish(running_batch)

        clock = SimpleNamespace(perf_counter=lambda: self._clocks.get(getattr(self._thread, "worker", None), self.now))
        for module in (batch, splitter):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(batch.Batch, "_run_worker", run_in_turn)
        monkeypatch.setattr(batch.Batch, "finish", finishing)

    def _wait(self, seconds=0):
        with self._turn:
            self._clocks[self._thread.worker] += seconds
            self._turn.notify_all()
            assert self._turn.wait_for(lambda: min(self._clocks, key=self._clocks.get) == self._thread.worker, 20)

    def work(self, worker, pieces):
        self.done[worker] += len(pieces)
        self._wait(self.curves[worker].seconds(len(pieces)))

    def run(self, count=1000, batches=1, settle=None):
        """Run batches of `count` pieces, and return the seconds of the last."""
        for _ in range(batches):
            started, self.done = self.now, [0] * len(self.curves)
            if settle:
                self.splitter.run_settled([1] * count, settle, self.work)
            else:
                self.splitter.run([1] * count, self.work)
        return self.now - started


def best_by_sweep(curves, count=1000):
    return min(
        max(curve.seconds(n) if n else 0 for curve, n in zip(curves, (k, count - k), strict=True))
        for k in range(count + 1)
    )


@pytest.mark.parametrize("policy", policies.POLICIES)
@pytest.mark.parametrize("slower", [2, 10])
def test_each_policy_finds_the_best_split_and_follows_a_worker_that_slows(monkeypatch, policy, slower):
    world = Simulation(monkeypatch, [Curve(0, 1e-3), Curve(0, slower * 1e-3)], policy=policy, takes_over=False)
    assert world.run(batches=15) < 1.03 * best_by_sweep(world.curves)
    world.curves[0] = Curve(0, 2e-3)
    assert world.run(batches=20) < 1.03 * best_by_sweep(world.curves)


@pytest.mark.parametrize("slower", [2, 10])
def test_taking_over_makes_up_for_a_surprise_within_the_batch(monkeypatch, slower):
    world = Simulation(monkeypatch, [Curve(0, 1e-3), Curve(0, slower * 1e-3)])
    assert world.run() < 1.05 * best_by_sweep(world.curves)
    world.run(batches=3)
    world.curves[0] = Curve(0, 2e-3)
    assert world.run() < 1.05 * best_by_sweep(world.curves)


def test_the_curve_allows_for_fixed_costs_and_proportion_does_not(monkeypatch):
    curves, times = [Curve(0, 1e-3), Curve(0.2, 1e-4)], {}
    for policy in ("curve", "proportional"):
        with monkeypatch.context() as patch:
            patch.setattr(estimates, "_estimates", {})
            world = Simulation(patch, curves, policy=policy, takes_over=False)
            for count in (4000, 16_000, 8000, 32_000):
                world.run(count)
            times[policy] = world.run(400)
    assert times["curve"] < 1.02 * best_by_sweep(curves, 400) < 0.95 * times["proportional"]


def test_a_worker_that_would_not_help_is_left_out_and_tried_again_later(monkeypatch):
    world = Simulation(monkeypatch, [Curve(0, 1e-3), Curve(0, 0.1)])
    world.run(batches=5)
    assert world.done == [1000, 0]
    world.curves[1] = Curve(0, 1e-3)
    assert world.run(batches=60) < 0.55


def test_settled_workers_move_only_when_it_pays(monkeypatch):
    world, moves = Simulation(monkeypatch, [Curve(0, 1e-3), Curve(0, 3e-3)]), []

    def settle(shares):
        moves.append(shares)
        world.now += 2

    world.run(batches=2, settle=settle)
    assert len(moves) == 1
    assert world.run(batches=20, settle=settle) < 1.03 * best_by_sweep(world.curves)
    assert len(moves) == 2


def test_speeds_are_remembered_for_the_next_process(monkeypatch):
    with monkeypatch.context() as patch:
        Simulation(patch, curves := [Curve(0, 1e-3), Curve(0, 1e-2)], takes_over=False).run(batches=4)
    estimates.save()
    estimates._estimates.clear()
    assert Simulation(monkeypatch, curves, takes_over=False).run() < 1.03 * best_by_sweep(curves)


@pytest.mark.parametrize("text", ["", "[1", "[]", *(json.dumps({"job on a": bad}) for bad in ([0.0, 0.0, 0.0], "x"))])
def test_a_damaged_memory_is_ignored(text):
    machine.check_home()
    machine.path_of("speeds").write_text(text)
    assert estimates.estimate_for("job", Worker("a", "a", GUESS)).curve == GUESS


def test_a_home_that_cannot_be_written_stops_nothing(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MANYSTREAM_HOME", str(tmp_path / "file"))
    Simulation(monkeypatch, [GUESS, GUESS]).run()
    estimates.save()
    assert machine.load("speeds") == {}


def real_splitter(rates, policy=None):
    name = object()  # so that no example learns from another
    return Splitter(repr(name) + str(rates), [Worker(str(n), str(n), Curve(0, r)) for n, r in enumerate(rates)], policy)


@given(
    st.lists(st.integers(0, 10**6), max_size=60),
    st.lists(st.floats(1e-9, 1), min_size=1, max_size=5),
    st.sampled_from(list(policies.POLICIES)),
)
def test_every_piece_is_done_once_and_comes_back_in_order(sizes, rates, policy):
    subject = real_splitter(rates, policy)
    for _ in range(3):
        assert list(itertools.chain(*subject.run(sizes, lambda _, pieces: pieces))) == list(range(len(sizes)))


@given(st.sets(st.integers(0, 39), min_size=1), st.lists(st.floats(1e-3, 1), min_size=1, max_size=4))
def test_the_first_bad_piece_is_reported_whatever_the_split(bad, rates):
    def work(_, pieces):
        if found := bad & set(pieces):
            raise KeyError(min(found))

    threads = threading.active_count()
    with pytest.raises(KeyError) as raised:
        real_splitter(rates).run([1] * 40, work)
    assert raised.value.args == (min(bad),)
    assert threading.active_count() <= threads


def test_a_curve_is_found_from_noisy_times():
    random = np.random.default_rng(0)
    points = [(size, (0.01 + 2e-6 * size) * random.normal(1, 0.02)) for size in np.tile([1e3, 1e4, 1e5], 4)]
    assert estimates.fit_curve(points, 0) == pytest.approx((0.01, 2e-6), rel=0.05)


def test_noise_is_seldom_taken_for_a_fixed_cost():
    random, sizes = np.random.default_rng(0), np.tile([100, 130, 170], 3)
    curves = [estimates.fit_curve([(size, size * random.lognormal(0, 0.2)) for size in sizes], 0) for _ in range(200)]
    assert np.mean([curve.fixed > 5 for curve in curves]) < 0.1
