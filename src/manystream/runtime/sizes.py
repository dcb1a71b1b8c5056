"""Sizes as users type them."""

import re

from manystream.runtime.errors import OptionError

_SIZE = re.compile(r"(?P<number>\d{1,18}\.?\d*|\.\d+) ?(?:(?P<percent>%)|(?:(?P<prefix>[kmgt])(?P<binary>i)?)?b?)")
_PREFIX_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(size: int | str, flag: str, whole: float | None = None) -> int:
    """Return the number in a size such as 5000, "300k", "2MB" or "2MiB". If there is a `whole`, "10%" is a size too."""
    match = _SIZE.fullmatch(str(size).strip().lower())
    if not match or (match["percent"] and whole is None):
        percentage = "" if whole is None else ", or a percentage such as 10%"
        raise OptionError(f"{flag} cannot be {size!r}; give a number such as 5000, 300k or 2M{percentage}")
    if match["percent"] and whole is not None:
        return int(float(match["number"]) * whole / 100)
    base = 1024 if match["binary"] else 1000
    return int(float(match["number"]) * base ** _PREFIX_POWERS[match["prefix"]])
