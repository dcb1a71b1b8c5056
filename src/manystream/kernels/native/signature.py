"""A CPU kernel's parameters: their Numba types, and how Python arguments become machine words.

A parameter is an `int`, an array such as `Floats`, or a record: a NamedTuple whose fields are such parameters. Numba
passes a record's fields one by one, like separate arguments, so to the caller every kernel takes plain words.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from manystream.kernels.native.compiler import NumbaType, numba, types
from manystream.kernels.native.graph import Encoded
from manystream.kernels.native.memory import Scratch

_REAL_NUMBERS = (float, np.floating)


class _Parameter(NamedTuple):
    name: str
    dtype: np.dtype | None = None  # of an array's elements
    record: Any = None  # the class of a record
    fields: tuple["_Parameter", ...] = ()  # of a record

    def numba_type(self) -> NumbaType:
        if self.record:
            return types.NamedTuple([field.numba_type() for field in self.fields], self.record)
        return types.int64 if self.dtype is None else types.CPointer(numba.from_dtype(self.dtype))

    def leaves(self) -> Iterator["_Parameter"]:
        """Yield the integers and arrays that this parameter consists of."""
        if not self.fields:
            yield self
        for field in self.fields:
            yield from field.leaves()


def _parameter(name: str, annotation: Any, in_doubles: bool) -> _Parameter:
    """Return the parameter that an annotation declares. With `in_doubles`, float32 arrays become float64."""
    if annotation in (int, bool):
        return _Parameter(name)
    if get_origin(annotation) is Annotated:
        dtype = np.dtype(get_args(annotation)[1])
        if in_doubles and dtype == np.float32:
            dtype = np.dtype(np.float64)
        return _Parameter(name, dtype)
    if hasattr(annotation, "_fields"):
        hints = get_type_hints(annotation, include_extras=True)
        fields = tuple(_parameter(f"{name}.{field}", hints[field], in_doubles) for field in annotation._fields)
        return _Parameter(name, record=annotation, fields=fields)
    if annotation is float:
        raise TypeError(f"{name} is a float, which a kernel cannot take; pass it in an array, as `float_array(x)`")
    raise TypeError(f"{name} is annotated {annotation}; use `int`, an array type such as `Floats`, or a record of them")


def _flatten(parameters: Sequence[_Parameter], arguments: Sequence[Any], flat: list[Any]) -> None:
    """Append the arguments to `flat`, with each record replaced by its fields. None stands for a record of zeros."""
    for parameter, argument in zip(parameters, arguments, strict=True):
        if not parameter.fields:
            flat.append(argument)
        elif argument is None:
            flat.extend(None for _ in parameter.leaves())
        elif isinstance(argument, parameter.record):
            _flatten(parameter.fields, argument, flat)
        else:
            raise TypeError(f"{parameter.name} takes a {parameter.record.__name__} record")


class Signature:
    """The parameters of a kernel after its first two, `part` and `parts`."""

    def __init__(self, function: Callable[..., None], in_doubles: bool) -> None:
        self._name = function.__name__
        declared = list(inspect.signature(function).parameters.values())[2:]
        self._parameters = [_parameter(f"{self._name}: {p.name}", p.annotation, in_doubles) for p in declared]
        self._leaves = [leaf for parameter in self._parameters for leaf in parameter.leaves()]
        self._has_records = any(parameter.fields for parameter in self._parameters)
        self.word_count = len(self._leaves)

    def numba_types(self) -> list[NumbaType]:
        """Return the types of all the parameters, the first two included."""
        return [types.int64, types.int64, *(parameter.numba_type() for parameter in self._parameters)]

    def flatten(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """Return the arguments with each record replaced by its fields."""
        if len(arguments) != len(self._parameters):
            raise TypeError(f"{self._name} takes {len(self._parameters)} arguments, and was given {len(arguments)}")
        if not self._has_records:
            return arguments
        flat: list[Any] = []
        _flatten(self._parameters, arguments, flat)
        return flat

    def encode(self, arguments: Sequence[Any]) -> Encoded:
        """Return the arguments as machine words. An array becomes its address, and None a null pointer."""
        words: list[int] = []
        scratch_indices = []
        scratch_size = 0
        for (name, dtype, _, _), argument in zip(self._leaves, self.flatten(arguments), strict=True):
            if argument is None:
                words.append(0)
            elif dtype is None:
                if isinstance(argument, _REAL_NUMBERS):
                    raise TypeError(f"{name} takes an integer, and was given {argument}")
                words.append(int(argument))
            elif isinstance(argument, Scratch):
                scratch_indices.append(len(words))
                scratch_size = max(scratch_size, argument.size)
                words.append(0)
            elif isinstance(argument, np.ndarray) and argument.dtype == dtype and argument.flags.c_contiguous:
                words.append(argument.ctypes.data)
            else:
                raise TypeError(f"{name} takes a contiguous {dtype} array")
        return Encoded(words, scratch_indices, scratch_size)
