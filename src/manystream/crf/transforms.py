"""What a template can do to a word before using it: Wapiti's regular expressions, and a few named functions."""

import re
import string
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from manystream.kernels.strings.lexicon import as_bytes, as_text
from manystream.runtime.errors import InputError

FUNCTIONS = "lower, shape, prefixN or suffixN"
_SECONDS_TO_MATCH = 1.0
_CLASSES = {
    "a": string.ascii_letters,
    "d": string.digits,
    "l": string.ascii_lowercase,
    "p": string.punctuation,
    "s": string.whitespace,
    "u": string.ascii_uppercase,
    "w": string.ascii_letters + string.digits,
}


class Transform(NamedTuple):
    command: str  # the letter after %; a capital asks for the result in lower case
    argument: str


def _atom(text: bytes) -> bytes:
    if text in (b"*", b"?"):
        raise ValueError("a * or ? follows nothing; put a backslash before it")
    if len(text) == 2 and (members := _CLASSES.get(text[1:].lower().decode("latin-1"))):
        return b"[" + b"^" * text[1:].isupper() + re.escape(members.encode()) + b"]"
    return b"." if text == b"." else re.escape(text[-1:])


def _regular_expression(wapiti: bytes) -> Any:
    """Wapiti's work on bytes, have no groups, sets or +, and their * takes as little as it can."""
    import regex  # unlike re, it can give up on a match that backtracks without end

    anchored = wapiti.startswith(b"^")
    atoms = re.findall(rb"(\\.|.)([*?]?)", wapiti[anchored:], re.DOTALL)
    parts = [_atom(atom) + {b"*": b"*?"}.get(repeat, repeat) for atom, repeat in atoms]
    if atoms[-1:] == [(b"$", b"")]:
        parts[-1] = rb"\Z"
    return regex.compile(b"^" * anchored + b"".join(parts), regex.DOTALL)


def _shape(word: str) -> str:
    """McDonald's → AaAa'a, 3.14 → 0.0"""
    kinds = ("A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word)
    return "".join(kind for kind, _ in groupby(kinds))


def _named(name: str) -> Callable[[str], str]:
    if affix := re.fullmatch(r"(prefix|suffix)([1-9][0-9]?)", name):
        part = slice(int(affix[2])) if affix[1] == "prefix" else slice(-int(affix[2]), None)
        return lambda word: word[part].lower()
    if name not in ("lower", "shape"):
        raise ValueError(f"there is no function {name!r}; choose {FUNCTIONS}")
    return str.lower if name == "lower" else lru_cache(1 << 14)(_shape)


@cache
def function_of(transform: Transform) -> Callable[[str], str]:
    """Raises ValueError for one that is malformed."""
    command = transform.command.lower()
    if command == "f":
        return _named(transform.argument)
    if command == "x":
        return lambda word: as_text(as_bytes(word).lower())
    search = _regular_expression(as_bytes(transform.argument)).search

    def apply(word: str) -> str:
        try:
            match = search(as_bytes(word), timeout=_SECONDS_TO_MATCH)
        except TimeoutError:
            raise InputError(
                f'the template\'s expression "{transform.argument[:60]}" takes over {_SECONDS_TO_MATCH:g} s on the '
                f"token {word[:40]!r}; write it with fewer * and ?"
            ) from None
        result = (b"true" if match else b"false") if command == "t" else match[0] if match else b""
        return as_text(result if transform.command.islower() else result.lower())

    return apply
