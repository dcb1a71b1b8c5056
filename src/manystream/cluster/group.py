"""Collectives among workers, each as one message however many arrays it carries."""

import hmac
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch

from manystream.kernels import Array
from manystream.runtime.errors import ClusterError

dist: Any = torch.distributed  # its stubs lack the constructors of process groups
WIRE = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass
class Traffic:
    """Of one worker. Bytes are those that a ring would send."""

    bytes: float = 0
    messages: int = 0
    waiting_seconds: float = 0
    rounds: int = 0


@contextmanager
def _polite_threads() -> Iterator[None]:
    """Threads started inside do not displace a running one when they wake.

    On busy cores, gloo's socket thread would displace the sender and then wait for its lock: milliseconds a message.
    """
    is_changed = False
    with suppress(AttributeError, OSError):  # not Linux, or not allowed
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            is_changed = True
    try:
        yield
    finally:
        if is_changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


class Group:
    """Every member makes the same calls in the same order. A `start_` method returns a function that waits."""

    def __init__(
        self, store: Any, rank: int, size: int, address: str, timeout: float, traffic: Traffic, wire: str = "fp32"
    ) -> None:
        self.rank, self.size, self.traffic, self.wire = rank, size, traffic, WIRE[wire]
        self._store, self._timeout = store, timedelta(seconds=timeout)
        self._on_gpu: Any = None
        options = dist.ProcessGroupGloo._Options()
        with _polite_threads():
            options._devices, options._timeout = [dist.ProcessGroupGloo.create_device(hostname=address)], self._timeout
        self._on_cpu = dist.ProcessGroupGloo(store, rank, size, options)

    def authenticate(self, key: bytes) -> None:
        """Check that a holder of `key` is at the end of each link, before any data is sent.

        gloo links each pair of members once, with whoever connects first. Each link and direction has its own token.
        """

        def tokens(links: list[tuple[int, int]]) -> bytes:
            return b"".join(hmac.digest(key, b"%d to %d" % link, "sha256") for link in links)

        sent = torch.tensor(list(tokens([(self.rank, other) for other in range(self.size)])), dtype=torch.uint8)
        received = torch.empty_like(sent)
        self._on_cpu.alltoall_base(received, sent, [], []).wait()
        expected = tokens([(other, self.rank) for other in range(self.size)])
        if not hmac.compare_digest(received.numpy().tobytes(), expected):
            raise ClusterError("a process outside this job tried to join it; check who can reach the nodes")

    def _carrier(self, tensor: torch.Tensor) -> Any:
        if tensor.is_cuda and self._on_gpu is None:
            options = dist.ProcessGroupNCCL.Options()
            options._timeout = self._timeout
            self._on_gpu = dist.ProcessGroupNCCL(dist.PrefixStore("gpu", self._store), self.rank, self.size, options)
        return self._on_gpu if tensor.is_cuda else self._on_cpu

    def _waiting(self, work: Any, sent: float) -> Callable[[], None]:
        self.traffic.bytes += sent
        self.traffic.messages += 1

        def wait() -> None:
            started = time.perf_counter()
            work.wait()
            self.traffic.waiting_seconds += time.perf_counter() - started

        return wait

    def start_reducing(self, tensor: torch.Tensor, operation: Any = dist.ReduceOp.SUM) -> Callable[[], None]:
        """In place."""
        work = self._carrier(tensor).allreduce([tensor], operation)
        return self._waiting(work, 2 * tensor.nbytes * (self.size - 1) / self.size)

    def start_broadcast(self, tensor: torch.Tensor, source: int = 0) -> Callable[[], None]:
        return self._waiting(self._carrier(tensor).broadcast(tensor, source), tensor.nbytes)

    def start_adding(self, arrays: Sequence[Array]) -> Callable[[], None]:
        tensors = [torch.as_tensor(array) for array in arrays]
        if len(tensors) == 1 and tensors[0].dtype == self.wire:
            return self.start_reducing(tensors[0])
        message = torch.cat([tensor.reshape(-1).to(self.wire) for tensor in tensors])
        wait = self.start_reducing(message)

        def finish() -> None:
            wait()
            for tensor, total in zip(tensors, message.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view(tensor.shape))

        return finish

    def start_gathering(self, arrays: Sequence[Array]) -> Callable[[], list[torch.Tensor]]:
        """Each array of every member, along a new first axis."""
        tensors = [torch.as_tensor(array) for array in arrays]
        tensors = [tensor.to(self.wire) if tensor.is_floating_point() else tensor for tensor in tensors]
        message = torch.cat([tensor.reshape(-1).view(torch.uint8) for tensor in tensors])
        arrived = message.new_empty(self.size, len(message))
        work = self._carrier(message).allgather([list(arrived)], [message])
        wait = self._waiting(work, message.nbytes * (self.size - 1))

        def finish() -> list[torch.Tensor]:
            wait()
            pieces = zip(tensors, arrived.split([tensor.nbytes for tensor in tensors], dim=1), strict=True)
            return [raw.contiguous().view(own.dtype).view(self.size, *own.shape) for own, raw in pieces]

        return finish

    def share(self, value: Any) -> list[Any]:
        """Every member's value. It travels as JSON, so that nothing received can run code."""
        text = torch.tensor(list(json.dumps(value).encode()), dtype=torch.uint8)
        [lengths] = self.start_gathering([torch.tensor([len(text)])])()
        [texts] = self.start_gathering([torch.nn.functional.pad(text, (0, int(lengths.max()) - len(text)), value=32)])()
        return [json.loads(row.numpy().tobytes()) for row in texts]
