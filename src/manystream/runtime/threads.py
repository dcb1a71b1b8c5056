"""Work through a long sequence on several threads, with only a few items in memory at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Yield `function(item)` for each item, in order. At most `threads` items are worked on ahead of the caller.

    `items` is read on the caller's thread. If reading fails, the results before that point come first.
    """
    items = iter(items)
    first_items = list(islice(items, 2 if threads > 1 else 0))
    if len(first_items) < 2:
        yield from map(function, chain(first_items, items))
        return
    items = chain(iter(first_items), items)
    del first_items
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as executor:
        while True:
            try:
                pending.append(executor.submit(function, next(items)))
            except StopIteration:
                break
            except Exception:
                yield from _drained(pending)
                raise
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from _drained(pending)


def _drained(pending: deque[Future[Result]]) -> Iterator[Result]:
    while pending:
        yield pending.popleft().result()
