"""Regular expressions that are compiled on first use. One with a whole script in it takes milliseconds to compile."""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, text: str, flags: int) -> None:
        self.pattern = text
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        method = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, method)  # so that the next use costs nothing
        return method


def lazy_pattern(text: str, flags: int = 0) -> re.Pattern[str]:
    """Return an object with the methods of `re.compile(text, flags)`."""
    return cast(re.Pattern[str], _LazyPattern(text, flags))
