"""The decorators and types with which kernels are written. They import Numba only once a kernel must be compiled.

Importing Numba takes longer than the rest of a short command, and a kernel from the cache does not need it.

An `@intrinsic` is called without its first parameter. Its body sees the Numba types of the arguments, and returns a
signature and a function `lower`, which emits the instructions.
"""

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

NumbaType: TypeAlias = Any

# Kernels allocate nothing, so they do without Numba's runtime. A division by zero gives infinity, as in NumPy.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _LazyModule:
    """A module that is imported when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # doctest, pytest and the like probe every global for these
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import numba as numba
    from numba import extending as extending
    from numba import types as types

    from manystream.kernels.native import numba_internals as internals
    from manystream.kernels.native import vector_types as vector_types
else:
    numba = _LazyModule("numba")
    extending = _LazyModule("numba.extending")
    types = _LazyModule("numba.types")
    internals = _LazyModule("manystream.kernels.native.numba_internals")
    vector_types = _LazyModule("manystream.kernels.native.vector_types")

_registrations: list[Callable[[], object]] = []


def before_compiling(register: Callable[[], object]) -> None:
    """Decorate a function that tells Numba something, so that it runs once, before the next kernel is compiled."""
    _registrations.append(register)


def compile_function(function: Callable[..., None], parameter_types: list[NumbaType]) -> "internals.Compiled":
    """Compile a kernel's function to machine code."""
    while _registrations:
        _registrations.pop()()
    return internals.compile_function(function, parameter_types, OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """Decorate a function that kernels call."""
    before_compiling(lambda: extending.register_jitable(forceinline=True, **OPTIONS)(function))
    return function


def not_inlined(function: Callable[..., Any]) -> Any:
    """Decorate a long function that kernels call, which LLVM may leave as a call."""
    before_compiling(lambda: extending.register_jitable(**OPTIONS)(function))
    return function


def intrinsic(define: Callable[..., Any]) -> Any:
    """Decorate a function that emits LLVM instructions in place of a call."""

    def type_call(typing: Any) -> Callable[..., Any]:
        def signature_for(*argument_types: NumbaType) -> Any:
            signature, _ = define(typing, *argument_types)
            return signature

        # Numba matches the arguments of a call to these parameters.
        signature_for.__signature__ = inspect.signature(partial(define, typing))  # type: ignore[attr-defined]
        return signature_for

    def lower_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, lower = define(context.typing_context, *signature.args)
        return lower(context, builder, signature, values)

    @before_compiling
    def register() -> None:
        extending.type_callable(define)(type_call)
        extending.lower_builtin(define, types.VarArg(types.Any))(lower_call)

    return define
