"""The messages that hmmlearn sends through `logging`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_logger = logging.getLogger("hmmlearn.base")  # programs silence or capture these messages by this name
_is_muted = ContextVar("is_muted", default=False)


@contextmanager
def muted(is_muted: bool = True) -> Iterator[None]:
    token = _is_muted.set(is_muted or _is_muted.get())
    try:
        yield
    finally:
        _is_muted.reset(token)


def _log(message: str) -> None:
    if not _is_muted.get():
        _logger.warning(message)


def overwritten(name: str, letter: str) -> None:
    _log(f"{name} will be overwritten as training starts; to keep it, take {letter!r} out of init_params")


def too_little_data(parameters: int, numbers: int) -> None:
    _log(
        f"X holds {numbers:,} numbers for {parameters:,} free parameters, so expect a degenerate solution; "
        "give more data, or use fewer states"
    )


def not_converging(earlier: float, later: float) -> None:
    _log(f"training is not converging: its objective fell from {earlier} to {later}; check the subclass's update")
