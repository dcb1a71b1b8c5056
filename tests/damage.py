"""Cut and alter a good file, and check that its reader answers or refuses, with no traceback, crash or hang.

DAMAGE_ROUNDS=2000 in the environment makes a long run, and `pytest -s` shows its counts.
"""

import faulthandler
import json
import os
import random
import re
import sys
import warnings

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from manystream.runtime.errors import ManystreamError

ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", 30))
SECONDS_TO_HANG = 120  # enough to compile a kernel on a busy machine
_NUMBERS = b"0 -1 1 2 0.5 255 65536 2147483648 99999999999999999999 1e39 -1e400 nan inf".split()
_MARKS = [bytes([byte]) for byte in b" \t\n\r,;:=\"'#/\\()[]{}<>-\0\xff"] + [b"null", b"[]", "\ufeff²".encode()]


def _cut(content, rng):
    return content[: rng.randrange(len(content))]


def _change_byte(content, rng):
    # Headers hold the sizes and offsets, so half of the changes fall near the start.
    index = rng.randrange(rng.choice([len(content), min(len(content), 256)]))
    return content[:index] + bytes([rng.choice([0, 127, 128, 255, rng.randrange(256)])]) + content[index + 1 :]


def _drop_bytes(content, rng):
    index = rng.randrange(len(content))
    return content[:index] + content[index + rng.choice([1, 2, 8, 64]) :]


def _insert_mark(content, rng):
    index = rng.randrange(len(content))
    return content[:index] + rng.choice(_MARKS) + content[index:]


def _replace_match(pattern, replacements):
    def replace(content, rng):
        spans = [match.span() for match in re.finditer(pattern, content)] or [(0, 0)]
        start, end = rng.choice(spans)
        return content[:start] + rng.choice(replacements) + content[end:]

    return replace


def _move_line(content, rng):
    lines = content.splitlines(keepends=True)
    line = lines.pop(rng.randrange(len(lines)))
    for _ in range(rng.randrange(3)):  # dropped, moved or doubled
        lines.insert(rng.randrange(len(lines) + 1), line)
    return b"".join(lines)


_CHANGES = [
    _cut,
    _change_byte,
    _drop_bytes,
    _insert_mark,
    _move_line,
    _replace_match(rb"-?\d+(\.\d+)?", _NUMBERS),
    _replace_match(rb'"[^"\n]*"|[A-Za-z]+', [b"", b"0", *_MARKS]),
]


def change_bytes(path, rng):
    """Make one to three changes to a file."""
    content = path.read_bytes()
    for _ in range(rng.choice([1, 1, 2, 3])):
        content = rng.choice(_CHANGES)(content, rng) if content else content
    path.write_bytes(content)


_VALUES = [None, True, -1, 0, 1, 3, 0.5, 10**6, 2**63, 1e300, float("nan"), "", "x", [], [1], {}]


def _change_array(array, rng):
    flat = array.ravel().copy()
    if len(flat):
        extremes = [np.nan, np.inf, -1, 1e30] if flat.dtype.kind == "f" else [0, 1, -1, 255, 10**6, 2**31 - 1, 2**40]
        flat[rng.randrange(len(flat))] = np.array(rng.choice(extremes)).astype(flat.dtype)
    other_type = rng.choice([np.float32, np.float64, np.int32, np.int64, np.uint8])
    variants = [array[:-1], array[:0], array[:1], array[..., :-1], array[::-1]]
    variants += [array[None], array.T, np.tile(array, 2)]
    return np.ascontiguousarray(rng.choice([*variants, array.astype(other_type), *[flat.reshape(array.shape)] * 5]))


def _change_json(node, rng):
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85:
        _change_json(node[key], rng)
    elif rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(_VALUES)


def change_contents(path, rng):
    """Drop or change one array or one value of the header, in one of our files. It loses its checksum."""
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["manystream"])
        arrays = {name: file.get_tensor(name) for name in sorted(file.keys())}
    header.pop("checksum", None)
    name, kind_of_change = rng.choice(list(arrays)), rng.random()
    if kind_of_change < 0.5:
        _change_json(header, rng)
    elif kind_of_change < 0.6:
        del arrays[name]
    else:
        with np.errstate(all="ignore"):
            arrays[name] = _change_array(arrays[name], rng)
    save_file(arrays, path, {"manystream": json.dumps(header)})


def assert_survives_damage(path, use, change=change_bytes, exact=False, rounds=ROUNDS):
    """Call `use(path)` on many damaged versions of a scratch file.

    `use` should read the file, work with what it read, and assert what must hold of any answer.
    With `exact`, the only answer allowed is the one that the whole file gives.
    """
    whole, expected, refusals = path.read_bytes(), use(path), 0
    for seed in range(rounds):
        change(path, random.Random(seed))
        faulthandler.dump_traceback_later(SECONDS_TO_HANG, exit=True, file=sys.__stderr__)
        try:
            with warnings.catch_warnings(action="ignore"):
                answer = use(path)
            assert not exact or answer == expected
        except ManystreamError:
            refusals += 1
        except Exception as error:
            error.add_note(f"after damage with seed {seed}, which is still in {path}")
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
        path.write_bytes(whole)
    print(f"\ndamage to {path.name}: {rounds - refusals} answered, {refusals} refused")
