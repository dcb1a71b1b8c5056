"""The comment lines that carry a tokenizer at the head of an ARPA file. Other toolkits skip them."""

import base64
import json
import zlib
from collections.abc import Iterator, Sequence

from manystream.lm.text.piece_files import MOST_BYTES
from manystream.lm.text.reading import SPELLINGS
from manystream.lm.text.scripts import UNSPACED
from manystream.lm.text.tokenizer import Tokenizer

_CHARACTERS, _SETTINGS, _PIECES = b"# unit: char", b"# tokenizer: ", b"# pieces: "
PREFIXES = _CHARACTERS, _SETTINGS, _PIECES
_LINE_BYTES = 150  # before base64, since some readers limit a line's length


def notes_of(tokenizer: Tokenizer) -> Iterator[bytes]:
    if not (tokenizer.normalizes or tokenizer.pieces):
        yield from [_CHARACTERS] * (tokenizer.unit == "char")
        return
    settings, pieces = tokenizer.to_stored()
    irregular = settings.pop("irregular", None)
    yield _SETTINGS + json.dumps(settings).encode()
    if pieces:
        packed = zlib.compress(json.dumps(irregular).encode() + b"\n" + pieces)
        for start in range(0, len(packed), _LINE_BYTES):
            yield _PIECES + base64.b64encode(packed[start : start + _LINE_BYTES])


def tokenizer_of(notes: Sequence[bytes], words: Sequence[str]) -> Tokenizer:
    """Raises ValueError for damaged notes. With none, a vocabulary of single Chinese characters shows its unit."""
    line = next((note.removeprefix(_SETTINGS) for note in notes if note.startswith(_SETTINGS)), None)
    if line is None:
        plain = [word for word in words if word not in SPELLINGS]
        of_characters = all(len(word) == 1 for word in plain) and any(map(UNSPACED.match, plain))
        return Tokenizer("char" if of_characters or _CHARACTERS in notes else "word")
    try:
        settings, pieces = json.loads(line), b""
        if "pieces" in settings:
            packed = b"".join(base64.b64decode(note[len(_PIECES) :]) for note in notes if note.startswith(_PIECES))
            unpacking = zlib.decompressobj()
            irregular, _, pieces = unpacking.decompress(packed, MOST_BYTES).partition(b"\n")
            if not unpacking.eof:
                raise ValueError("its pieces are cut short")
            settings["irregular"] = json.loads(irregular)
        return Tokenizer.from_stored(settings, pieces)
    except (zlib.error, TypeError, LookupError, AttributeError) as error:
        raise ValueError(error) from None
