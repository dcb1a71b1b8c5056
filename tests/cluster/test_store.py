"""Only those who know a run's secret reach the driver's store or a group of workers."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import AuthenticationError

import pytest
import torch.distributed as dist

from manystream.cluster.group import Group, Traffic
from manystream.cluster.store import StoreClient, serving
from manystream.runtime.errors import ClusterError


def test_the_store_serves_only_those_who_know_the_secret():
    with serving("127.0.0.1", 0, b"secret") as (store, port), socket.create_connection(("127.0.0.1", port)):
        # The connection above stays silent, and must hold nobody up.
        with pytest.raises((AuthenticationError, ConnectionError)):
            StoreClient("127.0.0.1", port, b"guess", 5)
        with socket.create_connection(("127.0.0.1", port), 5) as unasked:
            request = json.dumps(["set", "stop", ""]).encode()
            unasked.sendall(len(request).to_bytes(4, "big") + request)
            while unasked.recv(1000):
                pass
        assert store.get("stop") is None
        worker = StoreClient("127.0.0.1", port, b"secret", 5)
        assert [worker.call("add", "saved", 2), worker.call("add", "saved", 1), store.get("saved")] == [2, 3, "3"]


def test_a_group_refuses_a_member_without_the_key():
    store = dist.HashStore()

    def join(rank, key):
        group = Group(store, rank, 2, "127.0.0.1", 30, Traffic())
        with pytest.raises(ClusterError, match="outside this job"):
            group.authenticate(key)
        return group

    with ThreadPoolExecutor(2) as pool:
        assert len(list(pool.map(join, [0, 1], [b"secret", b"guess"]))) == 2
