"""What a template can do to a word before using it: Wapiti's regular expressions, and a few named functions."""

import re
import string
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

from manystream.crf import characters
from manystream.kernels.strings.lexicon import as_bytes, as_text
from manystream.runtime.errors import InputError

_FUNCTION_NAMES = "lower, fold, shape, kinds, prefixN, suffixN, foldprefixN or foldsuffixN"
_SECONDS_TO_MATCH = 1.0
_SHAPES_CACHED = 1 << 14
_CHARACTER_CLASSES = {  # Wapiti's \a, \d and so on; a capital negates the class
    "a": string.ascii_letters,
    "d": string.digits,
    "l": string.ascii_lowercase,
    "p": string.punctuation,
    "s": string.whitespace,
    "u": string.ascii_uppercase,
    "w": string.ascii_letters + string.digits,
}


class Transform(NamedTuple):
    """The part of a macro that says what to do to its word."""

    command: str  # the letter after %; a capital asks for the result in lower case
    argument: str  # a regular expression, a function's name, or nothing


def _translate_atom(atom: bytes) -> bytes:
    """Return Python's syntax for one character of a Wapiti expression, or for a backslash and a character."""
    if atom in (b"*", b"?"):
        raise ValueError("a * or ? follows nothing; put a backslash before it")
    if atom == b".":
        return atom
    escaped = atom[1:]
    members = _CHARACTER_CLASSES.get(escaped.lower().decode("latin-1"))
    if members:
        opening = b"[^" if escaped.isupper() else b"["
        return opening + re.escape(members.encode()) + b"]"
    return re.escape(atom[-1:])


def _translate_expression(expression: bytes) -> bytes:
    """Return Python's syntax for a Wapiti expression, which has no groups, sets or +, and whose * is not greedy."""
    anchor = b"^" if expression.startswith(b"^") else b""
    atoms = re.findall(rb"(\\.|.)([*?]?)", expression.removeprefix(anchor), re.DOTALL)
    parts = [_translate_atom(atom) + (b"*?" if repeat == b"*" else repeat) for atom, repeat in atoms]
    if atoms and atoms[-1] == (b"$", b""):
        parts[-1] = rb"\Z"
    return anchor + b"".join(parts)


def _matcher(transform: Transform) -> Callable[[str], str]:
    """Return the function for %t, which tests whether an expression matches, or for %m, which gives the match."""
    import regex  # unlike re, it can give up on a match that backtracks without end

    search = regex.compile(_translate_expression(as_bytes(transform.argument)), regex.DOTALL).search
    is_test = transform.command.lower() == "t"
    lowers_case = transform.command.isupper()

    def apply(word: str) -> str:
        try:
            match = search(as_bytes(word), timeout=_SECONDS_TO_MATCH)
        except TimeoutError:
            raise InputError(
                f'the template\'s expression "{transform.argument[:60]}" takes over {_SECONDS_TO_MATCH:g} s on the '
                f"token {word[:40]!r}; write it with fewer * and ?"
            ) from None
        if is_test:
            return "true" if match else "false"
        matched = match[0] if match else b""
        return as_text(matched.lower() if lowers_case else matched)

    return apply


def _shape(word: str) -> str:
    """Return a word's runs of capitals, other letters and digits: McDonald's → AaAa'a, and 3.14 → 0.0."""
    classes = []
    for character in word:
        if character.isupper():
            classes.append("A")
        elif character.isalpha():
            classes.append("a")
        elif character.isdigit():
            classes.append("0")
        else:
            classes.append(character)
    return "".join(symbol for symbol, _ in groupby(classes))


def _lower_ascii(word: str) -> str:
    return as_text(as_bytes(word).lower())


def _named_function(name: str) -> Callable[[str], str]:
    """Return the function for %f."""
    if name == "lower":
        return str.lower
    if name == "fold":
        return characters.fold
    if name == "kinds":
        return characters.kinds
    if name == "shape":
        return lru_cache(_SHAPES_CACHED)(_shape)
    affix = re.fullmatch(r"(fold)?(prefix|suffix)([1-9][0-9]?)", name)
    if not affix:
        raise ValueError(f"there is no function {name!r}; choose {_FUNCTION_NAMES}")
    length = int(affix[3])
    part = slice(length) if affix[2] == "prefix" else slice(-length, None)
    normalise = characters.fold if affix[1] else str.lower
    return lambda word: normalise(word[part])


@cache
def function_of(transform: Transform) -> Callable[[str], str]:
    """Return the function that a transform applies to a word. Raise ValueError if the transform is malformed."""
    command = transform.command.lower()
    if command == "f":
        return _named_function(transform.argument)
    if command == "x":
        return _lower_ascii
    return _matcher(transform)
