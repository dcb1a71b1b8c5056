"""Synchronous data-parallel training of a CRF on Spark.

Worker 0, the leader, runs the optimiser. For each gradient it broadcasts the weights, and all workers add up the
gradients of their shards. Only the leader reads the data. It numbers the attributes, and sends each worker a share of
the sequences.
"""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import torch

from manystream.cluster import gpus, storage
from manystream.cluster.checkpoints import PartFile, WorkerCheckpoints
from manystream.cluster.crf_shards import receive_shard, send_shards
from manystream.cluster.group import Group
from manystream.cluster.job import Job, translate_spark_errors
from manystream.cluster.member import Member
from manystream.cluster.options import JOB_DECLARED, split_options
from manystream.cluster.run_folder import RunFolders
from manystream.cluster.worker_timer import WorkerTimer
from manystream.crf import training
from manystream.crf.held_out import HeldOut
from manystream.crf.layout import Layout
from manystream.crf.model import load
from manystream.crf.options import DECLARED
from manystream.crf.placement import Plan, asks_for_gpu, batch_problem, memories_for, plan_for_gpu
from manystream.crf.recipe import Recipe, recipe_for
from manystream.crf.run import CHECKPOINT_SECONDS, OUT_OF_MEMORY_REMEDY, Run, Step, checksum_of
from manystream.crf.setup import set_up
from manystream.kernels.devices import CpuDevice, devices_for_job
from manystream.optim.base import Problem
from manystream.runtime.checkpoints import resuming
from manystream.runtime.devices import watching_memory
from manystream.runtime.errors import OptionError, OutputError
from manystream.runtime.families import CRF
from manystream.runtime.files import FilePath
from manystream.runtime.progress import Progress
from manystream.runtime.signals import Interrupted

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_MODEL_NAME = "model"  # of the finished model in the durable folder
_SHARDS_SENT = "shards sent"

_History: TypeAlias = list[dict[str, float]]


class _Request(NamedTuple):
    """What the driver sends to every worker."""

    inputs: dict[str, Any]  # as `_resolve_inputs` returns them
    options: dict[str, Any]
    device: str  # "cpu" or "cuda"
    folders: RunFolders


def _sum_gradients(group: Group, problem: Problem) -> float:
    """Add the gradients of all shards at the leader's weights to `problem.gradient`, and return the total loss."""
    group.start_broadcast(torch.as_tensor(problem.x))()
    if group.rank > 0:
        problem.gradient[:] = 0  # the leader's starts from the penalty's
    loss = problem.add_gradient()
    group.start_adding([problem.gradient])()
    return sum(group.share(loss))


def _distributed_problem(group: Group, problem: Problem) -> Problem:
    """Return the problem that the leader's optimiser sees, whose loss and gradient are those of all shards."""

    def add_gradient() -> float:
        group.share(True)  # the followers wait for this in `_follow`
        return _sum_gradients(group, problem)

    return problem._replace(add_gradient=add_gradient)


def _follow(group: Group, problem: Problem) -> None:
    """Contribute this shard's gradient whenever the leader shares True, until it shares False."""
    while group.share(None)[0]:
        _sum_gradients(group, problem)


class _LeaderRun(Run):
    """The run on worker 0. Its layout has only that worker's shard, so it is told the checksum of all the data."""

    checksum: int
    checkpoints: WorkerCheckpoints
    timer: WorkerTimer

    def _identity(self) -> int:
        return self.checksum

    def save(self, path: Path) -> None:
        file = PartFile(step=len(self.history), part=0, parts=1)
        self.checkpoints.save(file, self.checkpoint(), durable=self.timer.is_stopping)


def _lead(run: _LeaderRun, member: Member, folders: RunFolders, checkpoint_paths: list[Path]) -> _History | None:
    """Optimise, and leave the model in the durable folder. Return the history, or None if told to stop."""
    if checkpoint_paths:
        with resuming(folders.durable.uri):
            run.resume(checkpoint_paths[0])
        member.progress.say(f"resuming at iteration {len(run.history)}")
    measurements: training.Measurements = {}

    def report(step: Step) -> None:
        training.tell(member.progress, step, measurements)
        if member.is_told_to_stop():
            run.timer.request_stop()

    try:
        folders.publish(run.finish(report, run.timer).as_file(), _MODEL_NAME)
        history = training.history_of(run, measurements)
    except Interrupted:
        history = None
    run.checkpoints.wait()
    member.everyone.share(False)  # ends `_follow`
    return history


def _read_inputs(
    inputs: dict[str, Any], options: dict[str, Any], member: Member
) -> tuple[Layout, Recipe, HeldOut | None]:
    """Fetch and read the files of `_resolve_inputs`."""
    with tempfile.TemporaryDirectory() as scratch:
        local_inputs: dict[str, Any] = {}
        for name, value in inputs.items():
            local_inputs[name] = storage.fetch(value, scratch) if isinstance(value, str) else value
        if "init" in local_inputs:
            options = options | {"init": local_inputs.pop("init")}
        return set_up(options, member.threads, member.progress, **local_inputs)


def _agree_on_plan(member: Member, device: str, options: dict[str, Any], layout: Layout, recipe: Recipe) -> Plan:
    """Return the placement that suits the leader, if its GPU had as little memory as any. All must call this together.

    Workers with different placements would wait for each other for ever, some in NCCL and some in gloo.
    """
    if device == "cpu":
        return Plan("cpu")
    [gpu] = devices_for_job("cuda", member.threads, is_small=False)
    memory = min(1e9 * options.get("gpu_memory", np.inf), *member.everyone.share(gpu.free_memory()))
    plan = Plan("cpu")
    if member.rank == 0:
        plan = plan_for_gpu(options.get("placement", "auto"), gpu, memory, layout, recipe, asks_for_gpu(options))
    placement, batch_memory = member.everyone.share([plan.placement, float(plan.memory)])[0]
    return Plan(placement, None if placement == "cpu" else gpu, batch_memory)


def _train_as_leader(request: _Request, member: Member, checkpoints: WorkerCheckpoints) -> _History | None:
    """Read the data, send the others their shares, and optimise. Return what `_lead` does."""
    inputs, options, device, folders = request
    layout, recipe, valid = _read_inputs(inputs, options, member)
    checksum = checksum_of(layout, recipe)
    recipe = replace(recipe, memories=memories_for(layout, recipe))
    shard = send_shards(layout, member)
    member.announce(_SHARDS_SENT)
    plan = _agree_on_plan(member, device, options, layout, recipe)
    training.announce(member.progress, layout, recipe, plan, member.threads, valid)
    del layout
    checkpoint_paths = checkpoints.fetch_newest()
    shared_plan = plan._replace(shared=partial(_distributed_problem, member.everyone))
    run = _LeaderRun(shard, recipe, shared_plan, member.threads, valid)
    run.checksum = checksum
    run.checkpoints = checkpoints
    run.timer = WorkerTimer(checkpoints.folder, options.get("checkpoint_every"), CHECKPOINT_SECONDS)
    return _lead(run, member, folders, checkpoint_paths)


def _train_as_follower(request: _Request, member: Member, checkpoints: WorkerCheckpoints) -> None:
    """Receive a share of the sequences, and compute its gradients. Only the leader needs the real recipe."""
    shard = receive_shard(member)
    member.wait_for(_SHARDS_SENT)
    plan = _agree_on_plan(member, request.device, request.options, shard, Recipe())
    checkpoints.fetch_newest()
    _follow(member.everyone, batch_problem(shard, Recipe(), plan, CpuDevice(member.threads)))


def _train_on_worker(request: _Request, member: Member, records: Iterator[Any]) -> _History | None:
    """Train as the leader or as a follower. Only the leader's result counts: see `_lead`."""
    checkpoints = WorkerCheckpoints(request.folders, member, writers=None, uploads=True)
    history = None
    with watching_memory(OUT_OF_MEMORY_REMEDY):
        if member.rank == 0:
            history = _train_as_leader(request, member, checkpoints)
        else:
            _train_as_follower(request, member, checkpoints)
    leader_has_finished = member.everyone.share(history is not None)[0]
    if leader_has_finished:
        checkpoints.clear()
    return history


def _choose_device(job: Job, options: dict[str, Any]) -> str:
    """Return "cpu" or "cuda" for all workers."""
    if not asks_for_gpu(options):
        return gpus.choose_device(job.setting, options)
    if options.get("device") == "cpu":
        raise OptionError("--placement needs a GPU, and --device cpu rules that out; drop one of them")
    return "cuda"


def _resolve_inputs(inputs: dict[str, Any], model_uri: str) -> dict[str, Any]:
    """Replace each input that is a path by its URI, and check that it exists. Other values stay as they are."""
    resolved = dict(inputs)
    for name, value in inputs.items():
        if isinstance(value, str | os.PathLike):
            uri = storage.absolute(value)
            if uri == model_uri:
                raise OutputError(f"{model_uri}: this command already uses that file; choose another name")
            storage.check_exists(uri)
            resolved[name] = uri
    return resolved


def train_crf(
    spark: "SparkSession",
    data: FilePath,
    path: FilePath,
    *,
    template: FilePath | Sequence[str] | None = None,
    weights: FilePath | None = None,
    valid: FilePath | None = None,
    verbose: bool = False,
    **options: Any,
) -> training.TrainingResult:
    """Train a CRF as `crf.train` does, on Spark, with L-BFGS, OWL-QN or RPROP. Executors must reach the files."""
    started = time.monotonic()
    model_uri = storage.absolute(path)
    cluster_options, options = split_options(options, JOB_DECLARED, DECLARED)
    if recipe_for(options, False, "all").is_online or options.get("max_iterations") == 0:
        raise OptionError("--spark needs some iterations of lbfgs, owlqn or rprop; choose one, or leave --spark out")
    inputs = {"data": data, "template": template, "weights": weights, "valid": valid}
    if "init" in options:
        inputs["init"] = options["init"]
    inputs = _resolve_inputs(inputs, model_uri)
    with Progress(verbose) as progress, tempfile.TemporaryDirectory() as scratch, translate_spark_errors():
        folders, resumed = RunFolders.open(model_uri, CRF, cluster_options, options.get("resume"), progress)
        job = Job(spark, cluster_options, progress)
        request = _Request(inputs, options, _choose_device(job, options), folders)
        folders.begin({}, afresh=not resumed)
        history = job.run(None, partial(gpus.run_on_device, request.device, partial(_train_on_worker, request)))[0]
        finished = storage.fetch(folders.durable / _MODEL_NAME, scratch)
        storage.publish(finished, model_uri)
        model = load(finished)
        folders.durable.remove()
    return training.result_of(model, time.monotonic() - started, history)
