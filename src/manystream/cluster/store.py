"""The driver's key-value store, where workers meet and report. Only those who know the run's secret are let in.

PyTorch's own TCPStore serves anyone who can reach it. Here each side answers the other's HMAC challenge first, and
then requests and replies travel as JSON, so that nothing received can run code.
"""

import json
import socket
import socketserver
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import answer_challenge, deliver_challenge
from typing import Any

import torch.distributed as dist

from manystream.runtime.errors import ClusterError

PORT_SETTING = "spark.manystream.port"
_SECONDS_TO_ANSWER = 30
_LONGEST_MESSAGE = 1 << 26  # bytes


class _Messages:
    """A socket with the two methods that the challenge needs. Unlike a `Connection`, it keeps the socket's timeout."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._connection, self._incoming = connection, connection.makefile("rb")

    def send_bytes(self, message: bytes) -> None:
        self._connection.sendall(len(message).to_bytes(4, "big") + message)

    def recv_bytes(self, longest: int = _LONGEST_MESSAGE) -> bytes:
        size = int.from_bytes(self._incoming.read(4), "big")
        if not 0 < size <= longest or len(message := self._incoming.read(size)) < size:
            raise ConnectionError("the other side has gone, or speaks another protocol")
        return message

    def close(self) -> None:
        self._incoming.close()
        self._connection.close()


class Table:
    """The values, on the driver. Each public method is a request that workers may make."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._changed = threading.Condition()

    def set(self, key: str, value: str) -> None:
        with self._changed:
            self._values[key] = value
            self._changed.notify_all()

    def append(self, key: str, value: str) -> None:
        with self._changed:
            self.set(key, self._values.get(key, "") + value)

    def add(self, key: str, amount: int) -> int:
        with self._changed:
            self.set(key, str(total := int(self._values.get(key, 0)) + amount))
            return total

    def get(self, key: str, seconds: float = 0) -> str | None:
        """Wait that long for the key to be set, and return None if it is not."""
        with self._changed:
            self._changed.wait_for(lambda: key in self._values, seconds)
            return self._values.get(key)


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = socket.SOMAXCONN  # all workers connect at once

    def __init__(self, interface: str, port: int, secret: bytes) -> None:
        self.table, self._secret = Table(), secret
        super().__init__((interface, port), socketserver.BaseRequestHandler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        table = self.table
        operations: Any = {"set": table.set, "append": table.append, "add": table.add, "get": table.get}
        with suppress(OSError, AuthenticationError), closing(_Messages(request)) as messages:
            request.settimeout(_SECONDS_TO_ANSWER)
            deliver_challenge(messages, self._secret)  # type: ignore[arg-type]
            answer_challenge(messages, self._secret)  # type: ignore[arg-type]
            request.settimeout(None)
            while True:
                name, *arguments = json.loads(messages.recv_bytes())
                messages.send_bytes(json.dumps(operations[name](*arguments)).encode())


@contextmanager
def serving(interface: str, port: int, secret: bytes) -> Iterator[tuple[Table, int]]:
    """Yield a new table and the port at which it is served. Port 0 takes any free one."""
    try:
        server = _Server(interface, port, secret)
    except (OSError, OverflowError) as error:
        raise ClusterError(f"cannot listen on {interface}:{port} ({error}); change {PORT_SETTING}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.table, server.server_address[1]
        finally:
            server.shutdown()


class RemoteTable:
    """A worker's connection to the driver's table."""

    def __init__(self, host: str, port: int, secret: bytes, timeout: float) -> None:
        connection = socket.create_connection((host, port), timeout + _SECONDS_TO_ANSWER)
        self.own_address = connection.getsockname()[0]  # of the interface that reaches the driver
        self._messages, self._lock = _Messages(connection), threading.Lock()
        weakref.finalize(self, self._messages.close)
        answer_challenge(self._messages, secret)  # type: ignore[arg-type]
        deliver_challenge(self._messages, secret)  # type: ignore[arg-type]

    def ask(self, operation: str, *arguments: Any) -> Any:
        """Call the table's method of that name."""
        with self._lock:
            self._messages.send_bytes(json.dumps([operation, *arguments]).encode())
            return json.loads(self._messages.recv_bytes())


class TorchStore(dist.Store):
    """The same table as gloo and NCCL use it, to exchange their addresses."""

    def __init__(self, table: RemoteTable, timeout: float) -> None:
        super().__init__()
        self._table, self._seconds = table, timeout

    def set(self, key: str, value: Any) -> None:
        self._table.ask("set", key, (value.encode() if isinstance(value, str) else value).decode("latin-1"))

    def get(self, key: str) -> bytes:
        if (value := self._table.ask("get", key, self._seconds)) is None:
            raise TimeoutError(f"a worker did not join within {self._seconds:g} seconds")
        return value.encode("latin-1")

    def add(self, key: str, value: int) -> int:
        return self._table.ask("add", key, value)

    def check(self, keys: list[str]) -> bool:
        return all(self._table.ask("get", key) is not None for key in keys)

    def wait(self, keys: list[str], timeout: Any = None) -> None:
        for key in keys:
            self.get(key)
