"""Locks that survive a fork. A child has only the thread that forked, so it could never get a lock that another held.

A fork therefore waits for the work under these locks to end, which also leaves the child no half-made state.
"""

import os
import sys
import threading
import weakref
from functools import cached_property

_locks: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()
_forking = threading.RLock()  # also guards the set
_held: list["ForkSafeLock"] = []


class ForkSafeLock:
    """A re-entrant lock. One that is taken while others are held must be marked `is_inner`."""

    def __init__(self, is_inner: bool = False) -> None:
        self.is_inner, self._lock = is_inner, threading.RLock()
        with _forking:
            _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


def _before_fork() -> None:
    _forking.acquire()
    for lock in sorted(_locks, key=lambda lock: lock.is_inner):
        lock.__enter__()
        _held.append(lock)


def _after_fork() -> None:
    while _held:
        _held.pop().__exit__()
    _forking.release()


def _in_child() -> None:
    _after_fork()
    if sys.version_info < (3, 12):  # until then, each cached property has one lock for all its objects
        modules = [module for name, module in sys.modules.items() if name.startswith("manystream.")]
        classes = {item for module in modules for item in vars(module).values() if isinstance(item, type)}
        for member in (member for owner in classes for member in vars(owner).values()):
            if isinstance(member, cached_property):
                member.lock = threading.RLock()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
