"""A CRF on Spark. Worker 0 runs the optimiser; it sends out the weights, and all add up their shards' gradients.

Every worker reads the whole file, so that all number its attributes alike, and then keeps only its own sequences.
"""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from manystream.cluster import options as cluster_options
from manystream.cluster import storage
from manystream.cluster.group import Group
from manystream.cluster.job import Job, plain_errors
from manystream.cluster.member import Member
from manystream.cluster.tiers import Piece, Places, Tiers
from manystream.cluster.worker_timer import WorkerTimer
from manystream.crf import training
from manystream.crf.layout import Layout
from manystream.crf.model import load
from manystream.crf.options import DECLARED
from manystream.crf.placement import batch_problem, choose_plan, memories_for
from manystream.crf.recipe import recipe_for
from manystream.crf.run import CHECKPOINT_SECONDS, OUT_OF_MEMORY_REMEDY, Run, Step, checksum_of
from manystream.kernels.devices import CpuDevice
from manystream.optim.base import Problem
from manystream.runtime.checkpoints import resuming
from manystream.runtime.devices import watching_memory
from manystream.runtime.errors import OptionError, OutputError
from manystream.runtime.families import CRF
from manystream.runtime.files import FilePath
from manystream.runtime.progress import Progress
from manystream.runtime.signals import Interrupted


def _add_up(group: Group, problem: Problem) -> float:
    group.start_broadcast(torch.as_tensor(problem.x))()
    if group.rank:
        problem.gradient[:] = 0  # worker 0's starts from the penalty's
    loss = problem.add_gradient()
    group.start_adding([problem.gradient])()
    return sum(group.share(loss))


def _leading(group: Group, problem: Problem) -> Problem:
    def add_gradient() -> float:
        group.share(True)
        return _add_up(group, problem)

    return problem._replace(add_gradient=add_gradient)


class _Leader(Run):
    identity: int
    tiers: Tiers
    timer: WorkerTimer

    def _identity(self) -> int:
        return self.identity

    def save(self, path: Path) -> None:
        self.tiers.save(Piece(len(self.history), 0, 1), self.checkpoint(), durable=self.timer.is_stopping)


def _shard(layout: Layout, member: Member) -> Layout:
    sequences = layout.sequences
    if sequences.size < member.size:
        raise OptionError(f"{sequences.size} sequences are too few for {member.size} workers; lower --workers")
    by_length = np.argsort(np.diff(sequences.starts), kind="stable")
    return layout._replace(sequences=sequences.take(np.sort(by_length[member.rank :: member.size])))


def _work(files: dict[str, Any], given: dict[str, Any], places: Places, member: Member, _: Iterator[Any]) -> Any:
    tiers, group, threads = Tiers(places, member, None, uploads=True), member.everyone, member.threads
    with tempfile.TemporaryDirectory() as scratch, watching_memory(OUT_OF_MEMORY_REMEDY):
        here: dict[str, Any] = {
            name: storage.fetched(value, scratch) if isinstance(value, str) else value for name, value in files.items()
        }
        given = given | ({"init": here.pop("init")} if "init" in here else {})
        here["valid"] = None if member.rank else here["valid"]
        layout, recipe, valid = training.set_up(given, threads, member.progress, **here)
        identity, recipe = checksum_of(layout, recipe), replace(recipe, memories=memories_for(layout, recipe))
        where = choose_plan(given, layout, recipe, threads)
        training.announce(member.progress, layout, recipe, where, threads, valid)
        layout, earlier, history = _shard(layout, member), tiers.newest(), []
        if member.rank:
            problem = batch_problem(layout, recipe, where, CpuDevice(threads))
            while group.share(None)[0]:
                _add_up(group, problem)
        else:
            run = _Leader(layout, recipe, where._replace(shared=partial(_leading, group)), threads, valid)
            scores: dict[int, dict[str, float]] = {}
            run.identity = identity
            run.tiers = tiers
            run.timer = WorkerTimer(tiers.folder, given.get("checkpoint_every"), CHECKPOINT_SECONDS)
            if earlier:
                with resuming(places.durable.uri):
                    run.resume(earlier[0])
                member.progress.say(f"resuming at iteration {len(run.history)}")

            def tell(step: Step) -> None:
                training.tell(member.progress, step, scores)
                if member.is_told_to_stop():
                    run.timer.request_stop()

            try:
                places.publish(run.finish(tell, run.timer).as_file(), "model")
                history = training.history_of(run, scores)
            except Interrupted:
                history = None  # type: ignore[assignment]
            tiers.wait()
            group.share(False)
    if group.share(history is not None)[0]:
        tiers.clear()
    return history


def train_crf(
    spark: Any, data: FilePath, path: FilePath, *, template: FilePath | Sequence[str] | None = None,
    weights: FilePath | None = None, valid: FilePath | None = None, verbose: bool = False, **options: Any,
) -> training.TrainingResult:  # fmt: skip
    """As `crf.train`, on a SparkSession, with L-BFGS or RPROP. Every executor must reach the files' URIs."""
    started, path = time.monotonic(), storage.absolute(path)
    ours, given = cluster_options.split_options(options, cluster_options.JOB_DECLARED, DECLARED)
    if recipe_for(given, False, "all").is_online or given.get("max_iterations") == 0:
        raise OptionError("--spark needs some iterations of lbfgs, owlqn or rprop; choose one, or leave --spark out")
    named = {"data": data, "template": template, "weights": weights, "valid": valid}
    named |= {"init": given["init"]} if "init" in given else {}
    files = {name: storage.absolute(v) if isinstance(v, str | os.PathLike) else v for name, v in named.items()}
    for value in files.values():
        if value == path:
            raise OutputError(f"{path}: this command already uses that file; choose another name")
        if isinstance(value, str):
            storage.check_exists(value)
    with Progress(verbose) as progress, tempfile.TemporaryDirectory() as scratch, plain_errors():
        places, earlier = Places.open(path, CRF, ours, given.get("resume"), progress)
        job = Job(spark, ours, progress)
        places.begin({}, afresh=not earlier)
        history = job.run(None, partial(_work, files, given, places))[0]
        storage.publish(finished := storage.fetched(places.durable / "model", scratch), path)
        model = load(finished)
        places.durable.remove()
    return training.result_of(model, time.monotonic() - started, history)
