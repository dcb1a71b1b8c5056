"""Convert one sequence whose tokens are attributes, in any of the forms that python-crfsuite takes."""

import math
from array import array
from collections.abc import Iterator, Mapping
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from manystream.crf.data.block import MAX_VALUE, VALUE_RULE
from manystream.kernels.strings.lexicon import as_bytes, as_text
from manystream.runtime.errors import DataError

_NUMBER_TYPES = frozenset((bool, int, float))
_LIST_TYPES = frozenset((list, tuple))


class Items(NamedTuple):
    """The attributes of one sequence. Token t has the names from starts[t] up to starts[t + 1]."""

    text: bytes  # each name, and a NUL after it
    starts: array  # int64
    values: array | None  # float32, one for each name; None stands for ones

    @property
    def length(self) -> int:
        """The number of tokens."""
        return len(self.starts) - 1


def _name_as_text(name: object) -> str:
    if isinstance(name, str):
        return name
    if isinstance(name, bytes):
        return as_text(name)
    raise ValueError(f"an attribute is named {name!r}; give a string")


def _attributes_of(token: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each attribute of a token. The keys of nested dicts are joined by colons."""
    if isinstance(token, np.ndarray) and token.dtype.kind in "biuf":
        for index, value in enumerate(token.ravel().tolist()):
            yield f"{prefix}{index}", value
    elif isinstance(token, Mapping):
        for key, value in token.items():
            name = prefix + _name_as_text(key)
            if isinstance(value, str | bytes):
                yield f"{name}:{_name_as_text(value)}", 1.0
            elif isinstance(value, Mapping | list | set) or (isinstance(value, np.ndarray) and value.ndim):
                yield from _attributes_of(value, f"{name}:")
            elif hasattr(value, "__float__"):
                yield name, value
            else:
                raise ValueError(f"{name!r} has the value {value!r}; give a string or a number, or leave it out")
    elif hasattr(token, "__len__"):
        names = sorted(token, key=_name_as_text) if isinstance(token, set) else token
        for name in names:
            yield prefix + _name_as_text(name), 1.0
    else:
        raise ValueError(f"a token is {token!r}; give a dict, or a list of attribute names")


def _convert_quickly(tokens: list[Any], typecode: str) -> Items | None:
    """Convert lists of names, or dicts of strings and numbers. Return None for anything else, and for mistakes."""
    token_types = set(map(type, tokens))
    if token_types <= _LIST_TYPES:
        starts = array("q", accumulate(map(len, tokens), initial=0))
        text = as_bytes("\0".join([*chain.from_iterable(tokens), ""]))
        return Items(text, starts, None) if text.count(0) == starts[-1] else None
    if token_types != {dict}:
        return None
    names = []
    values: list[Any] = []
    starts = array("q", [0])
    for token in tokens:
        for key, value in token.items():
            if value.__class__ is str:
                names.append(key + ":" + value)
                values.append(1.0)
            elif value.__class__ in _NUMBER_TYPES:
                names.append(key)
                values.append(value)
            else:
                return None
        starts.append(len(names))
    text = as_bytes("\0".join([*names, ""]))
    # The norm is a quick check of all the values: it fails if any is NaN or too large.
    if text.count(0) == len(names) and math.hypot(*values) <= MAX_VALUE:
        return Items(text, starts, array(typecode, values))
    return None


def _convert_carefully(tokens: list[Any], location: str, typecode: str) -> Items:
    """Convert tokens of any form, and say which one is wrong."""
    names = []
    values: array[Any] = array(typecode)
    starts = array("q", [0])
    for index, token in enumerate(tokens):
        try:
            for name, value in _attributes_of(token):
                if not abs(float(value)) <= MAX_VALUE:
                    raise ValueError(f"{name!r} has the value {value}; {VALUE_RULE}")
                if "\0" in name:
                    raise ValueError(f"{name!r} holds a NUL character; remove it")
                names.append(as_bytes(name))
                values.append(float(value))
        except (ValueError, OverflowError, TypeError) as error:
            raise DataError(f"{location}[{index}]: {error}") from None
        starts.append(len(names))
    return Items(b"\0".join([*names, b""]), starts, values)


def items_of(sequence: Any, location: str = "sequence", typecode: str = "f") -> Items:
    """Convert a sequence, which messages call `location`. Kernels take only values of the default `typecode`."""
    if isinstance(sequence, Items):
        return sequence
    if isinstance(sequence, Mapping) or not hasattr(sequence, "__iter__"):
        raise DataError(
            f"{location}: not a sequence; give a list with a dict or a list of attribute names for each token"
        )
    tokens = list(sequence)
    try:
        items = _convert_quickly(tokens, typecode)
    except (TypeError, OverflowError, UnicodeError):
        items = None
    return items or _convert_carefully(tokens, location, typecode)
