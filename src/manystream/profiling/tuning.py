"""Search the settings that a command reads, level by level, by timing real runs of it.

A machine's speed drifts, so runs are made in pairs, and a time is only ever compared with the other of its pair.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from statistics import median
from typing import Any, NamedTuple

from manystream.runtime.settings import LEVELS, SETTINGS

Choice = Mapping[str, Any]  # a value for every setting

_SMALLEST_SPEEDUP = 1.02
_PAIRS_PER_VALUE = 2  # a new value must be faster in all of them
_FINAL_PAIRS = 7  # all the changes together must be faster in all but one of them


class Tuned(NamedTuple):
    """The outcome of a search."""

    changes: dict[str, Any]  # empty unless the final pairs confirmed them
    before: float  # seconds for a run
    after: float
    runs: int
    unsearched: list[str]  # the settings for which there was no time


class _Search:
    """The best settings so far, and the seconds of every run."""

    def __init__(
        self, seconds_with: Callable[[Choice], float], start: Choice, budget: float, say: Callable[[str], None]
    ) -> None:
        self.best = dict(start)
        self.times: list[float] = []
        self._seconds_with = seconds_with
        self._deadline = time.monotonic() + budget
        self._say = say

    def has_time(self) -> bool:
        """Return whether one more value and the final pairs can be timed before the deadline."""
        runs_needed = 2 * (_PAIRS_PER_VALUE + _FINAL_PAIRS)
        return time.monotonic() + runs_needed * median(self.times) < self._deadline

    def time_run(self, choice: Choice) -> float:
        seconds = self._seconds_with(choice)
        self.times.append(seconds)
        return seconds

    def time_pair(self, old: Choice, new: Choice, pair_index: int) -> tuple[float, float]:
        """Return the seconds with the old settings and with the new. They take turns to run first."""
        if pair_index % 2 == 0:
            old_seconds = self.time_run(old)
            new_seconds = self.time_run(new)
        else:
            new_seconds = self.time_run(new)
            old_seconds = self.time_run(old)
        return old_seconds, new_seconds

    def try_value(self, name: str, value: Any) -> bool:
        """Keep this value of a setting if there is time to try it and it proves faster. Return whether it was kept."""
        if not self.has_time():
            return False
        candidate = self.best | {name: value}
        for pair_index in range(_PAIRS_PER_VALUE):
            old_seconds, new_seconds = self.time_pair(self.best, candidate, pair_index)
            speedup = old_seconds / new_seconds
            if speedup < _SMALLEST_SPEEDUP:
                break
        message = f"{SETTINGS[name].level:9}  {name}={value}  {speedup:.2f}x"
        if speedup < _SMALLEST_SPEEDUP:
            self._say(message)
            return False
        self._say(f"{message}, kept")
        self.best = candidate
        return True

    def search_setting(self, name: str) -> None:
        """Try every value of a named choice. Move a number a step at a time, up or else down, while that helps."""
        choices = SETTINGS[name].choices
        first_value = self.best[name]
        index = choices.index(first_value)
        upwards = choices[index + 1 :]
        downwards = choices[:index][::-1]
        if isinstance(first_value, str):
            for value in upwards + downwards:
                self.try_value(name, value)
            return
        for direction in (upwards, downwards):
            for value in direction:
                if not self.try_value(name, value):
                    break
            if self.best[name] != first_value:
                return


def _level_and_name(name: str) -> tuple[int, str]:
    return LEVELS.index(SETTINGS[name].level), name


def tune(
    seconds_with: Callable[[Choice], float],
    start: Choice,
    names: Iterable[str],
    budget: float,
    say: Callable[[str], None],
) -> Tuned:
    """Search the settings in `names`, from the values in `start`. `seconds_with` runs the command once.

    The search stops early enough for the final pairs to end within `budget` seconds, if that is possible at all.
    """
    search = _Search(seconds_with, start, budget, say)
    search.time_run(start)
    unsearched = []
    for name in sorted(names, key=_level_and_name):
        if search.has_time():
            search.search_setting(name)
        else:
            unsearched.append(name)

    changes = {name: value for name, value in search.best.items() if value != start[name]}
    if changes:
        pairs = [search.time_pair(start, search.best, pair_index) for pair_index in range(_FINAL_PAIRS)]
        speedups = sorted(old_seconds / new_seconds for old_seconds, new_seconds in pairs)
        lost_at_most_once = speedups[1] > 1
        if lost_at_most_once and median(speedups) >= _SMALLEST_SPEEDUP:
            before = median(old_seconds for old_seconds, _ in pairs)
            return Tuned(changes, before, before / median(speedups), len(search.times), unsearched)
    seconds = median(search.times)
    return Tuned({}, seconds, seconds, len(search.times), unsearched)
