"""Every use of Numba's private interfaces. `pyproject.toml` bounds the versions of Numba that they are known in.

This module imports Numba, so others reach it through `compiler.internals`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numba
from numba import types
from numba.core import cgutils, registry

from manystream.kernels.native.machine_code import MachineCode

# Helpers that emit LLVM instructions.
alloca_once_value = cgutils.alloca_once_value
for_range = cgutils.for_range
get_or_insert_function = cgutils.get_or_insert_function
raw_memcpy = cgutils.raw_memcpy
unpack_tuple = cgutils.unpack_tuple


class Compiled:
    """What Numba has made of a function."""

    def __init__(self, result: Any) -> None:
        self._library = result.library
        self._symbol = result.fndesc.llvm_func_name

    def machine_code(self) -> MachineCode:
        """Return the function as an object file."""
        declared = [function.name for function in self._library._final_module.functions if function.is_declaration]
        imports = [name for name in declared if not name.startswith("llvm.")]
        return MachineCode(self._symbol, imports, self._library._get_compiled_object())

    def assembly(self) -> str:
        """Return a listing of its instructions."""
        return self._library.get_asm_str()


def compile_function(function: Callable[..., None], parameter_types: list[Any], options: Mapping[str, Any]) -> Compiled:
    """Compile a function in Numba's own calling convention, without the wrappers that Python and C would call."""
    dispatcher: Any = numba.njit(types.void(*parameter_types), no_cpython_wrapper=True, **options)(function)
    (result,) = dispatcher.overloads.values()
    return Compiled(result)


def install_symbols() -> None:
    """Give LLVM the addresses of the functions that Numba supplies to compiled code."""
    registry.cpu_target.target_context.refresh()
