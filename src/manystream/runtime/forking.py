"""Locks that survive a fork. A child has only the thread that forked, so it could never get a lock that another held.

A fork therefore waits for the work under these locks to end, which also leaves the child no half-made state.
It also waits for the imports that our code makes on first use, since each module has a lock too.
"""

import os
import sys
import threading
import time
import traceback
import weakref
from functools import cached_property
from types import FrameType

_LONGEST_IMPORT = 60  # seconds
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


def _is_importing_for_us(innermost: FrameType) -> bool:
    is_importing = False
    for frame, _ in traceback.walk_stack(innermost):
        module = str(frame.f_globals.get("__name__"))
        if is_importing and module.startswith(("manystream.", "lazy_loader")):
            return True
        is_importing |= module == "importlib._bootstrap"
    return False


def _another_thread_imports() -> bool:
    own = threading.get_ident()
    return any(_is_importing_for_us(frame) for thread, frame in sys._current_frames().items() if thread != own)


def _before_fork() -> None:
    deadline = time.monotonic() + _LONGEST_IMPORT
    _take_locks()
    while _another_thread_imports() and time.monotonic() < deadline:
        _release_locks()  # the import may need them
        time.sleep(0.01)
        _take_locks()


def _take_locks() -> None:
    _forking.acquire()
    for lock in sorted(_locks, key=lambda lock: lock.is_inner):
        lock.__enter__()
        _held.append(lock)


def _release_locks() -> None:
    while _held:
        _held.pop().__exit__()
    _forking.release()


def _in_child() -> None:
    _release_locks()
    if sys.version_info < (3, 12):  # until then, each cached property has one lock for all its objects
        modules = [module for name, module in sys.modules.items() if name.startswith("manystream.")]
        classes = {item for module in modules for item in vars(module).values() if isinstance(item, type)}
        for member in (member for owner in classes for member in vars(owner).values()):
            if isinstance(member, cached_property):
                member.lock = threading.RLock()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_release_locks, after_in_child=_in_child)
