"""One sequence of tokens given as attributes, in any of the forms that python-crfsuite takes."""

import math
from array import array
from collections.abc import Iterator, Mapping
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from manystream.crf.data.block import MAX_VALUE, VALUE_RULE
from manystream.kernels.strings.lexicon import as_bytes, as_text
from manystream.runtime.errors import DataError

_NUMBERS = frozenset((bool, int, float))
_NAME_LISTS = frozenset((list, tuple))


class Items(NamedTuple):
    """Token t has the names from starts[t] up to starts[t + 1]."""

    text: bytes  # each name, and a NUL after it
    starts: array  # int64
    values: array | None  # float32

    @property
    def length(self) -> int:
        return len(self.starts) - 1


def _text(name: Any) -> str:
    if not isinstance(name, str | bytes):
        raise ValueError(f"an attribute is named {name!r}; give a string")
    return name if isinstance(name, str) else as_text(name)


def _pairs(prefix: str, token: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(token, np.ndarray) and token.dtype.kind in "biuf":
        yield from ((f"{prefix}{index}", value) for index, value in enumerate(token.ravel().tolist()))
    elif isinstance(token, Mapping):
        for key, value in token.items():
            name = prefix + _text(key)
            if isinstance(value, str | bytes):
                yield f"{name}:{_text(value)}", 1.0
            elif isinstance(value, Mapping | list | set) or (isinstance(value, np.ndarray) and value.ndim):
                yield from _pairs(f"{name}:", value)
            elif hasattr(value, "__float__"):
                yield name, value
            else:
                raise ValueError(f"{name!r} has the value {value!r}; give a string or a number, or leave it out")
    elif hasattr(token, "__len__"):
        yield from (
            (prefix + _text(name), 1.0) for name in (sorted(token, key=_text) if isinstance(token, set) else token)
        )
    else:
        raise ValueError(f"a token is {token!r}; give a dict, or a list of attribute names")


def _common(tokens: list[Any], typecode: str) -> Items | None:
    """Lists of names, and dicts of strings and numbers, quickly. None for anything else, and for mistakes."""
    kinds = set(map(type, tokens))
    if kinds <= _NAME_LISTS:
        starts = array("q", accumulate(map(len, tokens), initial=0))
        text = as_bytes("\0".join([*chain.from_iterable(tokens), ""]))
        return Items(text, starts, None) if text.count(0) == starts[-1] else None
    if kinds != {dict}:
        return None
    values: list[Any] = []
    names, starts = [], array("q", [0])
    for token in tokens:
        for key, value in token.items():
            if value.__class__ is str:
                names.append(key + ":" + value)
                values.append(1.0)
            elif value.__class__ in _NUMBERS:
                names.append(key)
                values.append(value)
            else:
                return None
        starts.append(len(names))
    text = as_bytes("\0".join([*names, ""]))
    return (
        Items(text, starts, array(typecode, values))
        if text.count(0) == len(names) and math.hypot(*values) <= MAX_VALUE
        else None
    )


def items_of(sequence: Any, place: str = "sequence", typecode: str = "f") -> Items:
    """Convert a sequence. Kernels take only values of the default `typecode`."""
    if isinstance(sequence, Items):
        return sequence
    if isinstance(sequence, Mapping) or not hasattr(sequence, "__iter__"):
        raise DataError(f"{place}: not a sequence; give a list with a dict or a list of attribute names for each token")
    tokens = list(sequence)
    try:
        if items := _common(tokens, typecode):
            return items
    except (TypeError, OverflowError, UnicodeError):
        pass
    values: array[Any] = array(typecode)
    names, starts = [], array("q", [0])
    for index, token in enumerate(tokens):
        try:
            for name, value in _pairs("", token):
                if not abs(float(value)) <= MAX_VALUE:
                    raise ValueError(f"{name!r} has the value {value}; {VALUE_RULE}")
                if "\0" in name:
                    raise ValueError(f"{name!r} holds a NUL character; remove it")
                names.append(as_bytes(name))
                values.append(float(value))
        except (ValueError, OverflowError, TypeError) as error:
            raise DataError(f"{place}[{index}]: {error}") from None
        starts.append(len(names))
    return Items(b"\0".join([*names, b""]), starts, values)
