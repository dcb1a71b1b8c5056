"""A task of the barrier stage: its place among the others, and its line to the driver."""

import hmac
import json
import os
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from manystream.cluster.group import Group, Traffic
from manystream.cluster.store import RemoteTable, TorchStore
from manystream.runtime.devices import pick_threads
from manystream.runtime.errors import ManystreamError
from manystream.runtime.progress import Progress

SAID, STATUS, STOP, SAVED, ERROR = "said", "status", "stop", "saved", "error"  # keys in the driver's store


class Meeting(NamedTuple):
    host: str
    port: int
    attempt: int
    workers: int
    timeout: float
    secret: bytes  # made for this run; it reaches the workers inside Spark's task


class _Relayed(Progress):
    def __init__(self, table: RemoteTable, speaks: bool) -> None:
        super().__init__(False)
        self._table, self._speaks = table, speaks

    def say(self, message: str) -> None:
        if self._speaks:
            self._table.ask("append", SAID, f"{message}\n")

    def update(self, fraction: float, status: str) -> None:
        if self._speaks:
            self._table.ask("set", STATUS, json.dumps([fraction, status]))


class Member:
    def __init__(self, meeting: Meeting, rank: int, threads: int) -> None:
        self.rank, self.size, self.threads, self._meeting = rank, meeting.workers, pick_threads(threads), meeting
        self.table = RemoteTable(meeting.host, meeting.port, meeting.secret, meeting.timeout)
        self._store = TorchStore(self.table, meeting.timeout)
        self.progress, self.traffic = _Relayed(self.table, rank == 0), Traffic()
        self.everyone = self.group("everyone", list(range(self.size)), Traffic())

    def group(self, name: str, ranks: list[int], traffic: Traffic | None = None, wire: str = "fp32") -> Group:
        meeting = self._meeting
        prefix = f"{meeting.attempt}/{name}/{ranks[0]}"
        store = dist.PrefixStore(prefix, self._store)
        place = ranks.index(self.rank), len(ranks)
        group = Group(store, *place, self.table.own_address, meeting.timeout, traffic or self.traffic, wire)
        group.authenticate(hmac.digest(meeting.secret, prefix.encode(), "sha256"))
        return group

    def is_told_to_stop(self) -> bool:
        return self.table.ask("get", STOP) is not None


def take_part(meeting: Meeting, task: Callable[[Member, Iterator[Any]], Any], records: Iterator[Any]) -> list[Any]:
    from pyspark import TaskContext

    context: Any = TaskContext.get()
    if gpus := context.resources().get("gpu"):
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", ",".join(gpus.addresses))
    member = Member(meeting, context.partitionId(), context.cpus())
    torch.set_num_threads(1)  # its pool would spin beside the kernels' threads
    try:
        result = task(member, records)
        deque(records, maxlen=0)  # Spark reuses a Python process only if it has read its input to the end
        return [result]
    except ManystreamError as error:  # Spark may report only that this made another worker fail
        member.table.ask("set", ERROR, f"{type(error).__module__}.{type(error).__name__}: {error}")
        raise
