"""A digest of everything that a kernel is compiled from.

It goes into the name under which a kernel is cached. Compiled code holds constants and helpers from other files, so the
digest follows imports. It leaves out `runtime`, which only the Python around a kernel calls.
"""

import hashlib
import os
import pkgutil
import re
import sys
from contextlib import suppress
from functools import cache

import llvmlite
import numpy as np

from manystream.kernels.native import isa

_DIGEST_LENGTH = 12  # hexadecimal digits
_COMPILER_SETTINGS = ("NUMBA_OPT", "NUMBA_BOUNDSCHECK", "NUMBA_LOOP_VECTORIZE")  # those that change the machine code
# Parsing each file with `ast` would slow the start of every command.
_IMPORT = re.compile(r"^[ \t]*(?:from (manystream[\w.]*) )?import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _source(module: str) -> str | None:
    """Return the text of one of the package's modules, or None if the name is something else."""
    package, *names = module.split(".")
    if package != "manystream":
        return None
    for file in ("/".join([*names, "__init__.py"]), "/".join(names) + ".py"):
        with suppress(OSError):
            content = pkgutil.get_data(package, file)  # through the package's loader, which may read a zip
            return None if content is None else content.decode()
    return None


@cache
def _imports(module: str) -> frozenset[str]:
    """Return the package's modules that `module` names in its imports, apart from those of `runtime`."""
    names: set[str] = set()
    for origin, listed in _IMPORT.findall(_source(module) or ""):
        members = re.findall(r"[\w.]+", listed)
        if origin:
            # In `from origin import member`, the member may be a module too.
            names.add(origin)
            names.update(f"{origin}.{member}" for member in members)
        else:
            names.update(members)
    ours = {name for name in names if name.startswith("manystream.") and not name.startswith("manystream.runtime")}
    return frozenset(name for name in ours if _source(name) is not None)


def sources_of(module: str) -> list[str]:
    """Return `module` and every module of the package that it imports, directly or not."""
    reached: set[str] = set()
    waiting = {module}
    while waiting:
        reached |= waiting
        waiting = {name for importer in waiting for name in _imports(importer)} - reached
    return sorted(reached)


@cache
def source_digest(module: str) -> str:
    """Return a digest of `sources_of(module)`, the instruction sets in use and the compiler's settings."""
    compiler = llvmlite.__version__, np.__version__, list(map(os.environ.get, _COMPILER_SETTINGS))
    instructions = sys.platform, isa.CPU_NAME, sorted(isa.FEATURES), isa.WIDE_TILES
    texts = [_source(name) or "" for name in sources_of(module)]
    content = "\0".join([repr((compiler, instructions)), *texts])
    return hashlib.sha256(content.encode()).hexdigest()[:_DIGEST_LENGTH]
