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

_MAX_IMPORT_SECONDS = 60
_POLL_SECONDS = 0.01

_locks: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()
_fork_lock = threading.RLock()  # held during a fork, and while `_locks` changes
_held_locks: list["ForkSafeLock"] = []  # the locks that the fork in progress has taken


class ForkSafeLock:
    """A re-entrant lock. One that is taken while others are held must be marked `is_inner`."""

    def __init__(self, is_inner: bool = False) -> None:
        self.is_inner = is_inner
        self._lock = threading.RLock()
        with _fork_lock:
            _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


def _is_importing_for_us(innermost: FrameType) -> bool:
    """Return whether a thread, given by its innermost frame, is inside an import that our code started."""
    is_importing = False
    for frame, _ in traceback.walk_stack(innermost):
        module = str(frame.f_globals.get("__name__"))
        if is_importing and module.startswith(("manystream.", "lazy_loader")):
            return True
        if module == "importlib._bootstrap":
            is_importing = True
    return False


def _another_thread_imports() -> bool:
    this_thread = threading.get_ident()
    frames = sys._current_frames()
    return any(_is_importing_for_us(frame) for thread, frame in frames.items() if thread != this_thread)


def _before_fork() -> None:
    """Take all locks, at a moment when no other thread is importing for us."""
    deadline = time.monotonic() + _MAX_IMPORT_SECONDS
    _take_locks()
    while _another_thread_imports() and time.monotonic() < deadline:
        _release_locks()  # the import may need them
        time.sleep(_POLL_SECONDS)
        _take_locks()


def _take_locks() -> None:
    """Take all locks, the inner ones last as other threads do, so that there is no deadlock."""
    _fork_lock.acquire()
    for lock in sorted(_locks, key=lambda lock: lock.is_inner):
        lock.__enter__()
        _held_locks.append(lock)


def _release_locks() -> None:
    while _held_locks:
        _held_locks.pop().__exit__()
    _fork_lock.release()


def _renew_cached_property_locks() -> None:
    """Replace the locks of our cached properties. Before Python 3.12, each has one lock for all its objects."""
    modules = [module for name, module in sys.modules.items() if name.startswith("manystream.")]
    classes = {item for module in modules for item in vars(module).values() if isinstance(item, type)}
    for owner in classes:
        for member in vars(owner).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


def _in_child() -> None:
    _release_locks()
    if sys.version_info < (3, 12):
        _renew_cached_property_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_release_locks, after_in_child=_in_child)
