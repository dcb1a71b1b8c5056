"""What has been measured or noted on this machine, kept from run to run. All of it may be deleted at any time."""

import json
import os
import platform
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from manystream.runtime.devices import usable_cores
from manystream.runtime.outputs import replacing, writing

HOME_VARIABLE = "MANYSTREAM_HOME"


@cache
def _identity() -> str:
    """Machines of several kinds may share a home folder."""
    facts = [platform.machine()]
    with suppress(OSError), open("/proc/cpuinfo") as file:
        facts += re.findall(r"^(?:model|cpu family|CPU part).*", file.read(512), re.MULTILINE)
    return f"{zlib.crc32(' '.join(facts).encode()):08x}-{usable_cores()}-cores"


def home() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get(HOME_VARIABLE) or Path(caches, "manystream"))


def path_of(topic: str) -> Path:
    return home() / _identity() / f"{topic}.json"


def load(topic: str) -> dict[str, Any]:
    """Nothing, if the file is missing or damaged."""
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads(path_of(topic).read_text("utf-8-sig")), dict):
            return found
    return {}


def check_home() -> None:
    folder = path_of("").parent
    with writing(folder, f"set {HOME_VARIABLE} to a folder that can be written"):
        folder.mkdir(parents=True, exist_ok=True)


def store(topic: str, entries: Mapping[str, Any]) -> None:
    """An entry of None is forgotten. Only this user can read the file."""
    check_home()
    merged = {name: value for name, value in (load(topic) | dict(entries)).items() if value is not None}
    with writing(path_of(topic)):
        path_of(topic).touch(0o600)
    with replacing(path_of(topic)) as temporary:
        temporary.write_text(json.dumps(merged, indent=1, sort_keys=True))
