"""What every way of estimating an n-gram model from a text has in common."""

from collections.abc import Sequence

from manystream.kernels.ngram.cpu import MAX_ORDER
from manystream.lm.ngram.counting import Resources
from manystream.runtime.devices import free_host_memory, pick_threads
from manystream.runtime.errors import OptionError, require_range
from manystream.runtime.sizes import parse_size

_DEFAULT_MEMORY_SHARE = 0.5  # of what is free
_LEAST_MEMORY = 1_000_000


def cutoffs_by_order(cutoffs: Sequence[int], order: int, flag: str = "--cutoffs") -> list[int]:
    """Return a cut-off for each order, by repeating the last one."""
    require_range("--order", order, 1, MAX_ORDER)
    cutoffs = [*cutoffs, *list(cutoffs[-1:]) * (order - len(cutoffs))]
    if len(cutoffs) != order or cutoffs[0] != 0 or cutoffs != sorted(cutoffs):
        raise OptionError(f"{flag} needs up to {order} counts: 0 first, and none below the one before, as in 0 0 1")
    return cutoffs


def choose_resources(threads: int | None, memory: int | str | None, folder: str | None = None) -> Resources:
    """Return the resources for the user's options. `memory` is a size, or a percentage of what is free."""
    free = free_host_memory()
    limit = _DEFAULT_MEMORY_SHARE * free if memory is None else parse_size(memory, "--memory", whole=free)
    if limit < _LEAST_MEMORY:
        raise OptionError(f"--memory {memory} is too little; give 1M or more, such as 500M or 4G")
    return Resources(pick_threads(threads), limit, folder)
