"""Turn a kernel into machine code, through Numba's cache on disk."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc

_OPTIONS = {"error_model": "numpy", "_nrt": False}


class _ReadyCache(FunctionCache):
    """Numba imports all its implementations, and SciPy, before it looks in its cache. Machine code needs none."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return self._load_overload(signature, context)
        except Exception:  # unpickling an empty or cut file can raise anything
            self.flush()  # saving reads the index too
            return None


def c_function(function: Callable[..., None], kinds: list[Any]) -> Any:
    with suppress(RuntimeError, OSError):  # no cache folder is writable, or its disk is full
        made: Any = CFunc(function, (tuple(kinds), numba.void), locals={}, options=_OPTIONS)
        made._cache = _ReadyCache(function)
        made.compile()
        return made
    return numba.cfunc(numba.void(*kinds), **_OPTIONS)(function)
