"""The messages that hmmlearn sends through `logging`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from manystream.runtime.wording import counted

_logger = logging.getLogger("hmmlearn.base")  # programs silence or capture these messages by this name
_is_muted = ContextVar("is_muted", default=False)


@contextmanager
def muted(is_muted: bool = True) -> Iterator[None]:
    """Drop the messages within this context, if `is_muted`. An inner context cannot turn them on again."""
    token = _is_muted.set(is_muted or _is_muted.get())
    try:
        yield
    finally:
        _is_muted.reset(token)


def _log(message: str) -> None:
    if not _is_muted.get():
        _logger.warning(message)


def log_overwritten(name: str, letter: str) -> None:
    """Say that an attribute which the user has set is about to be initialised."""
    _log(f"{name} will be overwritten as training starts; to keep it, take {letter!r} out of init_params")


def log_too_little_data(parameters: int, numbers: int) -> None:
    """Say that the model has more free parameters than the data has numbers."""
    amount = counted(numbers, "number")
    _log(
        f"X holds {amount} for {parameters:,} free parameters, so expect a degenerate solution; "
        "give more data, or use fewer states"
    )


def log_not_converging(earlier: float, later: float) -> None:
    """Say that an iteration lowered the objective."""
    _log(f"training is not converging: its objective fell from {earlier} to {later}; check the subclass's update")
