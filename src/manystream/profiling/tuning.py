"""Search the settings that a command reads, level by level, by timing real runs of it."""

import time
from collections.abc import Callable, Iterable, Mapping
from statistics import median
from typing import Any, NamedTuple

from manystream.runtime.settings import LEVELS, SETTINGS

Choice = Mapping[str, Any]
_LEAST_GAIN, _DUELS, _FINALS = 1.02, 2, 7


class Tuned(NamedTuple):
    changes: dict[str, Any]  # none, unless they won the finals
    before: float  # seconds
    after: float
    runs: int
    unsearched: list[str]  # for lack of time


class _Search:
    """A machine's speed drifts, so a time is only ever compared with the one next to it."""

    def __init__(self, seconds_with: Callable[[Choice], float], start: Choice, say: Callable[[str], None]) -> None:
        self._seconds_with, self._say, self.best = seconds_with, say, dict(start)
        self.times: list[float] = []

    def timed(self, choice: Choice) -> float:
        self.times.append(self._seconds_with(choice))
        return self.times[-1]

    def duel(self, holder: Choice, other: Choice, number: int) -> tuple[float, float]:
        """They take turns to go first."""
        if number % 2:
            seconds = self.timed(other)
            return self.timed(holder), seconds
        return self.timed(holder), self.timed(other)

    def challenge(self, name: str, value: Any) -> bool:
        """It must win every duel."""
        other = self.best | {name: value}
        for number in range(_DUELS):
            before, after = self.duel(self.best, other, number)
            if not (has_won := before / after >= _LEAST_GAIN):
                break
        self._say(f"{SETTINGS[name].level:9}  {name}={value}  {before / after:.2f}x{', kept' if has_won else ''}")
        self.best = other if has_won else self.best
        return has_won

    def climb(self, name: str, has_time: Callable[[], bool]) -> None:
        """Numbers move a step at a time while that helps. Words are each tried."""
        choices = SETTINGS[name].choices
        at = choices.index(self.best[name])
        sides = [choices[at + 1 :], choices[:at][::-1]]
        for side in [(word,) for word in sides[0] + sides[1]] if isinstance(choices[0], str) else sides:
            for value in side:
                if not (has_time() and self.challenge(name, value)):
                    break
            if isinstance(choices[0], int) and self.best[name] != choices[at]:
                return


def tune(
    seconds_with: Callable[[Choice], float], start: Choice, names: Iterable[str], budget: float,
    say: Callable[[str], None],
) -> Tuned:  # fmt: skip
    """The search stops early enough for the finals to end within `budget` seconds, if that is possible at all."""
    search, deadline, unsearched = _Search(seconds_with, start, say), time.monotonic() + budget, []
    search.timed(start)

    def has_time() -> bool:
        return time.monotonic() + 2 * (_DUELS + _FINALS) * median(search.times) < deadline

    for name in sorted(names, key=lambda own: (LEVELS.index(SETTINGS[own].level), own)):
        if has_time():
            search.climb(name, has_time)
        else:
            unsearched.append(name)
    changes = {name: value for name, value in search.best.items() if value != start[name]}
    if changes:
        finals = [search.duel(start, search.best, number) for number in range(_FINALS)]
        gains = sorted(before / after for before, after in finals)
        if gains[1] > 1 and median(gains) >= _LEAST_GAIN:
            before = median(own for own, _ in finals)
            return Tuned(changes, before, before / median(gains), len(search.times), unsearched)
    return Tuned({}, median(search.times), median(search.times), len(search.times), unsearched)
